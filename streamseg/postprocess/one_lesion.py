"""Post-processing for images of a single lesion: exactly one region, with no holes."""

import cv2
import numpy as np

from streamseg.types import FloatMap


def limit_threshold(threshold: float, probability: FloatMap) -> float:
    """Scale `threshold` by the maximum of `probability`, so that the mask is never empty."""
    return threshold * float(probability.max())


def keep_one_region(score_map: FloatMap, threshold: float, probability: FloatMap) -> FloatMap:
    """Return `score_map` with only the region of the largest total probability, and its holes filled."""
    mask = score_map > threshold
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
    if label_count == 1:
        return score_map
    selected = labels == 1 + np.bincount(labels.ravel().astype(np.intp), probability.ravel())[1:].argmax()
    contours, _ = cv2.findContours(selected.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = cv2.fillPoly(np.zeros(mask.shape, np.uint8), contours, 1) > 0
    # Values at the contour are preserved, so that it stays smooth when upsampled.
    return np.where(filled == mask, score_map, filled).astype(np.float32)
