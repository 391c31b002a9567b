"""Processes one video in a local or Ray worker process."""

import os
import socket
from contextlib import closing
from typing import TYPE_CHECKING, Any

from streamseg.batch.jobs import INDEX_HTML, STATE_DIRECTORY, BatchConfig, Job, JobResult
from streamseg.batch.records import build_cache_key, has_own_outputs, record_finish, record_start
from streamseg.errors import StreamsegError, describe_failure

if TYPE_CHECKING:
    from streamseg.segmenter import Segmenter

_cached_segmenter: "tuple[BatchConfig, Segmenter] | None" = None


def process_job(job: Job, core_count: int) -> JobResult:
    """Return a failed result for a bad video. Raise an error that would fail every video."""
    os.environ["STREAMSEG_THREADS"] = str(core_count)
    try:
        segmenter = _load_segmenter(job.config)
    except Exception as error:
        # Converted to text, because not every exception can be pickled.
        raise StreamsegError(describe_failure(error)) from error
    try:
        return _segment_video(job, segmenter)
    except Exception as error:
        return JobResult(job.name, "failed", describe_failure(error))


def _load_segmenter(config: BatchConfig) -> "Segmenter":
    """Return the `Segmenter` for `config`, which is cached per process."""
    global _cached_segmenter
    if _cached_segmenter is None or _cached_segmenter[0] != config:
        from streamseg.segmenter import Segmenter

        if not (config.directory / STATE_DIRECTORY).is_dir():
            raise StreamsegError(
                f"{socket.gethostname()} cannot see {config.directory}; it must be shared storage"
            )
        segmenter = Segmenter(**config.segmenter_options)
        if segmenter.model.digest != config.model_sha256:
            raise StreamsegError(f"{socket.gethostname()} has other weights for {segmenter.model.spec.name}")
        segmenter.engine()
        _cached_segmenter = config, segmenter
    return _cached_segmenter[1]


def _segment_video(job: Job, segmenter: "Segmenter") -> JobResult:
    from streamseg.runner.run import run
    from streamseg.sources import open_source

    cache_key = build_cache_key(job)  # first, so that a video that changes meanwhile is redone
    # An input that cannot be opened leaves its earlier outputs as they are.
    with closing(open_source(job.source, **job.config.source_options)) as source:
        owns_outputs = has_own_outputs(job)
        record_start(job)
        _delete_earlier_outputs(job)
        options: dict[str, Any] = job.outputs | job.config.style_options
        if job.config.subtitles:
            options["output"] = options.pop("subtitles")
        options["report_index"] = job.config.directory / INDEX_HTML
        try:
            summary = run(source, segmenter=segmenter, force=True, **options)
        except StreamsegError as error:
            has_report = job.get_output_path("report").is_file()
            return JobResult(job.name, "failed", describe_failure(error), has_partial_report=has_report)
    if owns_outputs and job.config.masks:
        _delete_stale_masks(job, summary["frames_read"])
    metrics = {name: summary[name] for name in ("duration_seconds", "frames_analysed", "fps", "engine")}
    metrics |= {
        "findings": len(summary["findings"]),
        "top_confidence": max((finding["confidence"] for finding in summary["findings"]), default=None),
        "damaged_frames": summary["damage"]["frames"],
        "subtitles": job.config.subtitles,
    }
    record_finish(job, cache_key, metrics)
    return JobResult(job.name, "done", figures=metrics)


def _delete_stale_masks(job: Job, frame_count: int) -> None:
    """Delete the masks of a longer, earlier version of the same file."""
    from streamseg.video.sinks import list_frame_files

    for name in list_frame_files(job.get_output_path("masks")):
        if int(name.removesuffix(".png")) >= frame_count:
            (job.get_output_path("masks") / name).unlink()


def _delete_earlier_outputs(job: Job) -> None:
    """Delete or mark an earlier attempt's outputs that could be mistaken for this one's."""
    from streamseg.video.sinks import UNFINISHED_MARKER

    for kind in ("summary", "report"):
        job.get_output_path(kind).unlink(missing_ok=True)
    for path in map(job.get_output_path, ("output", "subtitles", "log")):
        path.with_suffix(f".partial{path.suffix}").unlink(missing_ok=True)
    if job.get_output_path("masks").is_dir():
        (job.get_output_path("masks") / UNFINISHED_MARKER).touch()
