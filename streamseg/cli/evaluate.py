from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from streamseg.cli.options import Force, add_options
from streamseg.options import (
    FrameOptions,
    SegmenterOptions,
)


@add_options(FrameOptions, SegmenterOptions)
def command(
    dataset: Annotated[Path, Argument(help="A data set's directory, as downloaded, or a video file.")],
    annotations: Annotated[
        Path | None,
        Option(metavar="FILE|DIR", help="COCO, CVAT, Label Studio, YOLO or VOC. Default: found in DATASET."),
    ] = None,
    predictions: Annotated[
        Path | None, Option(metavar="DIR", help="Score these saved masks, with no model.")
    ] = None,
    protocol: Annotated[str, Option(metavar="NAME", help="standard, paper or pranet.")] = "standard",
    videos: Annotated[list[str] | None, Option(metavar="NAME,...", help="Score only these videos.")] = None,
    classes: Annotated[
        str | None, Option(metavar="all|VALUE,...", help="The mask values or classes that are foreground.")
    ] = None,
    ignore_label: Annotated[
        str | None, Option(metavar="VALUE", help="The mask value or class that counts in no metric.")
    ] = None,
    prediction_classes: Annotated[
        str | None,
        Option(metavar="all|VALUE,...", help="The foreground values of --predictions. Default: --classes."),
    ] = None,
    ablation: Annotated[bool, Option("--ablation", help="Score plain, CRF, TTA and both.")] = False,
    json: Annotated[Path | None, Option(metavar="FILE", help="Every score; `compare` reads it.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="A row of scores a frame.")] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Tables, charts and the worst frames.")
    ] = None,
    force: Force = False,
    *,
    options: dict[str, Any],
) -> None:
    """Score a model, or saved masks, on a labelled data set."""
    from streamseg.cli.evaluation_tables import print_ablation, print_scores
    from streamseg.evaluation.ablation import run_ablation
    from streamseg.evaluation.evaluate import evaluate

    score, print_result = (run_ablation, print_ablation) if ablation else (evaluate, print_scores)
    result = score(
        dataset,
        annotations=annotations,
        predictions=predictions,
        protocol=protocol,
        videos=",".join(videos) if videos else (),
        classes=classes,
        ignore_label=ignore_label,
        prediction_classes=prediction_classes,
        json=json,
        csv=csv,
        report=report,
        force=force,
        progress=True,
        **options,
    )
    print_result(result)
