"""Scene change detection from frame thumbnails."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np

from streamseg.types import FloatMap, Pixels

THUMBNAIL_SIZE = 32
# Hellinger distances between colour histograms, tuned on PolypGen's training videos.
MIN_CUT_DISTANCE = 0.45  # a smaller distance is never a cut
MOTION_FACTOR = 2.0  # a cut also exceeds each recent distance by this factor
MAX_CUT_CORRELATION = 0.9  # a change of illumination keeps the luminance pattern
PATTERN_WEIGHT = 0.2
HISTORY_LENGTH = 6


def create_thumbnail(rgb: Pixels) -> Pixels:
    return cv2.resize(rgb, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_NEAREST)


class SceneSignature:
    """A frame's features, each computed on first use. In steady video no histogram is needed."""

    def __init__(self, thumbnail: Pixels) -> None:
        self._thumbnail = thumbnail

    def compute_distance(self, other: "SceneSignature") -> float:
        """Return how much the frames differ in colour and luminance pattern, from 0 to 1.4."""
        correlation = self.compute_correlation(other)
        if correlation > MAX_CUT_CORRELATION:
            return 0.0
        return self.compute_colour_distance(other) + PATTERN_WEIGHT * (1 - correlation)

    def compute_correlation(self, other: "SceneSignature") -> float:
        return float(self._pattern @ other._pattern)

    def compute_colour_distance(self, other: "SceneSignature") -> float:
        return cv2.compareHist(self._histogram, other._histogram, cv2.HISTCMP_HELLINGER)

    @cached_property
    def _pattern(self) -> FloatMap:
        """8×8 luminance with zero mean and unit norm, or zeros for a uniform frame."""
        grey = cv2.cvtColor(self._thumbnail, cv2.COLOR_RGB2GRAY)
        cells = cv2.resize(grey, (8, 8), interpolation=cv2.INTER_AREA)
        pattern: FloatMap = cells.ravel() - np.float32(cv2.mean(cells)[0])
        return pattern / (cv2.norm(pattern) or 1.0)

    @cached_property
    def _histogram(self) -> FloatMap:
        return cv2.calcHist([self._thumbnail], [0, 1, 2], None, [16] * 3, [0, 256] * 3).ravel()


def is_scene_change(signatures: Sequence[SceneSignature]) -> bool:
    """Return whether there is a cut between the last two of these consecutive frames of a steady video."""
    if len(signatures) < 3:
        return False
    *history, current = signatures
    if current.compute_correlation(history[-1]) > MAX_CUT_CORRELATION:
        return False
    distance = current.compute_colour_distance(history[-1])
    return distance >= MIN_CUT_DISTANCE and all(
        distance > MOTION_FACTOR * first.compute_colour_distance(second)
        for first, second in pairwise(history)
    )
