"""The pixels of a frame that may be shared: the endoscopic view in its own shape, without burned-in text.

Every report image and `--blank-outside` go through this module. It runs only for those outputs.
"""

import cv2
import numpy as np

from streamseg.preprocess.text import (
    create_kernel,
    find_text,
    reduce_channels,
)
from streamseg.preprocess.view_finder import find_position_inset, is_textured
from streamseg.types import Box, ImageBuffer, Mask, Pixels

MAX_HEIGHT = 540  # of the image that is searched for text
SHAPE_HEIGHT = 180  # of the image that is searched for the view's shape; the sizes below refer to it
FLAT_RUN_LENGTH = 25  # a row or column of one colour that is this long belongs to a panel or border
FLAT_TOLERANCE = 3
PANEL_TOLERANCE = 10
MIN_TISSUE_WIDTH = 9
MIN_VIEW_AREA = 0.15  # as a fraction of SHAPE_HEIGHT squared
MIN_FRAGMENT_AREA = 0.02  # for a smaller image, or a part of the view, that has the colour of mucosa
BLACK_LEVEL = 20
SATURATION_LEVEL = 248
_BLACK = (0, 0, 0)


def compute_view_mask(image: ImageBuffer, region: Box, reference: ImageBuffer | None = None) -> Mask:
    """Return a mask over `region`, at a reduced resolution, that is True where the pixels may be shown.

    `reference` is another frame of the same video, or None for a still image.
    """
    height = min(region.height, MAX_HEIGHT)
    width = max(round(region.width * height / region.height), 1)
    rgb, reference_rgb = image.crop_and_resize(region, width, height), None
    if reference is not None:
        is_comparable = reference is not image and reference.bounds == image.bounds
        reference_rgb = reference.crop_and_resize(region, width, height) if is_comparable else rgb
    text = find_text(rgb, reference_rgb)
    shape = _find_shape(rgb, text)
    if not shape.any() and _compute_value_range(rgb, create_kernel(5, 5)).max() <= PANEL_TOLERANCE:
        shape[:] = 255  # a featureless image, such as a red-out, contains no text
    elif shape.mean() < 128 and _is_skin(rgb):
        shape[:] = 255
        text = find_text(rgb, rgb)
    mask: Mask = cv2.resize(shape, (width, height)) > np.maximum(text, 127)
    return mask


def redact_frame(
    image: ImageBuffer, region: Box, reference: ImageBuffer | None = None
) -> tuple[ImageBuffer, Box]:
    """Return a copy of `image` that is black except for the view inside `region`, and the view's bounds.

    The bounds are empty if no view is found.
    """
    mask = compute_view_mask(image, region, reference) if region.area else np.zeros((1, 1), np.bool_)
    canvas = image.copy()
    for source, layer in zip(image.get_layers(_BLACK), canvas.get_layers(_BLACK), strict=True):
        layer.pixels[:] = layer.value[0]
        if (target := region.subsample(layer.step)).area:
            scaled_mask = cv2.resize(mask.view(np.uint8), target[2:], interpolation=cv2.INTER_NEAREST)
            cv2.copyTo(source.pixels[target.slices], scaled_mask, layer.pixels[target.slices])
    scale = np.tile(np.divide(region[2:], mask.shape[::-1]), 2)
    x, y, width, height = (cv2.boundingRect(mask.view(np.uint8)) * scale).astype(int).tolist()
    return canvas, Box(region.x + x, region.y + y, width, height)


def _find_shape(rgb: Pixels, text: Pixels) -> Pixels:
    """Return the 0/255 mask of the endoscopic views, `SHAPE_HEIGHT` high."""
    size = min(max(round(rgb.shape[1] * SHAPE_HEIGHT / rgb.shape[0]), 1), 8 * SHAPE_HEIGHT), SHAPE_HEIGHT
    rgb = cv2.resize(cv2.blur(rgb, (3, 3)) if len(rgb) > 1.5 * SHAPE_HEIGHT else rgb, size)
    is_text = cv2.resize(text, size) > 0
    is_panel = _find_panels(rgb, is_text)
    candidates = (reduce_channels(rgb) > BLACK_LEVEL) & ~is_panel & ~is_text
    kernel = create_kernel(MIN_TISSUE_WIDTH, MIN_TISSUE_WIDTH)
    tissue = cv2.morphologyEx(
        candidates.view(np.uint8), cv2.MORPH_OPEN, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0
    )
    # A view is convex, so its hull restores the lumen, highlights and smooth mucosa.
    shape: Pixels = np.zeros_like(tissue)
    for contour in cv2.findContours(tissue, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        slices = Box(*cv2.boundingRect(contour)).slices
        area, is_inside = cv2.contourArea(contour) / SHAPE_HEIGHT**2, tissue[slices] > 0
        is_large = area >= MIN_VIEW_AREA or (area >= MIN_FRAGMENT_AREA and _is_red(rgb[slices][is_inside]))
        if is_large and is_textured(rgb[slices][is_inside]):
            cv2.fillConvexPoly(shape, cv2.convexHull(contour), 255)
    # The hull of two adjacent views also spans part of a panel.
    if is_text.any():
        labels, (text_counts,) = _count_by_component(shape & ~candidates, is_text)
        shape[(text_counts > 0).take(labels) & is_panel] = 0
    shape[_find_smooth_mucosa(rgb, shape, is_text)] = 255
    return shape


def _find_smooth_mucosa(rgb: Pixels, shape: Pixels, is_text: Mask) -> Mask:
    """Return the lit areas outside `shape` that blend into it and have no detail that could be text."""
    omitted = ((reduce_channels(rgb) > 3 * BLACK_LEVEL) & (shape == 0)).view(np.uint8)
    square = create_kernel(5, 5)
    interior = cv2.erode(omitted, square)
    if not interior.any():
        return interior.view(np.bool_)
    is_sharp = _compute_value_range(rgb, create_kernel(3, 3)) > 2 * PANEL_TOLERANCE
    is_contact = cv2.dilate(shape, create_kernel(3, 3)) > 0
    labels, (contact_counts, sharp_counts, detail_counts) = _count_by_component(
        cv2.dilate(interior, square), is_contact, is_contact & is_sharp, is_text | (is_sharp & (interior > 0))
    )
    is_mucosa = (sharp_counts < 0.2 * contact_counts) & (detail_counts == 0)
    mucosa: Mask = is_mucosa.take(labels)
    return mucosa


def _is_skin(rgb: Pixels) -> bool:
    """Dermoscopy fills the frame with skin, which is nearly as smooth as a panel but is never constant."""
    sample = cv2.resize(rgb, (64, 64), interpolation=cv2.INTER_AREA)
    is_lit = reduce_channels(sample) > 3 * BLACK_LEVEL
    is_constant = np.zeros((64, 64), np.bool_)
    for kernel in (create_kernel(17, 1), create_kernel(1, 17)):
        is_constant |= _compute_value_range(sample, kernel) <= 1
    return bool(is_lit.mean() > 0.97 and is_constant.mean() < 0.02)


def _is_red(colours: Pixels) -> bool:
    red, green, blue = colours.mean(axis=0).tolist()
    return bool(red > 1.15 * max(green, blue) and blue < 1.15 * green)


def _find_panels(rgb: Pixels, is_text: Mask) -> Mask:
    """Return the pixels of flat or shaded backgrounds, and of the position inset."""
    flat: Pixels = np.zeros(rgb.shape[:2], np.uint8)
    for kernel in (create_kernel(FLAT_RUN_LENGTH, 1), create_kernel(1, FLAT_RUN_LENGTH)):
        flat |= cv2.dilate((_compute_value_range(rgb, kernel) <= FLAT_TOLERANCE).view(np.uint8), kernel)
    # A linear gradient is unchanged by blurring.
    is_linear = reduce_channels(cv2.absdiff(cv2.blur(rgb, (3, 3)), cv2.blur(rgb, (11, 11)))) <= 1
    square = create_kernel(FLAT_RUN_LENGTH, FLAT_RUN_LENGTH)
    flat |= cv2.morphologyEx(is_linear.view(np.uint8), cv2.MORPH_OPEN, square, borderValue=0)
    flat[_find_overexposure(rgb, flat, is_text)] = 0
    panels: Mask = _grow_panels(rgb, flat) | find_position_inset(*cv2.split(rgb))
    return panels


def _find_overexposure(rgb: Pixels, flat: Pixels, is_text: Mask) -> Mask:
    """Overexposed mucosa is flat too, but it fades into its surroundings, while a panel has sharp edges."""
    saturated: Pixels = flat & (rgb[..., 0] >= SATURATION_LEVEL)
    if not saturated.any():
        return saturated.view(np.bool_)
    is_border = flat == 0
    is_soft = is_border & (_compute_value_range(rgb, create_kernel(5, 5)) < 40)
    labels, (border_counts, soft_counts, text_counts) = _count_by_component(
        cv2.dilate(saturated, create_kernel(3, 3)), is_border, is_soft, is_text
    )
    overexposed: Mask = ((soft_counts > 0.4 * border_counts) & (text_counts == 0)).take(labels)
    return overexposed


def _grow_panels(rgb: Pixels, flat: Pixels) -> Mask:
    """Add the nearby pixels of the same colour, such as those between the characters on a panel."""
    if not flat.any():
        return flat.view(np.bool_)
    distance, labels = cv2.distanceTransformWithLabels(
        1 - flat, cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    nearest_colours = rgb[flat > 0].take(np.asarray(labels, np.intp) - 1, axis=0)
    is_similar = reduce_channels(cv2.absdiff(rgb, nearest_colours)) <= PANEL_TOLERANCE
    panels: Mask = is_similar & (distance <= FLAT_RUN_LENGTH)
    return panels


def _count_by_component(components: Pixels, *selections: Mask) -> tuple[Pixels, list[Pixels]]:
    """Label `components`, and count each selection's pixels by label. The background's counts are 0."""
    label_count, labels = cv2.connectedComponents(components)
    indices, is_foreground = np.asarray(labels, np.intp), components > 0
    return indices, [
        np.bincount(indices[selection & is_foreground], minlength=label_count) for selection in selections
    ]


def _compute_value_range(rgb: Pixels, kernel: Pixels) -> Pixels:
    return reduce_channels(cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, kernel))
