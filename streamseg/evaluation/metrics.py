"""Per-frame metrics. For speed, each is computed within the bounding box of the masks."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from streamseg.types import Box, FloatMap, Mask, Pixels

LEVELS = 256
ISIC_JACCARD_CUTOFF = 0.65
STRAY_FRACTION = 1e-4  # of the frame area: a smaller component next to a larger one is label noise

Histograms = NDArray[Any]  # 2×LEVELS: how many background, and polyp, pixels have each level
Rates = NDArray[Any]

_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


class Counts(NamedTuple):
    """Overlap counts, of pixels or of polyps and detections."""

    intersection: int
    target: int
    predicted: int

    @property
    def dice(self) -> float:
        return self._compute_f_score(1)

    @property
    def f2(self) -> float:
        return self._compute_f_score(2)

    @property
    def iou(self) -> float:
        return self._divide_intersection(self.target + self.predicted - self.intersection)

    @property
    def precision(self) -> float:
        """The precision, or 0 for an empty prediction so that it cannot raise a mean."""
        return self._divide_intersection(self.predicted)

    @property
    def recall(self) -> float:
        return self._divide_intersection(self.target)

    @property
    def thresholded_jaccard(self) -> float:
        return self.iou if self.iou >= ISIC_JACCARD_CUTOFF else 0.0

    def _compute_f_score(self, beta: int) -> float:
        return (1 + beta**2) * self._divide_intersection(beta**2 * self.target + self.predicted)

    def _divide_intersection(self, total: int) -> float:
        return self.intersection / total if total else 0.0


def crop_to_union(target_mask: Mask, predicted_mask: Mask) -> tuple[Mask, Mask]:
    slices = Box(*cv2.boundingRect((target_mask | predicted_mask).view(np.uint8))).slices
    return np.ascontiguousarray(target_mask[slices]), np.ascontiguousarray(predicted_mask[slices])


def iterate_regions(mask: Mask) -> Iterator[tuple[Box, Mask]]:
    """Yield each 8-connected region's box and its mask there. Contours are faster than labelling."""
    bounds = Box(*cv2.boundingRect(mask.view(np.uint8)))
    if not bounds.area:
        return
    contours, hierarchy = cv2.findContours(
        mask[bounds.slices].view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE, offset=bounds[:2]
    )
    outer_contours = [contour for contour, links in zip(contours, hierarchy[0], strict=True) if links[3] < 0]
    for contour in outer_contours:
        box = Box(*cv2.boundingRect(contour))
        patch = mask[box.slices]
        if len(outer_contours) > 1:  # the box may contain parts of other regions
            (x, y), filled = contour.reshape(-1, 2)[0].tolist(), patch.astype(np.uint8)
            cv2.floodFill(filled, None, (x - box.x, y - box.y), (2,), flags=8)
            patch = filled == 2
        yield box, patch


def count_pixels(target_mask: Mask, predicted_mask: Mask) -> Counts:
    return Counts(
        *(int(np.count_nonzero(mask)) for mask in (target_mask & predicted_mask, target_mask, predicted_mask))
    )


def compute_two_class_iou(counts: Counts, pixels: int) -> float:
    """Return the ResUNet++ paper's mIoU over polyp and background, skipping an absent class."""
    union = counts.target + counts.predicted - counts.intersection
    background = Counts(pixels - union, pixels - counts.target, pixels - counts.predicted)
    present = [item.iou for item in (counts, background) if item.target or item.predicted]
    return sum(present) / len(present)


def compute_boundary_distances(target_mask: Mask, predicted_mask: Mask) -> tuple[float, float]:
    """Return the 95th percentile and the mean of the symmetric boundary distances."""
    if not (target_mask.any() and predicted_mask.any()):
        return math.nan, math.nan
    distances = np.concatenate(
        _compute_nearest_distances(_extract_boundary(target_mask), _extract_boundary(predicted_mask)),
        dtype=np.float64,
    )
    return float(np.percentile(distances, 95)), float(distances.mean())


def count_localisations(
    target_mask: Mask, predicted_mask: Mask, frame_pixels: int, scored: Mask | None = None
) -> tuple[int, int, int]:
    """Return the counts of polyps, located polyps, and detection points outside every polyp."""
    if not target_mask.size:
        return 0, 0, 0
    count, polyps = cv2.connectedComponents(target_mask.view(np.uint8), connectivity=8)
    hits = [int(polyps[point]) for point in find_detection_points(predicted_mask, scored)]
    located, total = set(hits) - {0}, count - 1
    if total > 1:
        areas = np.bincount(polyps[target_mask].astype(np.intp))
        large = areas >= min(STRAY_FRACTION * frame_pixels, float(areas.max()))
        total = len(located | set(np.flatnonzero(large).tolist()))
    return total, len(located), hits.count(0)


def compute_level_histograms(target_mask: Mask, levels: Pixels, scored: Mask | None = None) -> Histograms:
    slices = Box(*cv2.boundingRect(target_mask.view(np.uint8))).slices
    polyp = _compute_histogram(levels[slices][target_mask[slices]])
    return np.stack([_compute_histogram(levels if scored is None else levels[scored]) - polyp, polyp])


def compute_roc_curve(histograms: Histograms) -> tuple[Rates, Rates]:
    """Return false and true positive rates by descending threshold. Requires both classes."""
    cumulative_counts = np.cumsum(histograms[:, ::-1], axis=1)
    false_rates, true_rates = np.hstack([np.zeros((2, 1)), cumulative_counts / cumulative_counts[:, -1:]])
    return false_rates, true_rates


def compute_roc_auc(histograms: Histograms) -> float:
    if not histograms.any(axis=1).all():
        return math.nan
    false_rates, true_rates = compute_roc_curve(histograms)
    return float(np.trapezoid(true_rates, false_rates))


def sweep_thresholds(histograms: Histograms) -> tuple[float, float]:
    """Return Dice and IoU averaged over all thresholds, the lowest of which selects every pixel."""
    false_positives, intersection = np.cumsum(histograms[:, ::-1], axis=1)
    union = np.maximum(intersection[-1] + false_positives, 1)
    return float(np.mean(2 * intersection / (union + intersection))), float(np.mean(intersection / union))


def quantise_logits(probability: FloatMap) -> Pixels:
    """Quantize the logit uniformly over -20..12. Uniform probability bins would put most pixels at 0."""
    logits = np.abs(1 - probability)  # worked on in place: a dermoscopy image has 30 million pixels
    with np.errstate(divide="ignore"):
        np.log(np.divide(probability, logits, out=logits), out=logits)
    return np.asarray(
        cv2.convertScaleAbs(logits.clip(-20, 12, out=logits), alpha=255 / 32, beta=20 * 255 / 32)
    )


def _compute_histogram(levels: Pixels) -> NDArray[np.int64]:
    # OpenCV counts in float32, which is exact only up to 2**24.
    chunks = np.array_split(levels.ravel(), (levels.size >> 24) + 1) if levels.size else []
    counts = (cv2.calcHist([piece[None]], [0], None, [LEVELS], [0, LEVELS]).ravel() for piece in chunks)
    total: NDArray[np.int64] = np.array([np.zeros(LEVELS), *counts], np.int64).sum(axis=0)
    return total


def _extract_boundary(mask: Mask) -> Mask:
    inner = cv2.erode(mask.view(np.uint8), _CROSS, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    return np.asarray(mask ^ inner.view(np.bool_))


def _compute_nearest_distances(first: Mask, second: Mask) -> list[FloatMap]:
    """Return, for each mask, the distance from each of its pixels to the other mask."""
    first_points, second_points = (
        np.column_stack(np.divmod(np.flatnonzero(item), item.shape[1])) for item in (first, second)
    )
    # Boundaries are short, so pairwise distances are usually cheaper. float32 is exact up to this size.
    if len(first_points) * len(second_points) < 20 * first.size and max(first.shape) <= 1024:
        left = np.column_stack(
            [-2 * first_points, (first_points**2).sum(axis=1), np.ones(len(first_points))]
        ).astype(np.float32)
        right = np.column_stack(
            [second_points, np.ones(len(second_points)), (second_points**2).sum(axis=1)]
        ).astype(np.float32)
        squares = left @ right.T
        return [np.sqrt(squares.min(axis=1)), np.sqrt(squares.min(axis=0))]
    return [
        cv2.distanceTransform((~other).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[source_mask]
        for source_mask, other in ((first, second), (second, first))
    ]


def find_detection_points(predicted_mask: Mask, scored: Mask | None) -> list[tuple[int, int]]:
    """Return each region's pixel nearest to its centroid, which can lie outside it, as (row, column).

    Pixels outside `scored` connect a region, but are no part of it otherwise.
    """
    points = []
    for box, patch in iterate_regions(predicted_mask):
        region = patch if scored is None else patch & scored[box.slices]
        moments = cv2.moments(region.view(np.uint8))
        if not (area := moments["m00"]):
            continue
        y, x = (moments["m01"] + box.y * area) / area, (moments["m10"] + box.x * area) / area
        row, column = math.floor(y + 0.5) - box.y, math.floor(x + 0.5) - box.x
        if scored is not None or not region[row, column]:
            rows, columns = np.nonzero(region)
            nearest = np.argmin(np.hypot(rows + box.y - y, columns + box.x - x))
            row, column = int(rows[nearest]), int(columns[nearest])
        points.append((row + box.y, column + box.x))
    return points
