"""Connects the stages. `run`, `eval`, `bench` and `batch` all use this chain."""

from collections.abc import Generator, Iterator

from streamseg.pipeline.stages import Pipeline
from streamseg.pipeline.timing import StageTimes
from streamseg.streaming.live import ResultHandler, process_live_frames
from streamseg.streaming.processor import FrameProcessor
from streamseg.system.hardware import get_core_count
from streamseg.types import Result
from streamseg.video.source import EndReason, Source

QUEUE_DEPTH = 2  # frames between two stages; each queued frame is a full-size image


def run_chain(
    source: Source, processor: FrameProcessor, times: StageTimes, on_final: ResultHandler | None = None
) -> Generator[Result, None, None]:
    """Yield results in source order. The caller is the last stage; closing the generator stops the others.

    `on_final` receives each frame's final result in source order. For live video that includes dropped
    frames, and analyses that finished after their frame was yielded.
    """
    with Pipeline(times, QUEUE_DEPTH) as pipeline:
        pipeline.on_exit(source.stop)
        process_frames = process_live_frames if source.live else _process_all_frames
        yield from process_frames(pipeline, source, processor, times, on_final or (lambda _: None))
        was_stopped = source.stopped.is_set()
    if was_stopped:  # only now, because the read stage may set another reason until it has exited
        source.set_stop_reason(EndReason.INTERRUPTED)


def _process_all_frames(
    pipeline: Pipeline, source: Source, processor: FrameProcessor, times: StageTimes, on_final: ResultHandler
) -> Iterator[Result]:
    """Analyse every frame in order, with back-pressure on the source."""
    frames = times.time_iterator("read", source.frames())
    prepared = pipeline.start_stage("read", map(times.time_function("read", processor.prepare), frames))
    inferred = pipeline.map("infer", processor.infer, prepared, processor.engine.stream_count)
    worker_count = 1 if processor.settings.crf == "none" else min(get_core_count(), 8)
    results = pipeline.map("post-process", processor.detect, inferred, worker_count)
    for result in map(processor.track, results):
        if source.stopped.is_set():
            return
        on_final(result)
        yield result
