"""Aggregation of the body filter's decisions into intervals outside the body and the time inside it."""

from typing import Any

from streamseg.reports.findings import MERGE_GAP_SECONDS
from streamseg.types import ImageBuffer, Result
from streamseg.video.source import Source


class BodyIntervals:
    """A sink for final results.

    A frame lasts until the next one. Before a gap of over `MERGE_GAP_SECONDS`, and at the end, it lasts one
    nominal frame interval. Time without a signal is neither inside nor outside.
    """

    def __init__(self, source: Source) -> None:
        self._frame_seconds = float(1 / source.rate)
        self._intervals: list[dict[str, Any]] = []
        self._in_body_seconds = 0.0
        self._previous_seconds = 0.0
        self._was_in_body: bool | None = None  # None before the first frame, and without a signal

    def __call__(self, result: Result, _: ImageBuffer) -> None:
        seconds, in_body = result.pts_seconds, result.in_body if result.frame.has_signal else None
        if (elapsed_seconds := seconds - self._previous_seconds) <= MERGE_GAP_SECONDS:
            if self._was_in_body:
                self._in_body_seconds += elapsed_seconds - self._frame_seconds
            elif self._was_in_body is False:
                self._intervals[-1]["end_seconds"] = round(seconds, 6)
        if in_body:
            self._in_body_seconds += self._frame_seconds
        elif in_body is False:
            if self._was_in_body is not False:
                self._intervals.append({"start_seconds": round(seconds, 6), "end_seconds": 0.0, "frames": 0})
            self._intervals[-1]["end_seconds"] = round(seconds + self._frame_seconds, 6)
            self._intervals[-1]["frames"] += 1
        self._previous_seconds, self._was_in_body = seconds, in_body

    def to_json(self) -> dict[str, Any]:
        return {"out_of_body": self._intervals, "in_body_seconds": round(self._in_body_seconds, 6)}
