"""Detection of the endoscopic view in a recording of the whole monitor."""

import math

import cv2
import numpy as np

from streamseg.types import Box, ImageBuffer, Mask, Pixels

GRID_SIZE = 96  # the layout is analysed on GRID_SIZE×GRID_SIZE samples
MEMORY_FRAMES = 300  # a sample remains in the region for this many frames after it was last lit
MIN_AREA_FRACTION = 0.08  # of the frame; a smaller area is not an endoscopic view
MIN_SECONDARY_FRACTION = 0.01  # of the frame, for a second endoscopic image beside the main one
MIN_ASPECT_RATIO, MAX_ASPECT_RATIO = (
    0.85,
    1.5,
)  # a view is about square, so a box outside this range is partial

_KERNEL_5X5 = np.ones((5, 5), np.uint8)
_KERNEL_3X3 = np.ones((3, 3), np.uint8)


class ViewFinder:
    """Tracks the endoscopic view of one video, from past frames only.

    The region grows immediately when tissue appears outside it, and shrinks only after `MEMORY_FRAMES`,
    so a dark lumen is never cropped.
    """

    def __init__(self) -> None:
        self.view = Box(0, 0, 0, 0)  # the lit part of the latest frame; empty if no view is detected
        self._bounds: Box | None = None
        self._frame_count = 0
        self._expiry_frames = np.zeros((GRID_SIZE, GRID_SIZE), np.int32)
        self._colours = np.zeros((GRID_SIZE, GRID_SIZE, 3), np.uint8)  # of each sample when it was last lit

    def __call__(self, image: ImageBuffer) -> Box:
        """Update the state with the next frame, and return the region to analyse."""
        bounds = image.bounds
        if bounds != self._bounds:
            self._bounds = bounds
            self._expiry_frames[:] = 0
        rgb = image.crop_and_resize(bounds, GRID_SIZE, GRID_SIZE, smooth=False)
        is_lit = _find_tissue(rgb)
        self._frame_count += 1
        self._expiry_frames[is_lit] = self._frame_count + MEMORY_FRAMES
        was_lit = self._expiry_frames > self._frame_count
        cv2.copyTo(rgb, is_lit.view(np.uint8), self._colours)
        cells, lit_cells = (
            _find_view_cells(was_lit, is_lit, self._colours),
            _find_view_cells(is_lit, is_lit, rgb),
        )
        # Text may have replaced recent tissue, so `view` depends on the current frame only.
        self.view = _convert_cells_to_pixels(lit_cells, bounds) if _is_large(lit_cells) else Box(0, 0, 0, 0)
        return (
            _convert_cells_to_pixels(cells.expand(1), bounds, limit_aspect=True)
            if _is_large(cells)
            else bounds
        )


def _is_large(cells: Box) -> bool:
    return cells.area >= MIN_AREA_FRACTION * GRID_SIZE * GRID_SIZE


def _find_tissue(rgb: Pixels) -> Mask:
    """Return the samples that are lit, and are neither text nor a flat panel."""
    red, green, blue = cv2.split(rgb)
    max_green_blue = cv2.max(green, blue)
    brightness = cv2.max(red, max_green_blue)
    # Borders are near-black. The upper limit preserves dim tissue in a frame with no border.
    border_level = min(int(np.partition(brightness[::4, ::4], 57, axis=None)[57]), 28)
    is_warm = cv2.subtract(red, max_green_blue) > 5
    is_lit = (brightness > border_level + 12) | is_warm
    for column in (0, -1):
        # A constant colour along the frame's edge is the monitor's background, at any brightness.
        if is_lit[GRID_SIZE // 2, column]:
            colour = rgb[GRID_SIZE // 2, column].astype(float)
            background = cv2.inRange(rgb, colour - 2, colour + 2)
            if np.count_nonzero(background[:, column]) > 0.7 * GRID_SIZE:
                is_lit &= background == 0
    # Tissue can be flat (a red-out) or cool (dye, narrow-band light), but is not both.
    is_flat = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, _KERNEL_3X3) <= 2
    is_panel = is_flat & is_lit & ~is_warm & (red < 235)
    is_panel = (
        cv2.dilate(cv2.erode(is_panel.view(np.uint8), _KERNEL_3X3), _KERNEL_5X5).view(np.bool_) & ~is_warm
    )
    is_panel |= find_position_inset(red, green, blue)
    tissue: Mask = cv2.morphologyEx((is_lit & ~is_panel).view(np.uint8), cv2.MORPH_OPEN, _KERNEL_5X5).view(
        np.bool_
    )
    return tissue


def find_position_inset(red: Pixels, green: Pixels, blue: Pixels) -> Mask:
    """Detect the scope-position inset by its green colour, as its graphics are not flat."""
    inset: Mask = (cv2.subtract(green, red) > 90) & (green > blue)
    return inset


def is_textured(colours: Pixels) -> bool:
    """Return whether the N×3 `colours` vary as tissue does. Most of a panel with text is one colour."""
    colours = colours[:: len(colours) // 128 + 1]
    median = np.sort(colours, axis=0, kind="stable")[len(colours) // 2].astype(float)
    return cv2.countNonZero(cv2.inRange(colours[None], median - 2, median + 2)) < 0.5 * len(colours)


def _find_view_cells(was_lit: Mask, is_lit: Mask, rgb: Pixels) -> Box:
    """Return the bounding box of the largest lit component, comparable ones, and any second view.

    A dark fold can split one view into components of comparable area.
    """
    # Erosion separates a picture-in-picture from the view that it touches.
    cores, erosion_radius = cv2.erode(was_lit.view(np.uint8), _KERNEL_5X5), len(_KERNEL_5X5) // 2
    if len(cv2.findContours(cores, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]) <= 1:
        return Box(*cv2.boundingRect(was_lit.view(np.uint8)))
    label_count, labels, stats, _ = cv2.connectedComponentsWithStats(cores, ltype=cv2.CV_16U)
    areas = stats[1:, cv2.CC_STAT_AREA]
    lit_areas = (
        areas
        if is_lit is was_lit
        else np.bincount(np.asarray(labels[is_lit], np.intp), minlength=label_count)[1:]
    )
    is_kept = (areas >= 0.3 * areas.max()) | (lit_areas > 0.3 * lit_areas.max())
    for index in np.flatnonzero(~is_kept).tolist():
        core = Box(*stats[index + 1, :4].tolist())
        # A second image fills most of its box, unlike a lit fold of the main image.
        if (
            core.expand(erosion_radius).area >= MIN_SECONDARY_FRACTION * GRID_SIZE * GRID_SIZE
            and areas[index] >= 0.4 * core.area
        ):
            is_kept[index] = is_textured(rgb[core.slices].reshape(-1, 3))
    kept_stats = stats[1:][is_kept]
    left, top = kept_stats[:, :2].min(axis=0).tolist()
    right, bottom = (kept_stats[:, :2] + kept_stats[:, 2:4]).max(axis=0).tolist()
    return (
        Box(left, top, right - left, bottom - top)
        .expand(erosion_radius)
        .intersection(Box(0, 0, GRID_SIZE, GRID_SIZE))
    )


def _convert_cells_to_pixels(cells: Box, bounds: Box, *, limit_aspect: bool = False) -> Box:
    x, y = cells.x * bounds.width / GRID_SIZE, cells.y * bounds.height / GRID_SIZE
    width, height = cells.width * bounds.width / GRID_SIZE, cells.height * bounds.height / GRID_SIZE
    # Either side may be the dark one, so both are padded by the whole deficit.
    padding_x, padding_y = (
        limit_aspect * max(MIN_ASPECT_RATIO * height - width, 0),
        limit_aspect * max(width / MAX_ASPECT_RATIO - height, 0),
    )
    # Even coordinates align with the chroma samples.
    left, top = 2 * math.floor((x - padding_x) / 2), 2 * math.floor((y - padding_y) / 2)
    right, bottom = 2 * math.ceil((x + width + padding_x) / 2), 2 * math.ceil((y + height + padding_y) / 2)
    return Box(left, top, right - left, bottom - top).intersection(bounds)
