"""Aggregation of a run's results into findings and unanalysed intervals."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from streamseg.postprocess.tracking import MEMORY_SECONDS
from streamseg.types import Detection, ImageBuffer, Result
from streamseg.video.source import EndReason, Source

MERGE_GAP_SECONDS = 1.0  # unanalysed frames closer than this are merged into one interval
MIN_CONFIDENCE_COMPLEMENT = 1e-6  # float32 does not resolve confidences closer to 1


@dataclass
class Finding:
    """A tracked polyp; without tracking, a run of frames with detections; for stills, one image."""

    id: int
    first_seconds: float
    last_seconds: float = 0.0
    frames: int = 0  # the number of frames with a detection
    score: float = 0.0  # see `compute_score`
    confidence: float = -1.0  # this field and those below describe the most confident frame
    share_of_picture: float = 0.0
    best_seconds: float = 0.0
    best_frame: int = 0
    best_name: str = ""
    box: tuple[int, ...] = ()


@dataclass
class UnanalyzedInterval:
    start_seconds: float
    end_seconds: float
    frames: int  # the number of unanalysed frames in the interval


class KeyFrame(NamedTuple):
    result: Result
    detections: tuple[Detection, ...]  # the finding's own


@dataclass
class KeyFrames:
    """The frames of one appearance of a finding."""

    first: KeyFrame
    last: KeyFrame
    best: KeyFrame | None = None  # None if an earlier appearance had a higher confidence


KeyFrameHandler = Callable[[Finding, KeyFrames], None]


def compute_score(detected_seconds: float, confidence: float, area_fraction: float) -> float:
    """Return a positive number that ranks findings. bench/ranking.py fits the exponents and scores it."""
    complement = max(1 - confidence, MIN_CONFIDENCE_COMPLEMENT)
    return float(detected_seconds**0.5 * area_fraction**0.41 * complement**-0.34)


class Findings:
    """A sink that collects findings.

    A finding's key frames are buffered while the finding is visible, then passed to `on_key_frames`,
    which is called again if the finding reappears.
    """

    def __init__(self, source: Source, on_key_frames: KeyFrameHandler | None = None) -> None:
        self._source, self._on_key_frames = source, on_key_frames
        self._frame_seconds = float(1 / source.rate)
        self._findings: dict[int, Finding] = {}
        self._key_frames: dict[int, KeyFrames] = {}
        self._unanalysed_intervals: list[UnanalyzedInterval] = []
        self._outages: list[UnanalyzedInterval] = []  # `frames` counts the placeholder frames
        self._had_signal = True
        self._next_index, self._end_seconds = 0, 0.0

    def __call__(self, result: Result, _: ImageBuffer) -> None:
        seconds, index = result.pts_seconds, result.frame.index
        if not (result.frame.has_signal and self._had_signal):
            self._extend_outage(seconds, has_signal=result.frame.has_signal)
        # Unreadable images are missing, and a damaged recording can jump ahead.
        if index > self._next_index or (index and seconds - self._end_seconds > MERGE_GAP_SECONDS):
            self._add_unanalysed_interval(self._end_seconds, seconds, index - self._next_index)
        self._next_index, self._end_seconds = index + 1, seconds + self._frame_seconds
        if not result.analysed and result.frame.has_signal:
            self._add_unanalysed_interval(seconds, self._end_seconds, 1)
        for detection in result.detections:
            if detection.track_id is None:
                self._update_finding(self._get_untracked_id(seconds), result, result.detections)
                break
            self._update_finding(detection.track_id, result, (detection,))
        if self._key_frames:
            self._flush_key_frames(seconds if self._source.stills else seconds - MEMORY_SECONDS)

    def finish(self, end_reason: EndReason = EndReason.COMPLETED) -> dict[str, Any]:
        """Flush the buffered frames and return the summary fields."""
        self._flush_key_frames(float("inf"))
        source, stopped_at_seconds = self._source, round(self._end_seconds, 6)
        if (
            end_reason.is_early
            and (remaining_count := (source.frame_count or source.frames_read) - self._next_index) > 0
        ):
            start, self._end_seconds = (
                self._end_seconds,
                self._end_seconds + remaining_count * self._frame_seconds,
            )
            self._add_unanalysed_interval(start, self._end_seconds, remaining_count)
        return {
            "stills": source.stills,
            "end_reason": end_reason.value,
            "interrupted": end_reason is EndReason.INTERRUPTED,
            "cut_short": end_reason.is_early,
            "stopped_at_seconds": stopped_at_seconds if end_reason.is_early else None,
            "duration_seconds": round(self._end_seconds, 6),
            "findings": [_to_json(self._findings[finding_id]) for finding_id in sorted(self._findings)],
            "unanalysed": [_to_json(interval) for interval in self._unanalysed_intervals],
            "no_signal": [_to_json(outage) for outage in self._outages],
        }

    def _extend_outage(self, seconds: float, *, has_signal: bool) -> None:
        """Take a placeholder frame, or the first real frame after one. Neither counts as a skipped frame."""
        if self._had_signal:
            self._outages.append(UnanalyzedInterval(min(self._end_seconds, seconds), seconds, 0))
        outage, self._had_signal = self._outages[-1], has_signal
        outage.end_seconds = seconds if has_signal else seconds + self._frame_seconds
        outage.frames += not has_signal
        self._add_unanalysed_interval(outage.start_seconds, outage.end_seconds, 0)

    def _get_untracked_id(self, seconds: float) -> int:
        latest = self._findings.get(len(self._findings))
        if latest is None or self._source.stills:
            return len(self._findings) + 1
        return latest.id + (seconds - latest.last_seconds > max(MEMORY_SECONDS, 1.5 * self._frame_seconds))

    def _update_finding(self, finding_id: int, result: Result, detections: tuple[Detection, ...]) -> None:
        if (finding := self._findings.get(finding_id)) is None:
            finding = self._findings[finding_id] = Finding(finding_id, result.pts_seconds)
        finding.last_seconds = result.pts_seconds
        finding.frames += 1
        strongest = max(detections, key=lambda detection: detection.confidence)
        if is_best := strongest.confidence > finding.confidence:
            finding.confidence, finding.box = strongest.confidence, strongest.box
            area = sum(detection.area_pixels for detection in detections)
            finding.share_of_picture = min(area / (result.view.area or result.region.area), 1.0)
            finding.best_seconds = result.pts_seconds
            finding.best_frame, finding.best_name = result.frame.index, result.frame.name
        detected_seconds = finding.frames * self._frame_seconds
        finding.score = compute_score(detected_seconds, finding.confidence, finding.share_of_picture)
        if self._on_key_frames:
            key_frame = KeyFrame(result, detections)
            key_frames = self._key_frames.setdefault(finding_id, KeyFrames(key_frame, key_frame))
            key_frames.last, key_frames.best = key_frame, key_frame if is_best else key_frames.best

    def _flush_key_frames(self, unseen_since: float) -> None:
        for finding_id in list(self._key_frames):
            if self._on_key_frames and self._findings[finding_id].last_seconds < unseen_since:
                self._on_key_frames(self._findings[finding_id], self._key_frames.pop(finding_id))

    def _add_unanalysed_interval(self, start: float, end: float, frames: int) -> None:
        if (
            self._unanalysed_intervals
            and start - self._unanalysed_intervals[-1].end_seconds < MERGE_GAP_SECONDS
        ):
            self._unanalysed_intervals[-1].end_seconds = end
            self._unanalysed_intervals[-1].frames += frames
        else:
            self._unanalysed_intervals.append(UnanalyzedInterval(min(start, end), end, frames))


def _to_json(record: Finding | UnanalyzedInterval) -> dict[str, Any]:
    return {
        name: round(value, 6) if isinstance(value, float) else list(value) if name == "box" else value
        for name, value in asdict(record).items()
    }
