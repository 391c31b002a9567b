"""Processes an archive of videos into a directory of results."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from streamseg.batch.history import IndexEntry, read_history
from streamseg.batch.index import write_index
from streamseg.batch.inputs import InputFiles, scan_inputs
from streamseg.batch.jobs import INDEX_FILES, STATE_DIRECTORY, BatchConfig, Job, JobResult
from streamseg.batch.local import run_locally
from streamseg.batch.records import load_previous_result
from streamseg.errors import StreamsegError, UsageError, create_choice_error, describe_failure, format_names
from streamseg.inference.engine import ENGINES
from streamseg.options import (
    FrameOptions,
    OverlayOptions,
    SegmenterOptions,
    accept_options,
    select_options,
)
from streamseg.overlay.drawing import Style
from streamseg.overlay.subtitles import check_subtitle_options
from streamseg.segmenter import Segmenter
from streamseg.sources import parse_rate
from streamseg.system.files import PathLike, check_outputs
from streamseg.system.logging import logger
from streamseg.system.progress import show_progress

INDEX_INTERVAL_SECONDS = 60  # a batch can take days, so the index is updated while it runs


@accept_options(OverlayOptions, FrameOptions, SegmenterOptions)
def run_batch(
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    ray: str | None = None,
    workers: int | None = None,
    masks: bool = False,
    subtitles: bool = False,
    force: bool = False,
    progress: bool = False,
    **options: Any,
) -> list[JobResult]:
    """Segment the videos in `inputs` that have no current results in `output`.

    Workers are spawned processes, so a script must call this under `if __name__ == "__main__"`.

    Args:
        inputs: Videos, or directories to search.
        output: The directory for all results and the index.
        ray: A Ray cluster's HOST:PORT, "auto", or "local" to start one.
        workers: The number of concurrent videos per machine. Default: by its cores and GPUs.
        masks: Also write one 0/255 PNG per frame.
        subtitles: Write each overlay as an `.ass` subtitle track in place of a video.
        force: Process every video again, and replace existing files.
        progress: Show a progress bar, and log skipped files and failures.
        **options: The overlay's style, and the options of the sources and the `Segmenter`.

    Returns:
        One result per video, with `name`, `status` ("done", "unchanged" or "failed"), `cause` (the error
        message) and `figures` (the video's metrics in the index).

    Raises:
        UsageError: A keyword is unknown, or a value is invalid.
        StreamsegError: No video is found, `output` is in use, or an error would fail every video.
    """
    if workers is not None and workers < 1:
        raise UsageError(f"workers must be at least 1, not {workers}")
    if ray is not None:
        from streamseg.batch.cluster import check_address, run_on_ray

        check_address(ray)
    config = _create_config(Path(output).absolute(), masks, subtitles, options)
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))
    earlier_sources = {name: entry.source for name, entry in read_history(config.directory).items()}
    files = scan_inputs(paths, config.directory, earlier_sources)
    jobs = [Job(name, source, config) for name, source in files.videos.items()]

    with _lock_directory(config.directory, force=force):
        results = {job.name: _get_initial_result(job, force=force) for job in jobs}
        # Read again under the lock: another batch may have finished during the scan.
        update_index = partial(_update_index, config, read_history(config.directory), files, results)
        if progress and files.skipped:
            listing = format_names((f"{name} ({reason})" for name, (_, reason) in files.skipped.items()), 10)
            logger.warning(f"Skipped: {listing}")
        for result in results.values() if progress else ():
            _log_failure(result)
        # Largest first, so that the batch does not end with one busy worker.
        pending_jobs = [job for job in jobs if results[job.name].status == "waiting"]
        pending_jobs.sort(key=lambda job: -job.source.stat().st_size)
        try:
            if pending_jobs:
                new_results = (
                    run_on_ray(pending_jobs, workers, ray) if ray else run_locally(pending_jobs, workers)
                )
                with closing(new_results):
                    _collect_results(new_results, results, update_index, len(pending_jobs), progress=progress)
        finally:
            update_index()
    return list(results.values())


def _create_config(directory: Path, masks: bool, subtitles: bool, all_options: dict[str, Any]) -> BatchConfig:
    """Validate the options before any worker starts, since an invalid one would fail every video."""
    style = Style(**select_options(OverlayOptions, all_options))
    source = asdict(FrameOptions(**select_options(FrameOptions, all_options)))
    source["stills"] = bool(source["stills"])
    parse_rate(source["fps"])
    if subtitles:
        check_subtitle_options(style, is_retimed=source["fps"] is not None)
    options = select_options(SegmenterOptions, all_options)
    if not isinstance(model := options.get("model", ""), str | os.PathLike):
        raise UsageError(f"a batch needs a model's name or file, not a {type(model).__name__}")
    if options.get("engine", "auto") not in ENGINES:
        raise create_choice_error("engine", options["engine"], ENGINES)
    # No engine is loaded here, and this machine may lack the one that the workers have.
    segmenter = Segmenter(engine="cpu", **{name: options[name] for name in options if name != "engine"})
    style.check_crop(segmenter.settings.crop)
    if Path(model).is_file():
        options = options | {"model": Path(model).absolute()}
    return BatchConfig(
        directory=directory,
        masks=masks,
        subtitles=subtitles,
        segmenter_options=options,
        source_options=source,
        style_options=asdict(style),
        model_sha256=segmenter.model.digest,
        settings=asdict(segmenter.settings),
    )


@contextmanager
def _lock_directory(directory: Path, *, force: bool) -> Iterator[None]:
    state_directory = directory / STATE_DIRECTORY
    check_outputs([directory / name for name in INDEX_FILES], force=force or state_directory.is_dir())
    state_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(state_directory / ".lock").acquire(timeout=0)
    except Timeout:
        raise StreamsegError(f"another batch is writing to {directory}") from None
    with lock:
        yield


def _get_initial_result(job: Job, *, force: bool) -> JobResult:
    """Return the job's earlier result if it is current, or else a waiting or failed one."""
    try:
        job.source.stat()
        return (None if force else load_previous_result(job)) or JobResult(job.name, "waiting")
    except (OSError, StreamsegError) as error:
        return JobResult(job.name, "failed", describe_failure(error))


def _collect_results(
    new_results: Iterator[JobResult],
    results: dict[str, JobResult],
    update_index: Callable[[], None],
    job_count: int,
    *,
    progress: bool,
) -> None:
    last_index_time = time.monotonic()
    with show_progress("Videos", job_count, enabled=progress) as advance:
        for result in new_results:
            results[result.name] = result
            advance()
            if progress:
                _log_failure(result)
            if time.monotonic() - last_index_time > INDEX_INTERVAL_SECONDS:
                update_index()
                last_index_time = time.monotonic()


def _update_index(
    config: BatchConfig, history: dict[str, IndexEntry], files: InputFiles, results: dict[str, JobResult]
) -> None:
    """List this command's files together with those of earlier commands."""
    skipped = {
        name: IndexEntry(path, JobResult(name, "skipped", reason))
        for name, (path, reason) in files.skipped.items()
        if name not in history or history[name].result.status == "skipped"
    }
    current = {name: IndexEntry(files.videos[name], result) for name, result in results.items()}
    directories = {entry.source.parent for entry in (*history.values(), *current.values())}
    write_index(config, history | skipped | current, {config.directory, *directories})


def _log_failure(result: JobResult) -> None:
    if result.status == "failed":
        logger.warning(f"Failed: {result.name}: {result.cause}")
