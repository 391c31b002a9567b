"""Marker-based watershed, which moves a mask's contour to the nearest strong edge of the image."""

import cv2
import numpy as np

from streamseg.types import FloatMap, Mask, Pixels

MAX_SHIFT_FRACTION = 1 / 80  # the maximum displacement of the contour, relative to the map's height
_BACKGROUND = 1


def apply_watershed(score_map: FloatMap, threshold: float, rgb: Pixels) -> FloatMap:
    """Return a map that exceeds 0.5 on the refined mask. `rgb` is the image at the size of `score_map`."""
    radius = max(round(MAX_SHIFT_FRACTION * len(score_map)), 1)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    mask = score_map > threshold
    cores = cv2.erode(mask.view(np.uint8), kernel) > 0
    # A region that erosion removes entirely is its own marker.
    _, labels = cv2.connectedComponents(mask.view(np.uint8))
    cores |= mask & ~np.isin(labels, np.unique(labels[cores]))
    markers = np.where(cores, _BACKGROUND + labels, 0).astype(np.int32)
    markers[cv2.dilate(mask.view(np.uint8), kernel) == 0] = _BACKGROUND
    # OpenCV labels the outermost pixels, and the ridges between basins, with -1.
    basins = cv2.watershed(np.pad(rgb, ((1, 1), (1, 1), (0, 0)), "edge"), np.pad(markers, 1))[1:-1, 1:-1]
    inside, outside = basins > _BACKGROUND, basins == _BACKGROUND
    # A one-pixel ridge is visible after upsampling, so it joins the basin with the nearer colour.
    is_nearer_inside = _compute_colour_distance(rgb, inside) < _compute_colour_distance(rgb, outside)
    return np.where(inside | outside, inside, is_nearer_inside).astype(np.float32)


def _compute_colour_distance(rgb: Pixels, mask: Mask) -> FloatMap:
    """Return the L1 distance from each pixel's colour to the mean of its neighbours in `mask`."""
    weights = mask.astype(np.float32)
    neighbour_fraction = cv2.blur(weights, (3, 3))
    mean = cv2.blur(rgb * weights[..., None], (3, 3)) / np.maximum(neighbour_fraction, 0.01)[..., None]
    return np.where(neighbour_fraction > 0.01, np.abs(rgb - mean).sum(2), np.float32(np.inf))
