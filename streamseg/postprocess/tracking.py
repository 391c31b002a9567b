"""Causal tracking: assigns stable ids to polyps, and delays weak detections briefly."""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from streamseg.postprocess.confidence import shift_confidence
from streamseg.postprocess.scene_change import HISTORY_LENGTH, SceneSignature, is_scene_change
from streamseg.types import Box, Detection, Pixels

MAX_WAIT_SECONDS = 0.1
MEMORY_SECONDS = 1.0  # a polyp that reappears within this time keeps its id
GRACE_SECONDS = 0.25  # and within this time, is displayed again without a delay
IMMEDIATE_MARGIN_LOGITS = 2.0  # a detection this far above min_confidence is displayed at once
MAX_AREA_RATIO = 8.0  # between the boxes of one polyp in consecutive frames
MAX_AREA_RATIO_PER_SECOND = 16.0  # and the further factor for each second that it was not detected
# Scene distance plus SIZE_WEIGHT for each doubling of the box's area. In PolypGen's training videos,
# 3% of consecutive detections exceed the limit, and 94% of pairs from different videos.
MAX_APPEARANCE_CHANGE = 0.79
SIZE_WEIGHT = 0.05
MAX_TRACKED_DETECTIONS = 64  # per frame; matching is quadratic


@dataclass
class _Track:
    box: Box
    detected_at: float = -math.inf
    displayed_at: float = -math.inf
    pending_since: float = 0.0  # the start of its run of consecutive detections
    track_id: int | None = None
    signature: SceneSignature | None = None  # of the frame in which it was last detected


class Tracker:
    """Tracks the detections of one video, all of which reach `min_confidence`."""

    def __init__(self, min_confidence: float) -> None:
        self._immediate_confidence = shift_confidence(min_confidence, IMMEDIATE_MARGIN_LOGITS)
        self._tracks: list[_Track] = []
        self._track_ids = itertools.count(1)
        self._previous_seconds = -math.inf
        self._signatures: deque[SceneSignature] = deque(maxlen=HISTORY_LENGTH)

    def __call__(
        self, detections: Sequence[Detection], seconds: float, region: Box, thumbnail: Pixels | None = None
    ) -> list[Detection]:
        """Return the detections to display, with their ids. Outlines are never changed or carried over.

        A scene change, which is detected from each frame's `thumbnail`, ends every track.
        """
        interval = seconds - self._previous_seconds if self._previous_seconds > -math.inf else 0.0
        self._tracks = [
            track
            for track in self._tracks
            if track.detected_at == self._previous_seconds or seconds - track.displayed_at <= MEMORY_SECONDS
        ]
        signature = None if thumbnail is None else SceneSignature(thumbnail)
        if signature:
            self._signatures.append(signature)
            if self._tracks and is_scene_change(self._signatures):
                self._tracks = []
        detections = detections[:MAX_TRACKED_DETECTIONS]
        displayed = []
        for detection, track in zip(
            detections, self._match_tracks(detections, region, signature), strict=True
        ):
            if track.detected_at != self._previous_seconds or track.detected_at == -math.inf:
                track.pending_since = seconds
            track.box, track.detected_at, track.signature = detection.box, seconds, signature
            if self._should_display(track, detection.confidence, seconds, interval):
                track.displayed_at, track.track_id = seconds, track.track_id or next(self._track_ids)
                displayed.append(replace(detection, track_id=track.track_id))
        self._previous_seconds = seconds
        return displayed

    def _should_display(self, track: _Track, confidence: float, seconds: float, interval: float) -> bool:
        if confidence >= self._immediate_confidence or seconds - track.displayed_at <= GRACE_SECONDS:
            return True
        # Display it now if waiting for the next frame would exceed MAX_WAIT_SECONDS.
        return seconds + interval - track.pending_since > MAX_WAIT_SECONDS + 1e-6

    def _match_tracks(
        self, detections: Sequence[Detection], region: Box, signature: SceneSignature | None
    ) -> list[_Track]:
        """Return a track for each detection, nearest pairs first. Boxes need not overlap."""
        last_signatures = {track.detected_at: track.signature for track in self._tracks if detections}
        scene_distances = {
            seconds: signature.compute_distance(last) if signature and last else 0.0
            for seconds, last in last_signatures.items()
        }
        pairs = sorted(
            (distance, detection_index, track_index)
            for detection_index, detection in enumerate(detections)
            for track_index, track in enumerate(self._tracks)
            if (distance := _compute_distance(detection.box, track.box, region)) < 1
            and self._is_plausible_match(detection.box, track, scene_distances[track.detected_at])
        )
        matches: dict[int, int] = {}
        for _, detection_index, track_index in pairs:
            if detection_index not in matches and track_index not in matches.values():
                matches[detection_index] = track_index
        for detection_index, detection in enumerate(detections):
            if detection_index not in matches:
                matches[detection_index] = len(self._tracks)
                self._tracks.append(_Track(detection.box))
        return [self._tracks[matches[detection_index]] for detection_index in range(len(detections))]

    def _is_plausible_match(self, box: Box, track: _Track, scene_distance: float) -> bool:
        area_ratio = max(box.area, track.box.area) / min(box.area, track.box.area)
        gap_seconds = self._previous_seconds - track.detected_at
        return (
            area_ratio <= MAX_AREA_RATIO * math.pow(MAX_AREA_RATIO_PER_SECOND, gap_seconds)
            and scene_distance + SIZE_WEIGHT * math.log2(area_ratio) <= MAX_APPEARANCE_CHANGE
        )


def _compute_distance(first: Box, second: Box, region: Box) -> float:
    """Return the corners' displacement, where 1 is the limit for a polyp of that size."""
    displacement = math.dist(first[:2], second[:2]) + math.dist(
        (first.right, first.bottom), (second.right, second.bottom)
    )
    return displacement / 2 / (math.sqrt(max(first.area, second.area)) + 0.15 * math.sqrt(region.area))
