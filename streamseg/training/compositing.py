"""Copy-paste augmentations.

Lesion-free frames come from few patients. Pasting lesions onto them, and erasing lesions from the other
patients' images, prevents the network from classifying an image by its patient.
"""

import cv2
import numpy as np
from numpy.random import Generator

from streamseg.training.examples import Example
from streamseg.types import Box, FloatMap, Pixels

_MIN_TISSUE_LEVEL = 35  # below this a pixel is border or lumen, not tissue
_MAX_ATTEMPTS = 12


def paste_lesion(host: Example, donor: Example, rng: Generator, *, small: bool = False) -> Example:
    """Paste the lesion of `donor`, resized and colour-matched, onto lit, lesion-free tissue of `host`.

    With `small`, the median lesion covers about 2% of the image, a size that still images rarely show.
    """
    size = len(host.mask)
    box = Box(*cv2.boundingRect(donor.mask))
    padded_box = box.expand(max(box.width, box.height) // 4 + 4).intersection(Box(0, 0, size, size))
    size_fraction = 0.1 * 6 ** rng.random() if small else rng.uniform(0.15, 0.6)
    zoom = min(size * size_fraction / max(padded_box.width, padded_box.height), 1.2)
    shape = (max(round(padded_box.width * zoom), 8), max(round(padded_box.height * zoom), 8))
    rgb, mask = (
        cv2.resize(array[padded_box.slices], shape, interpolation=cv2.INTER_AREA)
        for array in (donor.rgb, donor.mask)
    )
    # A lesion that the frame's edge cuts would be pasted with a straight side.
    if mask[[0, -1]].any() or mask[:, [0, -1]].any() or not mask.any():
        return host
    region = _sample_tissue_region(host, *shape, rng)
    if region is None:
        return host
    pasted, pasted_mask = host.rgb.copy(), host.mask.copy()
    pasted[region.slices] = _blend_images(host.rgb[region.slices], rgb, mask, max(shape) / 24)
    pasted_mask[region.slices] = mask
    return _replace_pixels(host, pasted, pasted_mask)


def erase_lesion(example: Example, rng: Generator) -> Example:
    """Cover the lesion with mucosa from the same image. Return `example` if there is too little."""
    size = len(example.mask)
    box = Box(*cv2.boundingRect(example.mask))
    margin = max(box.width, box.height) // 10 + 6
    padded_box = box.expand(2 * margin).intersection(Box(0, 0, size, size))
    region = _sample_tissue_region(example, padded_box.width * 2 // 3, padded_box.height * 2 // 3, rng)
    if region is None:
        return example
    mucosa = cv2.resize(example.rgb[region.slices], (padded_box.width, padded_box.height))
    erase_mask = cv2.dilate(example.mask[padded_box.slices], np.ones((margin, margin), np.uint8))
    rgb = example.rgb.copy()
    rgb[padded_box.slices] = _blend_images(rgb[padded_box.slices], mucosa, erase_mask, margin / 3)
    return _replace_pixels(example, rgb, np.zeros_like(example.mask))


def _replace_pixels(example: Example, rgb: Pixels, mask: Pixels) -> Example:
    """Return an example with `rgb` and `mask`, with zero teacher features where the pixels changed."""
    if (features := example.features) is not None:
        difference = cv2.resize(
            cv2.absdiff(rgb, example.rgb), features.shape[:2], interpolation=cv2.INTER_AREA
        )
        features = features * (difference.max(2, keepdims=True) < 2)
    return Example(rgb, mask, example.group, features=features, ignored=example.ignored)


def _sample_tissue_region(example: Example, width: int, height: int, rng: Generator) -> Box | None:
    size = len(example.mask)
    for _ in range(_MAX_ATTEMPTS):
        x, y = rng.integers((size - width + 1, size - height + 1)).tolist()
        region = Box(x, y, width, height)
        if (
            not example.mask[region.slices].any()
            and (example.rgb[region.slices][..., 0] < _MIN_TISSUE_LEVEL).mean() < 0.03
        ):
            return region
    return None


def _blend_images(background: Pixels, foreground: Pixels, mask: Pixels, feather: float) -> Pixels:
    """Blend `foreground` over `background` inside `mask`, matching the surrounding illumination."""
    outside = (mask < 16).astype(np.float32)[..., None]
    gain = _compute_local_colour(background, outside) / _compute_local_colour(foreground, outside)
    alpha = np.minimum(2 * cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), feather), 1)[..., None]
    blended: Pixels = (background + alpha * (np.minimum(foreground * gain, 255) - background)).astype(
        np.uint8
    )
    return blended


def _compute_local_colour(rgb: Pixels, weight: FloatMap) -> FloatMap:
    coarse = cv2.resize((rgb + np.float32(8)) * weight + 1e-3, (12, 12), interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(coarse, (0, 0), 2.5), (rgb.shape[1], rgb.shape[0]))
