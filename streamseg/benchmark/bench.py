"""Throughput and real-time latency, measured from an input file to an overlay file."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from streamseg.benchmark.clips import write_clip
from streamseg.benchmark.machine import describe_machine
from streamseg.benchmark.phases import Metrics, run_in_subprocess
from streamseg.benchmark.sweep import list_cases, parse_size
from streamseg.errors import UsageError
from streamseg.inference.engine import GPU_ENGINES
from streamseg.options import SegmenterOptions, accept_options
from streamseg.segmenter import Segmenter
from streamseg.sources import open_source
from streamseg.system.progress import show_progress

FORMAT_VERSION = 1
SYNTHETIC_SIZE = "1920x1080"


@accept_options(SegmenterOptions)
def bench(
    source: str | os.PathLike[str] | None = None,
    *,
    baseline: bool = False,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    frames: int = 300,
    rounds: int = 3,
    stills: bool | None = None,
    fps: float | None = None,
    progress: bool = False,
    **options: Any,
) -> Metrics:
    """Measure throughput, latency and memory from a source to an overlay file.

    Args:
        source: A video or a directory of frames. None renders a synthetic 1080p clip.
        baseline: Whether to also time a plain OpenCV and PyTorch loop.
        sweep: The values to combine for "model", "engine", "tta", "crf" or "size" (as "1920x1080").
        frames: The maximum number of frames to time.
        rounds: The number of runs. The one with the median throughput is reported.
        stills: Whether the frames are unrelated images. None infers it from the source.
        fps: Overrides the frame rate of the source.
        progress: Whether to show a progress bar.
        **options: Keyword arguments of `Segmenter`. `model` must be a name or a path.

    Returns:
        The `machine` description and, under `runs`, the metrics of each combination in `sweep`.
        The first run is repeated at the top level.

    Raises:
        UsageError: An option or a sweep value is invalid.
        StreamsegError: The source or model cannot be read, or a measurement process fails.
    """
    if min(frames, rounds) < 1:
        raise UsageError(f"frames and rounds must be at least 1, got frames={frames}, rounds={rounds}")
    if not isinstance(options.get("model", ""), str | os.PathLike):
        raise UsageError("bench runs in new processes, so it needs a model's name or file; see `import`")
    path = None if source is None else Path(source)
    cases = [(case, case.pop("size", None)) for case in list_cases(sweep or {})]
    for case, _ in cases:
        Segmenter(**options | case)  # a wrong option fails before anything is timed
    runs: list[Metrics] = []
    with (
        TemporaryDirectory() as directory,
        show_progress("Timing", len(cases), enabled=progress) as advance,
    ):
        for case, size in cases:
            clip = _prepare_clip(Path(directory), path, size, frames, as_video=baseline)
            settings = {
                "options": options | case,
                "clip": clip,
                "output": Path(directory, "out.mp4"),
                "rounds": rounds,
            }
            with closing(open_source(clip, fps=fps)) as opened:
                rate, first = opened.rate, next(opened.frames())
            metrics = run_in_subprocess("compile", **settings) | run_in_subprocess(
                "pipeline",
                seconds=float((frames - 0.5) / rate),
                source_options={"stills": stills, "fps": fps},
                **settings,
            )
            bounds = first.picture.bounds
            run: Metrics = {
                "width": bounds.width,
                "height": bounds.height,
                "source_fps": float(rate),
                "pipeline": metrics,
            }
            if baseline:
                device = "cuda" if metrics["engine"] in GPU_ENGINES else "cpu"
                baseline_metrics = run_in_subprocess(
                    "baseline", frames=metrics["frames"], device=device, **settings
                )
                run["baseline"] = baseline_metrics
                run["speedup"] = round(metrics["fps"] / baseline_metrics["fps"], 2)
            runs.append(run)
            advance()
    machine = describe_machine(with_gpu=any(run["pipeline"]["engine"] in GPU_ENGINES for run in runs))
    name = path.name if path else "synthetic"
    return {"format_version": FORMAT_VERSION, "source": name, "machine": machine, **runs[0], "runs": runs}


def _prepare_clip(
    directory: Path, source: Path | None, size: str | None, frames: int, *, as_video: bool
) -> Path:
    if source and not size:
        if not (as_video and source.is_dir()):
            return source
        # The plain loop reads only video.
        with closing(open_source(source)) as opened:
            size = "{0.width}x{0.height}".format(next(opened.frames()).picture.bounds)
    path = directory / f"{size}.mp4"
    return path if path.exists() else write_clip(path, source, *parse_size(size or SYNTHETIC_SIZE), frames)
