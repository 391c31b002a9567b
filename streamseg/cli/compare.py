from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamseg.cli.options import Force


def command(
    results: Annotated[
        list[Path],
        Argument(metavar="A.json B.json...", help="Two or more results of `eval --json` on the same frames."),
    ],
    json: Annotated[Path | None, Option(metavar="FILE", help="The differences and their intervals.")] = None,
    table: Annotated[
        Path | None, Option(metavar="FILE", help="A table with one row per result: .csv, .md or .tex.")
    ] = None,
    force: Force = False,
) -> None:
    """Show how each result differs from the first, video by video, with intervals."""
    from streamseg.cli.evaluation_tables import print_comparison
    from streamseg.evaluation.comparison import compare

    print_comparison(compare(*results, json=json, table=table, force=force))
