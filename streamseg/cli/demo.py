from pathlib import Path
from typing import Annotated

from typer import Option

from streamseg.cli.options import Force
from streamseg.cli.outcome import report_run


def command(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The video to write.")] = Path(
        "demo.mp4"
    ),
    force: Force = False,
) -> None:
    """Run the real model on a rendered colonoscopy. Needs no data."""
    from streamseg.runner.run import run
    from streamseg.video.synthetic_source import SyntheticSource

    report_run(run(SyntheticSource(150), output, force=force, progress=True, stop_on_signals=True), [output])
