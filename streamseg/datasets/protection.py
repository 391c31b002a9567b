"""Validation that no output overwrites an input's ground truth."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from streamseg.datasets.names import get_directory_role, get_frame_key, get_stem, is_mask_name, split_words
from streamseg.errors import StreamsegError
from streamseg.video.images import is_image
from streamseg.video.provenance import read_source_id

# Words that mark a directory of annotations, also in layouts that `eval` does not read.
_ANNOTATION_WORDS = {"annotation", "annotations", "label", "labels", "seg", "segmentation", "segmentations"}


def check_outside_annotations(output_paths: Iterable[Path], input_files: Sequence[Path]) -> None:
    """Raise StreamsegError if an output is, or is inside, the ground truth of one of `input_files`."""
    input_directories = {
        directory
        for parent in {path.parent for path in input_files}
        for directory in (Path(os.path.abspath(parent)), parent.resolve())  # noqa: PTH100 - keeps link names
    }
    annotation_directories = {
        annotation_directory
        for directory in input_directories
        for annotation_directory in _find_annotation_directories(directory)
    }
    for output_path in output_paths:
        locations = {Path(os.path.abspath(output_path)), output_path.resolve()}  # noqa: PTH100
        ancestors = [
            path for location in locations for path in (location, *location.parents) if path.is_dir()
        ]
        # A pipe does not say which data set it comes from, so any annotation directory may be its own.
        candidates = () if input_files else (output_path, output_path.parent)
        named_directories = [path for path in candidates if path.is_dir() and _has_annotation_name(path)]
        for directory in (*annotation_directories, *named_directories):
            if any(map(directory.samefile, ancestors)) and (example := _find_foreign_image(directory)):
                raise StreamsegError(
                    f"cannot write {output_path}: {directory} holds the input's annotations, such as "
                    f"{example.name}, which are never replaced; choose another output path"
                )
        if output_path.resolve().parent in input_directories and _is_mask_of(output_path, input_files):
            raise StreamsegError(f"{output_path} is the input's annotation, which is never replaced")


def _find_annotation_directories(input_directory: Path) -> Iterator[Path]:
    """Search beside the input files, and beside an enclosing images/ or Frame/case1/ directory."""
    enclosing = (input_directory, input_directory.parent)
    parents = [input_directory, input_directory.parent]
    parents += [directory.parent for directory in enclosing if get_directory_role(directory.name) == "frames"]
    for parent in parents:
        with suppress(OSError), os.scandir(parent) as entries:
            directories = [Path(entry) for entry in entries if entry.is_dir()]
            yield from (
                directory
                for directory in directories
                if not input_directory.is_relative_to(directory) and _has_annotation_name(directory)
            )


def _has_annotation_name(directory: Path) -> bool:
    return get_directory_role(directory.name) == "masks" or not _ANNOTATION_WORDS.isdisjoint(
        split_words(directory.name)
    )


def _find_foreign_image(directory: Path) -> Path | None:
    """Return an image that streamseg did not write. Its own masks may be replaced."""
    return next((path for path in directory.rglob("*") if is_image(path) and not read_source_id(path)), None)


def _is_mask_of(path: Path, input_files: Sequence[Path]) -> bool:
    """Whether `path` is a mask beside its frame, such as 1-7_mask.png."""
    if not (path.is_file() and is_image(path) and is_mask_name(path.name)) or read_source_id(path):
        return False
    is_prediction = split_words(get_stem(path.name))[-1] in ("pred", "prediction")
    return not is_prediction and any(
        get_frame_key(file.name) == get_frame_key(path.name) for file in input_files
    )
