"""Evaluation of a model or of saved predictions on a data set."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from streamseg.datasets.fingerprints import Seen
from streamseg.datasets.labels import Classes, LabelSelection, LabelValue
from streamseg.datasets.layouts import open_dataset
from streamseg.datasets.names import Key, read_name_list, split_words
from streamseg.datasets.pairing import Files
from streamseg.datasets.sequence import Dataset
from streamseg.errors import UsageError
from streamseg.evaluation.comparison import FORMAT_VERSION
from streamseg.evaluation.intervals import CONFIDENCE, RESAMPLES
from streamseg.evaluation.predictions import SavedPredictions
from streamseg.evaluation.protocols import RAW_THRESHOLD, ScoringProtocol, get_protocol
from streamseg.evaluation.samples import ModelPredictions, PredictionSource, Sample
from streamseg.evaluation.scoring import COUNT_COLUMNS, METRIC_COLUMNS, Row, ScoredVideo, score_sequence
from streamseg.evaluation.summary import ResultSummarizer
from streamseg.evaluation.worst_frames import WorstFrames
from streamseg.models.file import ModelFile
from streamseg.options import SegmenterOptions, accept_options
from streamseg.reports.spreadsheets import write_csv
from streamseg.segmenter import Segmenter
from streamseg.sources import parse_rate
from streamseg.system.files import PathLike, check_outputs, write_json
from streamseg.system.progress import show_progress

# The command line passes every option, so only a value that differs from these was requested.
_DEFAULT_OPTIONS = vars(SegmenterOptions())


@accept_options(SegmenterOptions)
def evaluate(
    dataset: PathLike,
    *,
    annotations: PathLike | None = None,
    predictions: PathLike | None = None,
    protocol: str = "standard",
    videos: str | Iterable[str | int] = (),
    classes: Classes | None = None,
    ignore_label: LabelValue | None = None,
    prediction_classes: Classes | None = None,
    stills: bool | None = None,
    fps: float | None = None,
    json: PathLike | None = None,
    csv: PathLike | None = None,
    report: PathLike | None = None,
    force: bool = False,
    progress: bool = False,
    segmenter: Segmenter | None = None,
    **segmenter_options: Any,
) -> dict[str, Any]:
    """Score a model, or saved masks, on a labelled data set.

    Args:
        dataset: The data set's directory, whose layout is detected, or a video file with `annotations`.
        annotations: A COCO, CVAT or Label Studio file, or a directory of YOLO or Pascal VOC files, in place
            of the ground truth that `dataset` holds.
        predictions: A directory of saved masks to score in place of a model.
        protocol: "standard", "paper" or "pranet".
        videos: The names of the videos to score, as an iterable or joined by commas. Empty selects all.
        classes: The foreground mask values or class names, or "all". A single class does not need it.
        ignore_label: The mask value or class name of pixels that are excluded from every metric.
        prediction_classes: The foreground values of `predictions`, if they differ from `classes`.
        stills: Whether the frames are unrelated images. None infers it from the layout.
        fps: Overrides the frame rate of the videos.
        json: The path to write the result to.
        csv: The path to write the per-frame metrics to.
        report: The path to write an HTML report to.
        force: Whether to overwrite existing output files.
        progress: Whether to show a progress bar.
        segmenter: An existing `Segmenter`, in place of `segmenter_options`.
        **segmenter_options: Keyword arguments of `Segmenter`.

    Returns:
        The result that `json` receives. Its top-level metrics, such as `dice`, cover only frames that
        the model has not seen; `videos` has the metrics of each video. With box-only ground truth, `dice`
        and the other pixel metrics are None.

    Raises:
        UsageError: An option is invalid or conflicts with another.
        StreamsegError: The data set, model or predictions are invalid, or an output exists without `force`.
    """
    json, csv, report = (None if path is None else Path(path) for path in (json, csv, report))
    scoring_protocol, rate = get_protocol(protocol), parse_rate(fps)
    _check_options(segmenter_options, scoring_protocol, segmenter, saved=predictions is not None)
    selection = videos.split(",") if isinstance(videos, str) else map(str, videos)
    if prediction_classes is not None and predictions is None:
        raise UsageError("prediction_classes applies only to saved predictions")
    label_selection = LabelSelection.parse(classes, ignore_label)
    opened = open_dataset(
        Path(dataset),
        annotations=None if annotations is None else Path(annotations),
        videos=selection,
        stills=stills,
        label_selection=label_selection,
    )
    if opened.box_only_entry and scoring_protocol.raw:
        raise UsageError(
            f"the {protocol} protocol needs masks, but {opened.box_only_entry} has only a box; "
            "use the standard protocol"
        )
    inputs: list[Iterable[Path]] = [opened.files()]
    prediction_source: PredictionSource
    if predictions is None:
        segmenter = scoring_protocol.configure_segmenter(segmenter or Segmenter(**segmenter_options))
        prediction_source = ModelPredictions(segmenter)
        inputs += [[segmenter.model.path]] if isinstance(segmenter.model, ModelFile) else []
    else:
        prediction_source = SavedPredictions(
            Path(predictions),
            opened,
            segmenter_options.get("threshold"),
            label_selection,
            LabelSelection.parse(prediction_classes),
        )
        inputs += prediction_source.files.values()
    check_outputs([json, csv, report], force=force, inputs=chain.from_iterable(inputs))

    sessile_keys = _read_sessile_names(opened)
    description, worst_frames = prediction_source.describe(), WorstFrames(stills=opened.stills)
    scored = _score_dataset(
        opened, prediction_source, scoring_protocol, rate, worst_frames if report else None, progress
    )
    sessile_names = {
        name for video in scored for name in video.frame_names if split_words(name) in sessile_keys
    }
    summarizer = ResultSummarizer(opened.stills, scoring_protocol.by_video, sessile_names)
    scores = {
        "kind": "evaluation",
        "format_version": FORMAT_VERSION,
        "streamseg": version("streamseg"),
        "dataset": str(opened.root),
        "unread": list(map(str, opened.unread)),
        "stills": opened.stills,
        "annotation_formats": opened.annotation_formats,
        "box_only": bool(opened.box_only_entry),
        **label_selection.to_json(),
        **_describe_method(opened, scored, scoring_protocol, rate),
        **description,
        **summarizer.summarize_dataset(scored, has_fingerprints=prediction_source.has_fingerprints),
    }
    if json:
        write_json(json, scores)
    if csv:
        write_csv(
            csv,
            ["protocol", "video", "frame", "name", "seen", *COUNT_COLUMNS, *METRIC_COLUMNS],
            _iterate_csv_rows(scores, scored),
        )
    if report:
        from streamseg.reports.evaluation import write_evaluation_report

        write_evaluation_report(report, scores, scoring_protocol.summary, worst_frames)
    return scores


def _check_options(
    options: dict[str, Any], scoring_protocol: ScoringProtocol, segmenter: Segmenter | None, *, saved: bool
) -> None:
    """Reject options that would be silently ignored."""
    requested = {
        name for name, value in options.items() if value is not None and value != _DEFAULT_OPTIONS.get(name)
    }
    threshold = options.get("threshold")
    if segmenter and (saved or requested):
        raise UsageError("give a segmenter, or its settings, or predictions, but only one of them")
    if saved and (unused := sorted(requested - {"threshold"})):
        raise UsageError(
            f"saved predictions are scored as they are, so these do not apply: {', '.join(unused)}"
        )
    if saved and threshold is not None and not 0 < threshold < 1:
        raise UsageError(f"threshold must be between 0 and 1, not {threshold}")
    raw = {"threshold": RAW_THRESHOLD, "crop": "none", "sensitivity": 0.5, "min_confidence": 0}
    if scoring_protocol.raw and (
        fixed := [name for name in raw if name in requested and options[name] != raw[name]]
    ):
        raise UsageError(
            f"the {scoring_protocol.name} protocol fixes {' and '.join(fixed)}; use the standard protocol"
        )


def _score_dataset(
    dataset: Dataset,
    prediction_source: PredictionSource,
    scoring_protocol: ScoringProtocol,
    rate: Fraction | None,
    worst_frames: WorstFrames | None,
    progress: bool,
) -> list[ScoredVideo]:
    counts = [
        len(item.frames if isinstance(item.frames, Files) else item.masks) for item in dataset.sequences
    ]
    with show_progress("Scoring", sum(counts) if all(counts) else None, enabled=progress) as advance:

        def on_frame(video: str, sample: Sample, row: Row) -> None:
            advance()
            if worst_frames is not None:
                worst_frames.add_frame(video, sample, row)

        return [
            score_sequence(item, prediction_source, scoring_protocol, rate, partial(on_frame, item.name))
            for item in dataset.sequences
        ]


def _describe_method(
    dataset: Dataset, scored: list[ScoredVideo], scoring_protocol: ScoringProtocol, rate: Fraction | None
) -> dict[str, Any]:
    rates = {float(video.rate) for video in scored}
    has_no_timestamps = any(isinstance(item.frames, Files) and not item.rate for item in dataset.sequences)
    return {
        "protocol": scoring_protocol.name,
        "averaged_over": "pictures"
        if dataset.stills
        else "videos"
        if scoring_protocol.by_video
        else "frames",
        "bootstrap": {
            "over": "pictures" if dataset.stills else "videos",
            "resamples": RESAMPLES,
            "confidence": CONFIDENCE,
        },
        "fps": rates.pop() if len(rates) == 1 and not dataset.stills else None,
        "fps_from": None
        if dataset.stills
        else "given"
        if rate
        else "assumed"
        if has_no_timestamps
        else "files",
    }


def _read_sessile_names(dataset: Dataset) -> set[Key]:
    """Read the names of Kvasir's sessile polyps from sessile.txt in the data set or its parent."""
    directories = [
        *(sequence.directory for sequence in dataset.sequences),
        dataset.root,
        dataset.root.absolute().parent,
    ]
    lists = [path for directory in directories if (path := directory / "sessile.txt").is_file()]
    return {key for path in set(lists) for key in read_name_list(path)}


def _iterate_csv_rows(scores: dict[str, Any], scored: list[ScoredVideo]) -> Iterator[list[object]]:
    for video in scored:
        for index, (name, row) in enumerate(zip(video.frame_names, video.table, strict=True)):
            seen = "unknown" if scores["overlap"] is None else Seen(row["seen"]).name.lower()
            values = (
                math.nan if scores["box_only"] and column == "shared_pixels" else row[column].item()
                for column in (*COUNT_COLUMNS, *METRIC_COLUMNS)
            )
            yield [
                scores["protocol"],
                video.name,
                index,
                name,
                seen,
                *(None if math.isnan(value) else value for value in values),
            ]
