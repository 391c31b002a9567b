"""The latest frame, which viewers fetch at their own rate. The pipeline never waits for a viewer."""

import threading
import time
from collections import deque
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from streamseg.overlay.drawing import Style, draw_notice, draw_overlay
from streamseg.types import ImageBuffer, Pixels, Result
from streamseg.video.images import RgbImage
from streamseg.video.source import DEFAULT_RATE

MAX_FRAME_AGE_SECONDS = 1.0  # an older frame is stale, unless the source's frames are further apart


@dataclass(frozen=True)
class DisplayedFrame:
    number: int
    result: Result
    overlay: ImageBuffer
    status: dict[str, Any]  # state, fps, latency_ms, analysed_share, polyps; None where unknown
    display_time: float  # time.perf_counter()


class Screen:
    """A thread-safe holder of the latest overlay and its status."""

    def __init__(self, style: Style, pixel_aspect: Fraction, rate: Fraction = DEFAULT_RATE) -> None:
        self.closed = False
        self._style, self._pixel_aspect = style, pixel_aspect
        self._condition = threading.Condition()
        self._latest_frame: DisplayedFrame | None = None
        self._max_age_seconds = max(MAX_FRAME_AGE_SECONDS, float(2 / rate))
        self._frame_times: deque[float] = deque(maxlen=30)
        self._analysed_flags: deque[bool] = deque(maxlen=30)
        self._analysed_fraction: float | None = None

    def show(self, result: Result, overlay: ImageBuffer) -> None:
        """Replace the latest frame, and notify the waiting viewers."""
        now = time.perf_counter()
        status: dict[str, Any] = dict.fromkeys(("fps", "latency_ms", "analysed_share", "polyps"))
        if result.frame.has_signal:
            self._frame_times.append(now)
            elapsed, detections = now - self._frame_times[0], result.displayed_detections
            status |= {
                "state": "not analysed" if detections is None else "running",
                "fps": round((len(self._frame_times) - 1) / elapsed, 1) if elapsed else None,
                "latency_ms": round(1000 * (now - result.frame.available_at)),
                "analysed_share": self._analysed_fraction,
                "polyps": None if detections is None else len(detections),
            }
        else:
            self._frame_times.clear()
            status["state"] = "no signal"
        with self._condition:
            self._latest_frame = DisplayedFrame(
                self._latest_frame.number + 1 if self._latest_frame else 1, result, overlay, status, now
            )
            self._condition.notify_all()

    def count_result(self, result: Result, _: ImageBuffer) -> None:
        """Update the analysed fraction. This is a sink for final results, so late analyses count."""
        if result.frame.has_signal:
            self._analysed_flags.append(result.analysed)
            self._analysed_fraction = sum(self._analysed_flags) / len(self._analysed_flags)

    def is_stale(self, frame: DisplayedFrame) -> bool:
        return self.closed or time.perf_counter() - frame.display_time > self._max_age_seconds

    def close(self) -> None:
        with self._condition:
            self.closed = True
            self._condition.notify_all()

    def wait_for_newer(self, number: int, timeout_seconds: float) -> DisplayedFrame | None:
        """Wait for a frame that is neither frame `number` nor stale. Return None on timeout or close."""

        def get_newer_frame() -> DisplayedFrame | None:
            frame = self._latest_frame
            return frame if frame and frame.number != number and not self.is_stale(frame) else None

        with self._condition:
            self._condition.wait_for(lambda: get_newer_frame() or self.closed, timeout_seconds)
            return get_newer_frame()

    def render(
        self, frame: DisplayedFrame, width: int, height: int, *, show_detections: bool = True
    ) -> Pixels:
        """Return `frame` as RGB with square pixels, scaled to fit in `width`×`height`."""
        image = (
            frame.overlay
            if show_detections
            else draw_overlay(replace(frame.result, detections=(), carried_detections=()), self._style)
        )
        bounds = image.bounds
        display_width = float(bounds.width * self._pixel_aspect)
        scale = min(width / display_width, height / bounds.height)
        rgb = image.crop_and_resize(
            bounds, max(round(display_width * scale), 1), max(round(bounds.height * scale), 1)
        )
        if not show_detections:
            draw_notice(RgbImage(rgb), "OVERLAY OFF" if frame.result.frame.has_signal else "NO SIGNAL")
        return rgb
