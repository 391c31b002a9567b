"""The chain for live video, which never blocks on inference."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from streamseg.pipeline.bounded_queue import BoundedQueue
from streamseg.pipeline.stages import Pipeline
from streamseg.pipeline.timing import StageTimes
from streamseg.streaming.processor import FrameProcessor, PreparedFrame
from streamseg.types import Detection, Frame, Result
from streamseg.video.images import RgbImage
from streamseg.video.source import Source

MASK_TIMEOUT_INTERVALS = 0.85  # a frame's wait for its own mask; the rest of the interval is for drawing
MAX_MASK_AGE_SECONDS = 0.12
MAX_LATE_SECONDS = 0.3  # frames that are later than this are dropped, which bounds the latency

ResultHandler = Callable[[Result], None]

_PLACEHOLDER_IMAGE = RgbImage(np.zeros((2, 2, 3), np.uint8))


def process_live_frames(
    pipeline: Pipeline, source: Source, processor: FrameProcessor, times: StageTimes, on_final: ResultHandler
) -> Iterator[Result]:
    """Yield every frame on time, and analyse as many as the engine's throughput allows.

    `on_final` is called on another thread with each frame's final result, in frame order. That result holds
    the frame's analysis even if it finished after the frame was yielded. An unanalysed one has no image.
    """
    # At this depth, late frames are dropped before the queue can block the reader.
    depth = math.ceil(MAX_LATE_SECONDS * source.rate) + 3
    latest_frame: BoundedQueue[PreparedFrame] = BoundedQueue(1)
    pipeline.on_exit(latest_frame.cancel)
    prepare, process_prepared = (
        times.time_function("read", processor.prepare),
        times.time_function("infer", processor.process_prepared),
    )
    reorder_buffer = _ReorderBuffer(pipeline, on_final, max_analysis_count=depth)

    def read_frames() -> Iterator[Result]:
        try:
            for frame in source.frames():
                prepared = prepare(frame)
                unanalysed_result = processor.create_unanalysed_result(prepared)
                if frame.has_signal:
                    latest_frame.replace(prepared)
                yield unanalysed_result
        finally:
            latest_frame.end()

    def analyse_frames() -> Iterator[Result]:
        reorder_buffer.reserve_slot()
        for prepared in latest_frame:
            yield process_prepared(prepared)
            reorder_buffer.reserve_slot()

    unanalysed_queue = pipeline.start_stage("read", read_frames(), depth=depth)
    analysed_queue = pipeline.start_stage("infer", analyse_frames(), depth=depth)
    try:
        yield from _yield_on_time(
            unanalysed_queue, analysed_queue, reorder_buffer, MASK_TIMEOUT_INTERVALS / float(source.rate)
        )
    except Exception:
        reorder_buffer.flush(analysed_queue)
        raise
    reorder_buffer.flush(analysed_queue)


class _ReorderBuffer:
    """Matches analyses to their frames, and calls `on_final` in frame order on a thread of its own.

    A slow `on_final` applies back-pressure to inference and never to the video: at most
    `max_analysis_count` analyses are in progress or waiting for it.
    """

    def __init__(self, pipeline: Pipeline, on_final: ResultHandler, max_analysis_count: int) -> None:
        self._pending: deque[Result] = deque()
        self._final_results: BoundedQueue[Result] = BoundedQueue(sys.maxsize)
        self._slots: BoundedQueue[None] = BoundedQueue(max_analysis_count)
        pipeline.on_exit(self._final_results.cancel)
        pipeline.on_exit(self._slots.cancel)
        self._completion = pipeline.start_stage("record", self._call_handler(on_final))

    def reserve_slot(self) -> None:
        """Block until another analysis may start."""
        self._slots.put(None)

    def add_frame(self, result: Result, *, is_final: bool) -> None:
        """Add the next frame. Unless `is_final`, it is buffered until its own or a later analysis arrives."""
        if self._completion.wait(0):
            next(self._completion)  # raises the error of `on_final`
        if not result.analysed:
            result = _strip_images(result)
        if is_final:
            self._release_frames(before_index=result.frame.index)
            self._final_results.put(result)
        else:
            self._pending.append(result)

    def add_analysis(self, result: Result) -> None:
        """Finalise the buffered frames up to that of `result`; inference skipped the earlier ones."""
        self._release_frames(before_index=result.frame.index)
        if self._pending and self._pending[0].frame.index == result.frame.index:
            self._final_results.put(replace(result, dropped=self._pending.popleft().dropped))
        while self._pending and not self._pending[0].frame.has_signal:
            self._final_results.put(self._pending.popleft())

    def is_empty(self) -> bool:
        return not self._pending

    def flush(self, analysed_queue: BoundedQueue[Result]) -> None:
        """Wait for the buffered frames' analyses, and until `on_final` has received every frame."""
        try:
            while self._pending and not self._completion.wait(0):
                if analysed_queue.wait(0.1):
                    if (result := next(analysed_queue, None)) is None:
                        break
                    self.add_analysis(result)
        finally:
            self._release_frames(before_index=sys.maxsize)
            self._final_results.end()
            next(self._completion, None)

    def _release_frames(self, before_index: int) -> None:
        while self._pending and self._pending[0].frame.index < before_index:
            self._final_results.put(self._pending.popleft())

    def _call_handler(self, on_final: ResultHandler) -> Iterator[None]:
        """A stage without items: its queue only reports completion or an error."""
        for result in self._final_results:
            on_final(result)
            if result.analysed:
                next(self._slots)
        yield from ()


def _strip_images(result: Result) -> Result:
    """Copy an unanalysed result without pixel data, so that memory does not grow with inference time."""
    frame = result.frame
    frame = Frame(
        frame.index, frame.pts, _PLACEHOLDER_IMAGE, frame.name, frame.available_at, frame.has_signal
    )
    return Result(frame, result.region, result.view, (), None, dropped=result.dropped, in_body=result.in_body)


def _yield_on_time(
    unanalysed_queue: BoundedQueue[Result],
    analysed_queue: BoundedQueue[Result],
    reorder_buffer: _ReorderBuffer,
    timeout_seconds: float,
) -> Iterator[Result]:
    """Yield each frame with its own analysis or, after `timeout_seconds`, with carried detections."""
    latest_result: Result | None = None  # the newest analysis of this frame or an earlier one
    future_result: Result | None = None  # a later frame's analysis, which implies that this one was skipped
    for unanalysed_result in unanalysed_queue:
        frame = unanalysed_result.frame
        deadline = frame.available_at + timeout_seconds * frame.has_signal
        while latest_result is None or latest_result.frame is not frame:
            if future_result is None and analysed_queue.wait(deadline - time.perf_counter()):
                future_result = next(analysed_queue, None)
            if future_result is None or future_result.frame.index > frame.index:
                break
            latest_result, future_result = future_result, None
            reorder_buffer.add_analysis(latest_result)
        if latest_result is not None and latest_result.frame is frame:
            result = latest_result
        else:
            result = replace(
                unanalysed_result,
                carried_detections=_get_carried_detections(latest_result, unanalysed_result),
            )
        if time.perf_counter() - frame.available_at > MAX_LATE_SECONDS + timeout_seconds:
            result = replace(result, dropped=True)
        is_final = (
            result.analysed
            or future_result is not None
            or (not frame.has_signal and reorder_buffer.is_empty())
        )
        reorder_buffer.add_frame(result, is_final=is_final)
        if not result.dropped:
            yield result


def _get_carried_detections(
    latest_result: Result | None, unanalysed_result: Result
) -> tuple[Detection, ...] | None:
    """Return the detections of `latest_result` if they are recent, in the body and of the frame's size."""
    if (
        latest_result is None
        or not unanalysed_result.frame.has_signal
        or not (latest_result.in_body and unanalysed_result.in_body)
        or latest_result.frame.picture.bounds != unanalysed_result.frame.picture.bounds
    ):
        return None
    is_recent = unanalysed_result.pts_seconds - latest_result.pts_seconds <= MAX_MASK_AGE_SECONDS + 1e-6
    return latest_result.detections if is_recent else None
