"""Selection of the frames whose label follows from a review."""

from collections import Counter
from collections.abc import Callable, Iterator

from streamseg.extraction.review_file import Review, ReviewedFinding
from streamseg.postprocess.tracking import MEMORY_SECONDS
from streamseg.types import Frame
from streamseg.video.source import Source

MAX_FRAMES_PER_FINDING = 8  # not counting its best frame
MIN_SAMPLE_INTERVAL_SECONDS = 0.2
# A polyp is often visible for a while before and after it is detected or flagged.
POLYP_MARGIN_SECONDS = 1.0
_TOLERANCE_SECONDS = 1e-4  # a review's times are rounded


class FrameSampler:
    """Assigns labels to evenly spaced frames of each decided finding. Frames must arrive in order."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._margin_seconds = 0.0 if review.stills else POLYP_MARGIN_SECONDS
        self._next_sample_seconds: dict[int, float] = {}
        self.frame_counts: Counter[int] = Counter()  # by finding id

    def sample_frame(self, seconds: float) -> list[ReviewedFinding]:
        """Return the findings of the frame at `seconds`, which all have one decision, or [] to skip it."""
        findings = self._list_findings(seconds, 0.0)
        decisions = {finding.decision for finding in findings}
        if decisions == {"rejected"}:
            decisions = {finding.decision for finding in self._list_findings(seconds, self._margin_seconds)}
        max_distance = self._margin_seconds + _TOLERANCE_SECONDS
        is_near_missed = any(abs(flag.seconds - seconds) <= max_distance for flag in self._review.missed)
        if len(decisions) != 1 or None in decisions or is_near_missed:
            return []
        if not any(self._is_sample_due(finding, seconds) for finding in findings):
            return []
        for finding in findings:
            interval = (finding.last_seconds - finding.first_seconds) / (MAX_FRAMES_PER_FINDING - 1)
            self._next_sample_seconds[finding.id] = seconds + max(interval, MIN_SAMPLE_INTERVAL_SECONDS)
            self.frame_counts[finding.id] += 1
        return findings

    def _is_sample_due(self, finding: ReviewedFinding, seconds: float) -> bool:
        is_best = abs(seconds - finding.best_seconds) <= _TOLERANCE_SECONDS
        return is_best or seconds >= self._next_sample_seconds.get(finding.id, 0.0) - _TOLERANCE_SECONDS

    def _list_findings(self, seconds: float, margin_seconds: float) -> list[ReviewedFinding]:
        margin_seconds += _TOLERANCE_SECONDS
        return [
            finding
            for finding in self._review.findings
            if finding.first_seconds - margin_seconds <= seconds <= finding.last_seconds + margin_seconds
        ]


class ReviewedFrames(Source):
    """The frames of `source` that are in a decided finding, so that no other is analysed.

    `on_flagged` receives the frame of each missed polyp, on the reader's thread.
    """

    def __init__(self, source: Source, review: Review, on_flagged: Callable[[Frame], None]) -> None:
        super().__init__()
        self._source, self._on_flagged = source, on_flagged
        self.name, self.rate, self.stills = source.name, source.rate, source.stills
        # The tracker needs the preceding frames to display the same detections as in the reviewed run.
        warm_up_seconds = 0.0 if review.stills else MEMORY_SECONDS
        self._intervals = sorted(
            (finding.first_seconds - warm_up_seconds, finding.last_seconds)
            for finding in review.findings
            if finding.decision
        )
        self._flag_seconds = sorted(flag.seconds for flag in review.missed)

    def stop(self) -> None:
        super().stop()
        self._source.stop()

    def _read(self) -> Iterator[Frame]:
        intervals, flag_seconds = self._intervals[::-1], self._flag_seconds[::-1]
        frame = None
        for next_frame in self._source.frames():
            seconds = float(next_frame.pts)
            # A player shows a frame until the next one's time.
            while flag_seconds and flag_seconds[-1] + _TOLERANCE_SECONDS < seconds:
                flag_seconds.pop()
                self._on_flagged(frame or next_frame)
            frame = next_frame
            while intervals and intervals[-1][1] + _TOLERANCE_SECONDS < seconds:
                intervals.pop()
            if intervals and intervals[-1][0] - _TOLERANCE_SECONDS <= seconds:
                yield frame
            if not (intervals or flag_seconds):
                return
        if frame and flag_seconds:
            self._on_flagged(frame)
