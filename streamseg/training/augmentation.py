"""Random geometric, photometric and compression augmentations."""

import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from streamseg.training import appearance
from streamseg.training.dermoscopy import apply_vignette, draw_hair, draw_ruler
from streamseg.training.examples import Example
from streamseg.training.recipe import Augmentation
from streamseg.types import FloatMap, Pixels


def augment_example(
    example: Example, other: Example, size: int, config: Augmentation, rng: Generator
) -> Example:
    """Return an augmented size×size copy of `example`. `other` is the source for colour exchange."""
    view = _apply_random_affine(example, size, config, rng)
    rgb, mask, ignored = view.rgb, view.mask, view.ignored
    if sample_bernoulli(config.elastic, rng):
        if ignored is None:
            rgb, mask = _apply_elastic_distortion(rgb, mask, rng)
        else:
            rgb, planes = _apply_elastic_distortion(rgb, np.dstack([mask, ignored]), rng)
            mask, ignored = cv2.split(planes)
    for probability, transform in (
        (config.hair, draw_hair),
        (config.ruler, draw_ruler),
        (config.contrast, appearance.change_contrast),
        (config.hue, appearance.shift_hue),
        (config.equalise, appearance.equalise_histogram),
        (config.median_blur, appearance.apply_median_blur),
        (config.grey, appearance.convert_to_grey),
        (config.shuffle_channels, appearance.shuffle_channels),
        (config.noise, appearance.add_noise),
        (config.cutout, appearance.apply_cutout),
    ):
        if sample_bernoulli(probability, rng):
            rgb = transform(rgb, rng)
    if sample_bernoulli(config.vignette, rng):
        rgb, mask = apply_vignette(rgb, mask, rng)
    if rng.random() < config.exchange_colour:
        rgb = appearance.exchange_colour(rgb, other.rgb)
    if rng.random() < config.recolour:
        rgb = appearance.jitter_colour(rgb, rng)
    if rng.random() < config.blur:
        rgb = appearance.apply_random_blur(rgb, rng)
    if rng.random() < config.panels:
        _draw_panel(rgb, mask, rng)
    if rng.random() < config.compress:
        _, data = cv2.imencode(".jpg", rgb[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 90))))
        rgb = np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB))
    return replace(view, rgb=rgb, mask=mask, ignored=ignored)


def sample_bernoulli(probability: float, rng: Generator) -> bool:
    """Return True with `probability`. Zero leaves `rng` as it is, so unused transforms change no batch."""
    return probability > 0 and rng.random() < probability


def _apply_random_affine(example: Example, size: int, config: Augmentation, rng: Generator) -> Example:
    stored_size = len(example.mask)
    is_rotated = rng.random() < config.rotate
    if config.max_degrees is None:
        angle = rng.uniform(0, 360) if is_rotated else 90 * int(rng.integers(4))
    else:  # with the mirroring below, a half turn gives the vertical flip
        angle = is_rotated * config.max_degrees * rng.uniform(-1, 1) + 180 * int(rng.integers(2))
    zoom = math.exp(rng.uniform(*np.log(config.zoom)))
    stretch = math.exp(rng.uniform(-config.stretch, config.stretch))
    linear = cv2.getRotationMatrix2D((0, 0), angle, zoom * size / stored_size)[:, :2]
    linear = linear @ np.diag([stretch * rng.choice((-1, 1)), 1 / stretch])
    max_shift = config.shift + abs(zoom - 1) / 2
    centre = size * (0.5 + rng.uniform(-max_shift, max_shift, 2))
    matrix = np.column_stack([linear, centre - linear @ np.full(2, stored_size / 2)])
    border_colour = (int(rng.integers(24)),) * 3
    border = cv2.BORDER_REFLECT_101 if config.border == "mirror" else cv2.BORDER_CONSTANT
    rgb = cv2.warpAffine(example.rgb, matrix, (size, size), borderMode=border, borderValue=border_colour)
    mask = cv2.warpAffine(example.mask, matrix, (size, size), borderMode=border)
    if (ignored := example.ignored) is not None:
        ignored = cv2.warpAffine(ignored, matrix, (size, size), borderMode=border)
    if (features := example.features) is not None:
        cell_count = len(features)
        cell_matrix = np.linalg.inv(_build_cell_to_pixel_matrix(size / cell_count))[:2] @ (
            np.vstack([matrix, (0, 0, 1)]) @ _build_cell_to_pixel_matrix(stored_size / cell_count)
        )
        features = np.asarray(
            cv2.warpAffine(features, cell_matrix, (cell_count, cell_count), borderMode=border)
        )
    return replace(example, rgb=rgb, mask=mask, features=features, ignored=ignored)


def _build_cell_to_pixel_matrix(side: float) -> FloatMap:
    return np.array([(side, 0, (side - 1) / 2), (0, side, (side - 1) / 2), (0, 0, 1)])


def _apply_elastic_distortion(rgb: Pixels, mask: Pixels, rng: Generator) -> tuple[Pixels, Pixels]:
    size = len(mask)
    shifts = rng.normal(0, 0.02 * size, (5, 5, 2)).astype(np.float32)
    x, y = cv2.split(cv2.resize(shifts, (size, size), interpolation=cv2.INTER_CUBIC))
    coordinates = np.arange(size, dtype=np.float32)
    rgb, mask = (
        cv2.remap(
            array,
            x + coordinates,
            y + coordinates[:, None],
            cv2.INTER_LINEAR,
            borderMode=cv2.BORDER_REFLECT_101,
        )
        for array in (rgb, mask)
    )
    return rgb, mask


def _draw_panel(rgb: Pixels, mask: Pixels, rng: Generator) -> None:
    """Draw an inset or a message bar in place. In the data, only lesion-free videos have them."""
    size = len(mask)
    if rng.random() < 0.5:
        width, height = (size * rng.uniform(0.08, 0.33, 2)).astype(int)
        x, y = rng.choice((0, size - width)), rng.choice((0, size - height))
    else:
        width, height = int(size * rng.uniform(0.3, 0.7)), int(size * rng.uniform(0.04, 0.09))
        x, y = rng.integers(size - width), rng.integers(size - height)
    colours = ((45, 180, 145), (0, 0, 160), (0, 0, 0), tuple(rng.integers(200, size=3)))
    panel = rgb[y : y + height, x : x + width]
    panel[:] = colours[rng.integers(len(colours))]
    mask[y : y + height, x : x + width] = 0
    text = "".join(map(chr, rng.integers(48, 91, 24)))
    cv2.putText(panel, text, (2, min(int(height), 12) - 3), cv2.FONT_HERSHEY_PLAIN, 0.6, (255, 255, 255))
