"""Temporal metrics of a video: reaction time, false-alarm events and flicker."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamseg.evaluation.scoring import ScoredVideo
from streamseg.types import Mask

MINIMUM_SECONDS = {"any": 0.0, "0.5s": 0.5, "1s": 1.0, "2s": 2.0}

VideoSelection = tuple[ScoredVideo, Mask]  # a video, and a boolean mask of its selected frames


def compute_run_lengths(flags: Mask) -> NDArray[Any]:
    """Return the length of each run of consecutive true values."""
    changes = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return changes[1::2] - changes[::2]


def compute_reaction_time(videos: Sequence[VideoSelection]) -> dict[str, Any]:
    """Compute the delay to the first detection. Masks have no instance IDs, so a video is one polyp."""
    delays, missed_count = [], 0
    for video, selected in videos:
        visible, located = (
            np.flatnonzero(selected & (video.table[name] > 0)) for name in ("polyps", "polyps_found")
        )
        if located.size:
            delays.append((frames := int(located[0] - visible[0]), float(1000 * frames / video.rate)))
        elif visible.size:
            missed_count += 1
    return {
        "polyps": len(delays) + missed_count,
        "never_found": missed_count,
        "median_frames": median(frames for frames, _ in delays) if delays else None,
        "median_ms": median(milliseconds for _, milliseconds in delays) if delays else None,
        "mean_ms": fmean(milliseconds for _, milliseconds in delays) if delays else None,
    }


def count_false_alarm_events(videos: Sequence[VideoSelection]) -> dict[str, Any]:
    """Count runs of consecutive false-positive frames, in total and per minute of polyp-free video."""
    lengths, minutes = [], 0.0
    for video, selected in videos:
        clean = selected & (video.table["true_pixels"] == 0)
        run_lengths = compute_run_lengths(clean & (video.table["drawn_pixels"] > 0))
        lengths += [frames / video.rate for frames in run_lengths.tolist()]
        minutes += float(int(clean.sum()) / video.rate / 60)
    counts = {
        name: sum(length >= min_seconds for length in lengths)
        for name, min_seconds in MINIMUM_SECONDS.items()
    }
    return {
        "clean_minutes": minutes,
        "count": counts,
        "per_minute": {name: count / minutes if minutes else None for name, count in counts.items()},
    }


def compute_flicker(videos: Sequence[VideoSelection]) -> float | None:
    """Return the fraction of frame transitions where a prediction toggles but the target does not."""
    transition_count = changes = 0
    for video, selected in videos:
        steady = selected[1:] & selected[:-1] & ~np.diff(video.table["true_pixels"] > 0)
        transition_count += int(steady.sum())
        changes += int((steady & np.diff(video.table["drawn_pixels"] > 0)).sum())
    return changes / transition_count if transition_count else None
