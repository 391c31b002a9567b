"""Box and lesion metrics over sequences: average precision, lesion recall and REAL-Colon's protocols."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamseg.evaluation.boxes import compute_average_precision
from streamseg.evaluation.events import VideoSelection, compute_run_lengths
from streamseg.evaluation.intervals import Units, group_units

CURVE_CONFIDENCES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
# The parameters of REAL-Colon's protocols.
FALSE_FRAME_CONFIDENCE = 0.5
EVENT_CONFIDENCE = 0.6
EARLY_SECONDS = 3
DEFAULT_DURATION_SECONDS = 2.0
DURATIONS_SECONDS = tuple(step / 5 for step in range(1, 16))


def compute_box_metrics(videos: Sequence[VideoSelection]) -> dict[str, Any]:
    detections = np.concatenate([video.boxes.select_detections(selected) for video, selected in videos])
    target_count = sum(len(video.boxes.select_targets(selected)) for video, selected in videos)
    return compute_average_precision(detections, target_count)


def group_lesion_hits(videos: Sequence[VideoSelection], *, stills: bool) -> Units:
    """Return the resampling units of the fraction of lesions that are hit in any frame."""
    hits = ((_compute_lesion_confidences(video) >= 0).astype(np.float64) for video in videos)
    return group_units(hits, stills=stills, by_video=False)


def summarize_lesions(videos: Sequence[VideoSelection], *, stills: bool) -> dict[str, Any]:
    confidences = np.concatenate([_compute_lesion_confidences(video) for video in videos])
    videos = [(video, selected) for video, selected in videos if selected.any()]
    false_confidences = [_compute_false_confidences(video) for video in videos]
    negative_confidences = np.concatenate(
        [[]]
        + [
            values[selected & (video.table["true_pixels"] == 0)]
            for values, (video, selected) in zip(false_confidences, videos, strict=True)
        ]
    )
    summary = {
        "count": len(confidences),
        "found": int((confidences >= 0).sum()),
        "false_positive_frame_rate": _compute_fraction(negative_confidences > FALSE_FRAME_CONFIDENCE),
    }
    if stills or not videos:
        return summary | {"curve": None, "early_detection": None}
    minutes = sum(float(int(selected.sum()) / video.rate / 60) for video, selected in videos)
    curve = []
    for confidence in CURVE_CONFIDENCES:
        event_count = sum(len(compute_run_lengths(values >= confidence)) for values in false_confidences)
        curve.append(
            {
                "confidence": confidence,
                "recall": _compute_fraction(confidences >= confidence),
                "false_events_per_minute": event_count / minutes,
            }
        )
    return summary | {
        "curve": curve,
        "early_detection": _summarize_early_detection(videos, false_confidences),
    }


def _summarize_early_detection(
    videos: Sequence[VideoSelection], false_confidences: Sequence[NDArray[Any]]
) -> dict[str, Any]:
    """Compute REAL-Colon's recall and false events per video, for each required duration."""
    longest_hits = [_compute_longest_early_hits(video) for video in videos]
    false_runs = [compute_run_lengths(values >= EVENT_CONFIDENCE) for values in false_confidences]
    points = {}
    for seconds in DURATIONS_SECONDS:
        lengths = [max(round(seconds * video.rate), 1) for video, _ in videos]
        is_found = [hits >= length for hits, length in zip(longest_hits, lengths, strict=True)]
        event_count = sum(
            int((runs // length).sum()) for runs, length in zip(false_runs, lengths, strict=True)
        )
        points[seconds] = {
            "seconds": seconds,
            "recall": _compute_fraction(np.concatenate(is_found)),
            "false_events_per_video": event_count / len(videos),
        }
    return {
        **points[DEFAULT_DURATION_SECONDS],
        "confidence": EVENT_CONFIDENCE,
        "curve": list(points.values()),
    }


def _compute_lesion_confidences(selection: VideoSelection) -> NDArray[Any]:
    """Return the confidence of each lesion's best hit, or -1."""
    targets = selection[0].boxes.select_targets(selection[1])
    lesion_ids, indices = np.unique(targets["lesion"], return_inverse=True)
    return _compute_maxima(len(lesion_ids), indices, targets["confidence"])


def _compute_false_confidences(selection: VideoSelection) -> NDArray[Any]:
    """Return the confidence of each frame's most confident false detection, or -1."""
    detections = selection[0].boxes.select_detections(selection[1])
    detections = detections[detections["is_false"]]
    return _compute_maxima(len(selection[1]), detections["frame"], detections["confidence"])


def _compute_longest_early_hits(selection: VideoSelection) -> NDArray[Any]:
    """Return each lesion's longest run of hits, in frames, within its first visible EARLY_SECONDS."""
    video, selected = selection
    targets, lengths = video.boxes.select_targets(selected), []
    for lesion_id in np.unique(targets["lesion"]):
        rows = targets[targets["lesion"] == lesion_id]
        early_frames = np.unique(rows["frame"])[: max(round(EARLY_SECONDS * video.rate), 1)]
        hit_frames = np.intersect1d(early_frames, rows["frame"][rows["confidence"] >= EVENT_CONFIDENCE])
        runs = np.split(hit_frames, np.flatnonzero(np.diff(hit_frames) > 1) + 1)
        lengths.append(max(map(len, runs)))
    return np.array(lengths, np.int64)


def _compute_maxima(count: int, indices: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    maxima = np.full(count, -1.0)
    np.maximum.at(maxima, indices, values)
    return maxima


def _compute_fraction(flags: NDArray[Any]) -> float | None:
    return float(flags.mean()) if len(flags) else None
