"""Writes the frames of a reviewed source as a data set for `train` and `eval`."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from streamseg.datasets.manifest import MANIFEST_NAME
from streamseg.errors import StreamsegError, format_names
from streamseg.extraction.review_file import Review, read_review
from streamseg.extraction.sampling import FrameSampler, ReviewedFrames
from streamseg.models.catalog import list_shipped_models
from streamseg.options import SegmenterOptions, accept_options, select_options
from streamseg.reports.review import compute_file_fingerprint
from streamseg.reports.spreadsheets import write_csv
from streamseg.segmenter import Segmenter
from streamseg.sources import open_source
from streamseg.system.files import PathLike, check_outputs, write_json
from streamseg.system.logging import logger
from streamseg.system.progress import show_progress
from streamseg.types import Frame, Pixels
from streamseg.video.provenance import compute_source_id
from streamseg.video.sinks import save_image
from streamseg.video.source import Source

MANIFEST_FORMAT_VERSION = 1
FLAGGED_DIRECTORY = "to-annotate"
_CSV_HEADER = ("finding", "first_seconds", "last_seconds", "decision", "merged_into", "frames", "note")


@accept_options()
def extract(
    source: PathLike,
    review: PathLike,
    output: PathLike,
    *,
    model: PathLike | None = None,
    engine: str = "auto",
    progress: bool = False,
) -> dict[str, Any]:
    """Turn a recording and its review into a data set.

    Args:
        source: The video, directory or image that was reviewed.
        review: The file from the report's Save review.
        output: A new or empty directory.
        model: The reviewed run's model file. A shipped model is found by its name.
        engine: auto, tensorrt, cuda, cpu or reference.
        progress: Show a progress bar on stderr.

    Returns:
        The data set's manifest, as its `dataset.json` holds it.

    Raises:
        StreamsegError: The review is damaged, is of another source or model, or labels no frame; or
            `output` is not empty. Nothing is written.
    """
    review_path, output_directory = Path(review), Path(output)
    decisions = read_review(review_path)
    if not decisions.missed and not any(finding.decision for finding in decisions.findings):
        raise StreamsegError(f"{review_path} has no accepted or rejected finding, and no missed polyp")
    # There is no `force`: the directory may hold annotations that were made by hand.
    if output_directory.is_dir() and any(output_directory.iterdir()):
        raise StreamsegError(f"{output_directory} is not empty; give a new directory")
    check_outputs([], directories=[output_directory], force=False)
    with closing(_open_reviewed_source(Path(source), decisions, review_path)) as opened_source:
        segmenter = _create_segmenter(decisions, review_path, model, engine)
        parent = output_directory.resolve().parent
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".streamseg-", dir=parent) as temporary_directory:
            directory = Path(temporary_directory)
            manifest = _write_dataset(directory, opened_source, decisions, segmenter, progress=progress)
            output_directory.mkdir(exist_ok=True)
            for path in list(directory.iterdir()):
                shutil.move(path, output_directory)
    return manifest


def _open_reviewed_source(path: Path, review: Review, review_path: Path) -> Source:
    if review.source_fingerprint is None:
        raise StreamsegError(
            f"{review_path} is the review of a camera, stream or pipe; run and review a recording of it"
        )
    source = open_source(path, stills=review.stills)
    if compute_file_fingerprint(source.files) != review.source_fingerprint:
        source.close()
        raise StreamsegError(
            f"{review_path} is the review of another video ({review.source_name}), not of {path}"
        )
    if float(source.rate) == review.fps:
        return source
    source.close()
    return open_source(path, stills=review.stills, fps=review.fps)


def _create_segmenter(review: Review, review_path: Path, model: PathLike | None, engine: str) -> Segmenter:
    if model is None and review.model_name not in list_shipped_models():
        raise StreamsegError(f"{review_path} was made with {review.model_name}; give its file with --model")
    # `Settings.to_json` omits these when they are off.
    settings = dict.fromkeys(("watershed", "one_lesion", "body_filter"), False) | review.settings
    options = select_options(SegmenterOptions, settings)
    options.pop("input_size", None)  # a model file has its own
    if options.get("crf") == "none":
        options["crf"] = False
    segmenter = Segmenter(**options | {"model": model or review.model_name, "engine": engine})
    if segmenter.model.digest != review.model_sha256:
        raise StreamsegError(
            f"{review_path} was made with other weights ({review.model_name}, SHA-256 "
            f"{review.model_sha256}) than those of {model or review.model_name}; give them with --model"
        )
    return segmenter


def _write_dataset(
    directory: Path, source: Source, review: Review, segmenter: Segmenter, *, progress: bool
) -> dict[str, Any]:
    def save_frame(subdirectory: str, frame: Frame, pixels: Pixels) -> str:
        # `train` keeps the frames of one NAME_frameN video in one split. A file name may be a patient's.
        stem = frame.name if review.stills else f"{review.source_fingerprint!s:.12}_frame{frame.index:06}"
        (directory / subdirectory).mkdir(exist_ok=True)
        save_image(directory / subdirectory / f"{stem}.png", pixels, compute_source_id(source, frame))
        return f"{subdirectory}/{stem}.png"

    def save_flagged_frame(frame: Frame) -> None:
        path = save_frame(FLAGGED_DIRECTORY, frame, frame.picture.to_rgb())
        flagged_records[path] = {"image": path, "pts_seconds": float(frame.pts)}

    records: list[dict[str, Any]] = []
    flagged_records: dict[str, dict[str, Any]] = {}
    sampler = FrameSampler(review)
    with (
        show_progress("Extracting", None, enabled=progress) as advance,
        closing(segmenter.stream(ReviewedFrames(source, review, save_flagged_frame))) as results,
    ):
        for result in results:
            advance()
            if not (result.detections and (findings := sampler.sample_frame(result.pts_seconds))):
                continue
            frame, is_accepted = result.frame, findings[0].decision == "accepted"
            save_frame("masks", frame, result.mask.view(np.uint8) * np.uint8(255 * is_accepted))
            records.append(
                {
                    "image": save_frame("images", frame, frame.picture.to_rgb()),
                    "pts_seconds": result.pts_seconds,
                    "label": "model-labelled" if is_accepted else "negative",
                    "findings": [finding.id for finding in findings],
                }
            )
    skipped_ids = [
        finding.id for finding in review.findings if finding.decision and not sampler.frame_counts[finding.id]
    ]
    skipped_message = (
        f"no frame was extracted for finding {format_names(skipped_ids)}: each is at or near a missed polyp "
        "or a finding with another decision or none, or has no detection now"
    )
    if not (records or flagged_records):
        raise StreamsegError(skipped_message)
    if skipped_ids:
        logger.warning(skipped_message)
    manifest = {
        "format_version": MANIFEST_FORMAT_VERSION,
        "sparse": True,
        "source_fingerprint": review.source_fingerprint,
        "model": review.model_name,
        "model_sha256": review.model_sha256,
        "frames": records,
        "to_annotate": list(flagged_records.values()),
        "skipped_findings": skipped_ids,
    }
    write_json(directory / MANIFEST_NAME, manifest)
    write_csv(directory / "review.csv", _CSV_HEADER, _create_csv_rows(review, sampler))
    return manifest


def _create_csv_rows(review: Review, sampler: FrameSampler) -> Iterator[tuple[object, ...]]:
    for finding in review.findings:
        times, frame_count = (finding.first_seconds, finding.last_seconds), sampler.frame_counts[finding.id]
        yield finding.id, *times, finding.decision, finding.merged_into, frame_count, finding.note
    for flag in review.missed:
        yield None, flag.seconds, flag.seconds, "missed", None, 1, flag.note
