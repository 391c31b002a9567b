"""A prediction source that reads saved masks and loads no model."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamseg.datasets.discovery import Listing
from streamseg.datasets.fingerprints import Seen
from streamseg.datasets.labels import Annotation, LabelSelection
from streamseg.datasets.masks import check_shape
from streamseg.datasets.names import (
    Key,
    get_directory_role,
    get_stem,
    get_video_name,
    split_words,
)
from streamseg.datasets.pairing import Files, pair_by_name, sort_by_decode_order
from streamseg.datasets.sequence import Dataset, Sequence
from streamseg.errors import StreamsegError, format_names
from streamseg.evaluation.prediction_reader import PredictionReader
from streamseg.evaluation.protocols import RAW_THRESHOLD
from streamseg.evaluation.samples import Sample, SampleStream
from streamseg.types import Frame, Pixels
from streamseg.video.images import RgbImage, read_image_size, read_rgb
from streamseg.video.sinks import UNFINISHED_MARKER

KIND = "prediction"


class SavedPredictions:
    has_fingerprints = False

    def __init__(
        self,
        directory: Path,
        dataset: Dataset,
        threshold: float | None,
        target_selection: LabelSelection,
        prediction_selection: LabelSelection,
    ) -> None:
        if not directory.is_dir():
            raise StreamsegError(
                f"{directory} {'is not a directory' if directory.exists() else 'does not exist'}"
            )
        self._directory, self._threshold = directory, threshold or RAW_THRESHOLD
        self._classes = prediction_selection.to_json()["classes"]
        files_by_video = _locate_predictions(directory, dataset)
        self.files = {
            sequence.name: _sort_in_frame_order(files_by_video[split_words(sequence.name)], sequence)
            for sequence in dataset.sequences
        }
        self._reader = PredictionReader(
            list(files_by_video.values()),
            directory,
            LabelSelection() if dataset.annotation_formats else target_selection,
            prediction_selection,
            has_threshold=threshold is not None,
        )

    def describe(self) -> dict[str, Any]:
        settings = {"threshold": self._threshold} | (
            {"prediction_classes": self._classes} if self._classes else {}
        )
        return {"model": None, "predictions": str(self._directory), "settings": settings}

    @contextmanager
    def open_samples(self, sequence: Sequence, rate: Fraction | None) -> Iterator[SampleStream]:
        files = self.files[sequence.name]
        if isinstance(frames := sequence.frames, Files):
            loaders = (
                partial(self._load_image_sample, sequence, frames, index) for index in range(len(files))
            )
            yield loaders, sequence.get_image_rate(rate)
            return
        with closing(sequence.open(rate)) as source:
            yield (
                (partial(self._load_video_sample, sequence, frame) for frame in source.frames()),
                source.rate,
            )
            sequence.check_fully_read(source)
            sequence.check_count(files, KIND, source.frames_read)

    def _load_image_sample(self, sequence: Sequence, frames: Files, index: int) -> Sample:
        """Load a sample. The frame is decoded lazily, only if the report shows it."""
        path = self.files[sequence.name][index]
        levels = self._reader.read_levels(path)
        (target_mask, ignored), target_boxes = Annotation(np.zeros(levels.shape, np.bool_)), None
        if sequence.shapes:
            width, height = read_image_size(frames[index])
            (target_mask, ignored), target_boxes = sequence.read_ground_truth(index, (width, height))
            check_shape(levels, path, (height, width), frames[index])
        elif sequence.masks:
            target_mask, ignored = sequence.read_annotation(index)
            check_shape(levels, path, target_mask.shape, sequence.masks[index])
        name, predicted_mask = get_stem(frames.names[index]), self._apply_threshold(levels)
        return Sample(
            name,
            target_mask,
            predicted_mask,
            levels,
            Seen.NO,
            lambda: RgbImage(read_rgb(frames[index])),
            ignored,
            target_boxes,
        )

    def _load_video_sample(self, sequence: Sequence, frame: Frame) -> Sample:
        files = self.files[sequence.name]
        (target_mask, ignored), target_boxes = sequence.read_frame_ground_truth(frame)
        sequence.check_index(files, KIND, frame.index)
        levels = self._reader.read_levels(files[frame.index])
        check_shape(levels, files[frame.index], target_mask.shape, sequence.describe_frame(frame.index))
        return Sample(
            frame.name,
            target_mask,
            self._apply_threshold(levels),
            levels,
            Seen.NO,
            lambda: frame.picture,
            ignored,
            target_boxes,
        )

    def _apply_threshold(self, levels: Pixels) -> Pixels:
        return levels > int(self._threshold * 255)


def _locate_predictions(directory: Path, dataset: Dataset) -> dict[Key, Files]:
    """Return the prediction files of each sequence, keyed by its name."""
    requested = {split_words(sequence.name): sequence.name for sequence in dataset.sequences}
    known = requested.keys() | set(map(split_words, dataset.unselected))
    directories = list(_walk_image_directories(directory, ()))
    files_by_video: dict[Key, Files] = {}
    unmatched = []
    if len(directories) == 1 and len(clips := directories[0][1].group_by_clip()) > 1 and len(known) > 1:
        directories = [((str(clip),), files) for clip, files in clips.items()]
    elif (
        len(directories) == 1
        and len(known) > 1
        and (videos := directories[0][1].group_by_video()).keys() & known
    ):
        directories = [((get_video_name(files.names[0]) or "",), files) for files in videos.values()]
    for parts, files in directories:
        suffixes = (split_words("/".join(parts[start:])) for start in range(len(parts)))
        key = next((suffix for suffix in suffixes if suffix in known), None)
        if key is None and len(directories) == len(requested) == 1 and (len(known) == 1 or not parts):
            (key,) = requested
        if key is None:
            unmatched.append("/".join(parts) or "its top level")
        elif files_by_video.setdefault(key, files) is not files:
            raise StreamsegError(
                f"{files_by_video[key].directory} and {files.directory} are named for the same video"
            )
    if missing := [name for key, name in requested.items() if key not in files_by_video]:
        raise StreamsegError(
            f"{directory} has no directory of predictions for {format_names(missing)}; "
            "it needs one for each video, named as the video's directory, unless --videos excludes it"
        )
    if unmatched:
        raise StreamsegError(
            f"{directory} has predictions for no video of {dataset.root} in {format_names(unmatched)}"
        )
    return files_by_video


def _walk_image_directories(
    directory: Path, parts: tuple[str, ...], depth: int = 5
) -> Iterator[tuple[tuple[str, ...], Files]]:
    """Yield each image directory with its path components, omitting those like masks/ and GT/."""
    listing = Listing.from_directory(directory)
    if listing.images:
        yield parts, listing.images
    for subdirectory in listing.directories if depth else ():
        child_parts = (
            parts if get_directory_role(subdirectory.name) == "masks" else (*parts, subdirectory.name)
        )
        yield from _walk_image_directories(subdirectory, child_parts, depth - 1)


def _sort_in_frame_order(files: Files, sequence: Sequence) -> Files:
    if (files.directory / UNFINISHED_MARKER).exists():
        raise StreamsegError(f"{files.directory} is from a run that did not finish")
    if isinstance(sequence.frames, Files):
        return pair_by_name(sequence.frames, files, KIND)
    return sort_by_decode_order(files, KIND)
