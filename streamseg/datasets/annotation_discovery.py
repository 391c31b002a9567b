"""Finding the annotation files of a data set's sequences, and detecting their format."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from streamseg.datasets.annotations import frame_files
from streamseg.datasets.annotations.coco import read_coco
from streamseg.datasets.annotations.cvat import read_cvat
from streamseg.datasets.annotations.label_studio import read_label_studio
from streamseg.datasets.annotations.parsing import iterate_json_items, iterate_xml_events
from streamseg.datasets.annotations.public_sets import find_sun_file, read_real_colon_rate, read_sun
from streamseg.datasets.annotations.store import ShapeStore
from streamseg.datasets.frame_matching import match_frames
from streamseg.datasets.names import get_directory_role, is_stills_name, split_words
from streamseg.datasets.pairing import Files
from streamseg.datasets.sequence import Sequence
from streamseg.errors import StreamsegError, raise_combined_error
from streamseg.system.logging import logger

_DIRECTORY_NAMES = ("labels", "Labels", "annotations", "Annotations")
_REAL_COLON_FRAMES = re.compile(r"(.+)_frames")
_FORMATS = "COCO or Label Studio JSON, CVAT XML, YOLO's data.yaml, or a directory of YOLO or Pascal VOC files"


def attach_annotations(
    sequences: list[Sequence], root: Path, annotations: Path | None
) -> tuple[list[Sequence], list[Path]]:
    """Return the sequences with their annotations, and the frames that those leave unlabelled.

    Args:
        sequences: The sequences of `root`. They are returned unchanged if no annotations are found.
        root: The data set's directory.
        annotations: The user's annotation file or directory, or None to search `root`.
    """
    if annotations and not annotations.exists():
        raise StreamsegError(f"{annotations} does not exist")
    if annotations and annotations.is_file() and annotations.suffix.lower() not in (".yaml", ".yml"):
        if not (reader := _detect_reader(annotations)):
            raise StreamsegError(f"{annotations} has no supported format; give {_FORMATS}")
        labelled = match_frames(reader(annotations), sequences, root)
    elif labelled := {
        position: annotated
        for position, sequence in enumerate(sequences)
        if (annotated := _attach_frame_files(sequence, root, annotations))
    }:
        # Any other sequence is negative or an error, except loose files such as a figure.
        parents = {parent for position in labelled for parent in _get_directory(sequences[position]).parents}
        for position, sequence in enumerate(sequences):
            if sequence.is_negative or _get_directory(sequence) not in parents:
                labelled.setdefault(position, replace(sequence, masks=sequence.masks.select(())))
    elif annotations:
        raise StreamsegError(f"{annotations} labels no image of {root}; give {_FORMATS}")
    elif labelled := _attach_discovered_files(sequences, root):
        labelled = {position: item for position, item in enumerate(sequences) if item.is_negative} | labelled
    else:
        return sequences, []
    unread = [
        path
        for position, sequence in enumerate(sequences)
        for path in _list_unlabelled_paths(sequence, labelled.get(position))
    ]
    return [labelled[position] for position in sorted(labelled)], unread


def _detect_reader(path: Path) -> Callable[[Path], ShapeStore] | None:
    if path.suffix.lower() == ".xml":
        return read_cvat if next(iterate_xml_events(path))[1].tag == "annotations" else None
    if path.suffix.lower() == ".json":
        if isinstance(image := next(iterate_json_items(path, "images.item"), None), dict) and "id" in image:
            return read_coco
        if isinstance(task := next(iterate_json_items(path, "item"), None), dict) and "data" in task:
            return read_label_studio
    return None


def _attach_discovered_files(sequences: list[Sequence], root: Path) -> dict[int, Sequence]:
    labelled: dict[int, Sequence] = {}
    errors: list[str] = []
    for path, scope in _find_annotation_files(sequences, root):
        try:
            if not (reader := _detect_reader(path)):
                continue
        except StreamsegError as error:  # it may be unrelated to the data set
            errors.append(str(error))
            continue
        positions = [
            index for index, item in enumerate(sequences) if _get_directory(item).is_relative_to(scope)
        ]
        for index, sequence in match_frames(reader(path), [sequences[i] for i in positions], scope).items():
            if (other := labelled.setdefault(positions[index], sequence)) is not sequence:
                assert other.shapes
                raise StreamsegError(
                    f"{next(other.shapes.list_files())} and {path} both label {_get_directory(sequence)}; "
                    "choose one with --annotations (in a recipe, set annotations under [data.NAME])"
                )
    if not labelled and not all(sequence.is_negative for sequence in sequences):
        raise_combined_error(errors)
    for message in errors:
        logger.warning(f"not read: {message}")
    return labelled


def _find_annotation_files(sequences: list[Sequence], root: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each JSON and XML file at or above the frames, with the directory that it may label."""
    scopes = {
        directory
        for sequence in sequences
        for directory in (_get_directory(sequence), *_get_directory(sequence).parents)
        if directory.is_relative_to(root)
    }
    for scope in sorted(scopes):
        for directory in (scope, scope / "annotations"):
            for pattern in ("[!.]*.json", "[!.]*.xml"):
                yield from ((path, scope) for path in sorted(directory.glob(pattern, case_sensitive=False)))
    # COCO's own layout has val2017/ beside annotations/instances_val2017.json.
    if (path := root.parent / "annotations" / f"instances_{root.name}.json").is_file():
        yield path, root


def _attach_frame_files(sequence: Sequence, root: Path, annotations: Path | None) -> Sequence | None:
    if not isinstance(frames := sequence.frames, Files):
        return None
    sequence = replace(sequence, masks=sequence.masks.select(()))
    if not annotations and (sun_path := find_sun_file(frames.directory)):
        return replace(sequence, shapes=read_sun(sun_path, frames))
    if annotations and annotations.is_dir():
        directories = [annotations / sequence.name, annotations]
    else:
        directories = list(_list_candidate_directories(frames.directory, root))
    for directory in filter(Path.is_dir, directories):
        if not (format_name := _detect_frame_format(directory, frames)):
            continue
        class_names = {}
        if format_name == frame_files.YOLO:
            class_names = _find_yolo_classes(directory, root, annotations)
        sequence = replace(
            sequence, shapes=frame_files.FrameFiles(format_name, directory, frames, class_names)
        )
        if match := _REAL_COLON_FRAMES.fullmatch(frames.directory.name):
            rate = read_real_colon_rate(match[1], [frames.directory.parent, root])
            return replace(sequence, name=match[1], rate=rate)
        if format_name == frame_files.LDPOLYPVIDEO:
            return sequence
        return replace(sequence, stills=is_stills_name(sequence.name) or None)
    return None


def _list_candidate_directories(frames: Path, root: Path) -> Iterator[Path]:
    if match := _REAL_COLON_FRAMES.fullmatch(frames.name):
        yield from (frames.with_name(f"{match[1]}_{name}") for name in ("annotations", "annotation"))
    for ancestor in (frames, *frames.parents):
        if get_directory_role(ancestor.name) == "frames" or split_words(ancestor.name) == ("jpegimages",):
            yield from (ancestor.with_name(name) / frames.relative_to(ancestor) for name in _DIRECTORY_NAMES)
        if ancestor == root.parent:
            break
    yield from (frames / name for name in _DIRECTORY_NAMES)
    yield frames


def _detect_frame_format(directory: Path, frames: Files) -> str | None:
    """Return the format of the files in `directory` that are named for `frames`, if there are any."""
    keys = set(map(frame_files.get_pairing_key, frames.names))

    def list_paths(suffix: str) -> Iterator[Path]:
        names = frame_files.list_annotation_names(directory, suffix)
        return (directory / name for name in names if frame_files.get_pairing_key(name) in keys)

    if any(list_paths(".xml")):
        return frame_files.VOC
    return frame_files.detect_text_format(list_paths(".txt")) if any(list_paths(".txt")) else None


def _find_yolo_classes(labels: Path, root: Path, annotations: Path | None) -> dict[str, str]:
    if annotations and annotations.is_file():
        return frame_files.read_yolo_classes(annotations)
    # The root's parent holds the names when the root is a split such as valid/.
    directories = [labels, *(parent for parent in labels.parents if parent.is_relative_to(root)), root.parent]
    paths = (directory / name for directory in directories for name in frame_files.YOLO_CLASS_FILES)
    return next(map(frame_files.read_yolo_classes, filter(Path.is_file, paths)), {})


def _get_directory(sequence: Sequence) -> Path:
    return sequence.frames.directory if isinstance(sequence.frames, Files) else sequence.frames.parent


def _list_unlabelled_paths(sequence: Sequence, labelled: Sequence | None) -> list[Path]:
    frames = sequence.frames
    if labelled is None:
        return [frames.directory if isinstance(frames, Files) else frames]
    if isinstance(frames, Files) and isinstance(labelled.frames, Files) and labelled.frames != frames:
        names = set(labelled.frames.names)
        return list(frames.select(name for name in frames.names if name not in names))
    return []
