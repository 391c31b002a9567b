"""Means with bootstrap intervals. Whole videos are resampled, because their frames are correlated."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
CONFIDENCE = 0.95

Units = NDArray[Any]  # N×2: the sum and the weight of each video, or of each still


def group_units(videos: Iterable[NDArray[Any]], *, stills: bool, by_video: bool) -> Units:
    """Build the resampling units from each video's per-frame values, ignoring NaN."""
    valid_values = [values for values in (video[~np.isnan(video)] for video in videos) if values.size]
    if stills and valid_values:
        values = np.concatenate(valid_values)
        return np.column_stack([values, np.ones_like(values)])
    units = [(values.mean(), 1) if by_video else (values.sum(), values.size) for values in valid_values]
    return np.array(units, np.float64).reshape(-1, 2)


def compute_mean(units: Units) -> float | None:
    return float(units[:, 0].sum() / units[:, 1].sum()) if len(units) else None


def compute_interval(units: Units) -> list[float] | None:
    """Return a seeded percentile bootstrap interval, or None for fewer than two units."""
    count = len(units)
    if count < 2:
        return None
    generator, means = np.random.default_rng(0), np.empty(RESAMPLES)
    sums, weights = np.ascontiguousarray(units.T)
    batch_size = max(100_000 // count, 1)
    for start in range(0, RESAMPLES, batch_size):
        indices = generator.integers(count, size=(min(batch_size, RESAMPLES - start), count))
        means[start : start + batch_size] = sums[indices].sum(axis=1) / weights[indices].sum(axis=1)
    return [float(end) for end in np.quantile(means, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])]
