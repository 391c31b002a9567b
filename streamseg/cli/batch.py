import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from streamseg.cli.options import add_options
from streamseg.errors import StreamsegError
from streamseg.options import (
    FrameOptions,
    OverlayOptions,
    SegmenterOptions,
)
from streamseg.system.signals import handle_stop_signals


@add_options(OverlayOptions, FrameOptions, SegmenterOptions)
def command(
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Videos, or directories to search.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The directory for all results.")],
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on Ray: HOST:PORT, auto, or local to start it.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", min=1, help="Videos at once on a machine. Default: by its size.")
    ] = None,
    masks: Annotated[bool, Option("--masks", help="Also write one 0/255 PNG a frame.")] = False,
    subtitles: Annotated[
        bool, Option("--subtitles", help="Write overlays as .ass subtitle tracks, not videos.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Redo every video, and replace what is there.")] = False,
    *,
    options: dict[str, Any],
) -> None:
    """Process an archive of videos, here or on a Ray cluster. Run again, it resumes."""
    from streamseg.batch.archive import run_batch

    try:
        with handle_stop_signals(sys.exit):
            results = run_batch(
                inputs,
                output,
                ray=ray,
                workers=workers,
                masks=masks,
                subtitles=subtitles,
                force=force,
                progress=True,
                **options,
            )
    except SystemExit:  # Ray's own handler for SIGTERM raises it too
        raise StreamsegError("stopped early; the same command does the rest") from None
    status_counts, index_path = Counter(result.status for result in results), output / "index.html"
    counts_text = f"{status_counts['done']} done, {status_counts['unchanged']} unchanged since an earlier run"
    # On Ray the workers' logs are not shown, so a skipped GPU would go unnoticed.
    if engines := {result.figures["engine"] for result in results if result.status == "done"}:
        counts_text += f"; engine: {', '.join(sorted(engines))}"
    if status_counts["failed"]:
        raise StreamsegError(
            f"{status_counts['failed']} of {len(results)} videos failed ({counts_text}); see {index_path}"
        )
    print(f"Videos: {counts_text}. See {index_path}", file=sys.stderr)
