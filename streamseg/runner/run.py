"""Runs one source through the pipeline to its output files and viewers."""

import glob
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

from streamseg.errors import StreamsegError, UsageError
from streamseg.models.file import ModelFile
from streamseg.options import (
    OverlayOptions,
    RunOptions,
    SegmenterOptions,
    SourceOptions,
    accept_options,
    select_options,
)
from streamseg.overlay.drawing import Style, draw_overlay
from streamseg.overlay.screen import Screen
from streamseg.overlay.subtitles import create_subtitle_sink
from streamseg.pipeline.timing import Latencies, StageTimes
from streamseg.reports.body_intervals import BodyIntervals
from streamseg.runner.outputs import Outputs, ReportWriter
from streamseg.segmenter import Segmenter
from streamseg.sources import SourceLike, open_source
from streamseg.system.files import PathLike, create_partial_file, write_json
from streamseg.system.hardware import disable_opencv_threads
from streamseg.system.logging import logger
from streamseg.system.progress import show_progress
from streamseg.system.signals import handle_stop_signals
from streamseg.types import Result
from streamseg.video.sinks import Sink
from streamseg.video.source import EndReason, Source

SUMMARY_FORMAT_VERSION = 1


@accept_options(RunOptions, OverlayOptions, SourceOptions, SegmenterOptions)
def run(
    source: SourceLike | Iterable[Any] | Source,
    output: PathLike | None = None,
    *,
    segmenter: Segmenter | None = None,
    progress: bool = False,
    stop_on_signals: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Segment a source and write the requested outputs.

    Args:
        source: A video, an image, a directory, a camera, a stream's URL, a FIFO, "-" for stdin, or an
            iterable of frames.
        output: The overlay: a video, an `.ass` subtitle track, an image or a directory.
        segmenter: An existing `Segmenter`, in place of its options.
        progress: Show a progress bar on stderr.
        stop_on_signals: On Ctrl-C or SIGTERM, finish the outputs and return.
        **options: The other outputs, the overlay's style, and the options of the source and the `Segmenter`.

    Returns:
        The summary, as the `summary` file holds it.

    Raises:
        UsageError: A keyword is unknown, or a value is invalid.
        StreamsegError: An output cannot be written, or the source cannot be read to its end. In the
            second case the summary and the report of the analysed part are written first.
    """
    config = RunOptions(**select_options(RunOptions, options))
    paths = (output, config.masks, config.log, config.summary, config.report, config.annotations)
    outputs = Outputs(*(None if path is None else Path(path) for path in paths))
    style = Style(**select_options(OverlayOptions, options))
    segmenter_options = select_options(SegmenterOptions, options)
    if segmenter and segmenter_options:
        raise UsageError(f"give either a segmenter or its options ({', '.join(segmenter_options)}), not both")
    segmenter = segmenter or Segmenter(**segmenter_options)
    if config.anonymize:
        if not segmenter.settings.body_filter:
            raise UsageError("anonymize needs the body filter, which is off for this model or by request")
        style = replace(style, blank_outside=True)
    style.check_crop(segmenter.settings.crop)
    has_viewer = config.show or config.serve is not None

    with ExitStack() as stack:
        if not isinstance(source, Source):
            source = open_source(source, **select_options(SourceOptions, options))
        stack.enter_context(closing(source))
        # A recording that is only displayed plays at its own frame rate.
        source.paced |= has_viewer and source.is_recording and not any(astuple(outputs))
        source.max_duration_seconds = config.duration_seconds
        source.set_start(config.start_seconds)
        if config.anonymize:
            source.anonymize()
        model_files = [segmenter.model.path] if isinstance(segmenter.model, ModelFile) else []
        overlay_sinks = replace(outputs, masks=None, log=None).create_sinks(source)
        result_sinks = replace(outputs, overlay=None).create_sinks(source, isic_names=config.isic_names)
        result_sinks += outputs.create_annotation_sinks(source, endoscopic=segmenter.model.spec.endoscopic)
        result_sinks += [create_subtitle_sink(outputs.subtitles, source, style)] if outputs.subtitles else []
        outputs.check_writable([*source.files, *model_files], force=config.force)
        replaces_outputs = outputs.would_replace_any()

        screen = Screen(style, source.pixel_aspect, source.rate)
        window_loop = _open_views(stack, screen, show=config.show, serve=config.serve)
        description = segmenter.describe(low_latency=source.live)
        stack.enter_context(disable_opencv_threads())
        if stop_on_signals:
            stack.enter_context(handle_stop_signals(source.stop))
        findings, write_report = outputs.create_report_writer(
            source, cropped=segmenter.settings.crop != "none", index=config.report_index
        )
        earlier_partial_videos = _list_partial_files(outputs.video)
        advance = stack.enter_context(show_progress("Segmenting", source.frame_count, enabled=progress))
        output_stage = _OutputStage(source, segmenter, style if overlay_sinks or has_viewer else None)

        body_intervals = BodyIntervals(source)

        def create_summary() -> dict[str, Any]:
            run_summary = {"format_version": SUMMARY_FORMAT_VERSION} | description | output_stage.to_json()
            return run_summary | body_intervals.to_json() | findings.finish(source.end_reason)

        try:
            # An error in this block leaves the outputs marked as unfinished.
            with ExitStack() as sink_stack:
                output_stage.overlay_sinks = [screen.show] * has_viewer + [
                    sink_stack.enter_context(sink) for sink in overlay_sinks
                ]
                output_stage.result_sinks = [sink_stack.enter_context(sink) for sink in result_sinks]
                output_stage.result_sinks += [screen.count_result] * has_viewer + [
                    findings,
                    body_intervals,
                    lambda *_: advance(),
                ]
                sink_stack.callback(screen.close)
                if window_loop:
                    _run_with_window(output_stage, lambda: window_loop(source.stop), screen)
                else:
                    output_stage()
                source.check_readable(output_stage.read_count)
                if not output_stage.written_count:
                    raise StreamsegError(f"stopped before the first frame of {source.name}")
                if source.end_reason is EndReason.INTERRUPTED and replaces_outputs:
                    raise StreamsegError(
                        f"stopped after {output_stage.written_count} frames, so the earlier outputs were kept"
                    )
        except StreamsegError as error:
            if error is source.read_error and output_stage.read_count:
                video = min(_list_partial_files(outputs.video) - earlier_partial_videos, default=None)
                partial_outputs = _choose_partial_outputs(outputs, video)
                # The message of `error` can name a file.
                cause = "the source could not be read in full" if config.anonymize else str(error)
                _write_summary_and_report(partial_outputs, create_summary() | {"error": cause}, write_report)
                for path in filter(None, (partial_outputs.summary, partial_outputs.report)):
                    error.add_note(f"{path} covers the {output_stage.analysed_count} analysed frames")
            raise
        # The timing includes closing the outputs, because the encoder buffers frames until then.
        run_summary = create_summary()
    _write_summary_and_report(outputs, run_summary, write_report)
    return run_summary


def _write_summary_and_report(outputs: Outputs, summary: dict[str, Any], write_report: ReportWriter) -> None:
    write_report(summary, outputs)
    if outputs.summary:
        write_json(outputs.summary, summary)


def _list_partial_files(path: Path | None) -> set[Path]:
    return set(path.parent.glob(f"{glob.escape(path.stem)}.partial*{path.suffix}")) if path else set()


def _choose_partial_outputs(outputs: Outputs, video: Path | None) -> Outputs:
    """Choose paths for a failed run's summary and report that replace none of an earlier run."""
    summary, report = (
        create_partial_file(path) if path and path.exists() else path
        for path in (outputs.summary, outputs.report)
    )
    return replace(outputs, overlay=video, summary=summary, report=report)


@dataclass
class _OutputStage:
    """The last stage: draws each result, passes it to the sinks, and counts frames."""

    source: Source
    segmenter: Segmenter
    style: Style | None
    overlay_sinks: Sequence[Sink] = ()  # receive each frame on time, with its overlay
    result_sinks: Sequence[Sink] = ()  # receive each frame's final result, however late its analysis is
    times: StageTimes = field(default_factory=StageTimes)
    latencies: Latencies = field(default_factory=Latencies)
    start_time: float = 0.0
    read_count: int = 0  # not counting frames that were still in the queues at a stop
    analysed_count: int = 0
    written_count: int = 0
    skipped_count: int = 0
    no_signal_count: int = 0

    def __call__(self) -> None:
        self.start_time = time.perf_counter()
        draw = self.times.time_function("draw + write", draw_overlay)
        sinks = [self.times.time_function("draw + write", sink) for sink in self.overlay_sinks]
        on_final = self.times.time_function("draw + write", self._record_result)
        with closing(self.segmenter.stream(self.source, times=self.times, on_final=on_final)) as results:
            for result in results:
                overlay = draw(result, self.style) if self.style else result.frame.picture
                if result.frame.has_signal:
                    self.latencies.add(time.perf_counter() - result.frame.available_at)
                for sink in sinks:
                    sink(result, overlay)
                self.written_count += 1

    def _record_result(self, result: Result) -> None:
        for sink in self.result_sinks:
            sink(result, result.frame.picture)
        self.analysed_count += result.analysed
        self.skipped_count += result.frame.has_signal and not result.analysed
        self.no_signal_count += not result.frame.has_signal
        self.read_count = result.frame.index + 1

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source.name,
            "live": self.source.live,
            "start_seconds": self.source.start_seconds,
            "frames_read": self.read_count - self.source.first_index,
            "frames_analysed": self.analysed_count,
            "frames_written": self.written_count,
            "frames_skipped": self.skipped_count,
            "frames_no_signal": self.no_signal_count,
            "damage": asdict(self.source.damage),
            "fps": round(self.written_count / (time.perf_counter() - self.start_time), 2),
            "latency_ms": self.latencies.to_json(),
            "stages": self.times.to_json(self.written_count),
        }


def _open_views(
    stack: ExitStack, screen: Screen, *, show: bool, serve: str | int | None
) -> Callable[[Callable[[], None]], None] | None:
    """Open the requested viewers. Return the window's event loop, if there is a window."""
    if serve is not None:
        from streamseg.overlay.server import serve_overlay

        logger.warning(f"Serving the overlay at {stack.enter_context(serve_overlay(serve, screen))}")
    if show:
        from streamseg.overlay.window import Window

        return stack.enter_context(Window(screen)).run_event_loop
    return None


def _run_with_window(output_stage: _OutputStage, window_loop: Callable[[], None], screen: Screen) -> None:
    """Run `window_loop` on this thread, as GUI toolkits require, and `output_stage` on another."""
    with ThreadPoolExecutor(1, "streamseg-write") as pool:
        future = pool.submit(output_stage)
        future.add_done_callback(lambda _: screen.close())
        try:
            window_loop()
        finally:
            output_stage.source.stop()
        future.result()
