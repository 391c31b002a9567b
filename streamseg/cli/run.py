from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from streamseg.cli.options import add_options
from streamseg.cli.outcome import report_run
from streamseg.options import (
    OverlayOptions,
    RunOptions,
    SegmenterOptions,
    SourceOptions,
)


@add_options(RunOptions, OverlayOptions, SourceOptions, SegmenterOptions)
def command(
    source: Annotated[
        str,
        Argument(help="A video, image, directory, camera (0, camera:NAME), stream URL, or - for a pipe."),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The overlay: a video, .ass subtitle track, image or directory.",
        ),
    ] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Outline polyps in a video, a live stream or images."""
    from streamseg.runner.run import run

    summary = run(source, output, progress=True, stop_on_signals=True, **options)
    paths = [output, *(value for value in options.values() if isinstance(value, Path))]
    report_run(summary, paths, watched=options["show"] or options["serve"] is not None)
