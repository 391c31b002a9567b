from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamseg.cli.options import EngineName
from streamseg.system.logging import logger


def command(
    source: Annotated[Path, Argument(help="The video, directory or image that was reviewed.")],
    review: Annotated[Path, Option(metavar="FILE.json", help="The file from the report's Save review.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIRECTORY", help="A new or empty directory.")],
    model: Annotated[
        str | None, Option("--model", metavar="FILE", help="The run's model, unless it is a shipped one.")
    ] = None,
    engine: EngineName = "auto",
) -> None:
    """Turn a recording and its review into a data set for train and eval."""
    from streamseg.extraction.extract import extract

    manifest = extract(source, review, output, model=model, engine=engine, progress=True)
    labels = [record["label"] for record in manifest["frames"]]
    logger.info(
        f"Wrote {output}: {labels.count('negative'):,} negative frames, "
        f"{labels.count('model-labelled'):,} model-labelled, and {len(manifest['to_annotate']):,} to annotate"
    )
