"""Matching of an annotation file's entries to the frames that a data set holds.

A path in an annotation file is only compared with the listed files and is never opened, so it cannot
reach outside the data set.
"""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath

from streamseg.datasets.annotations.shapes import FrameKey, locate_errors
from streamseg.datasets.annotations.store import FrameRecord, ShapeStore, StoredShapes
from streamseg.datasets.names import get_stem, is_stills_name, parse_frame_number, remove_year, split_words
from streamseg.datasets.pairing import Files
from streamseg.datasets.sequence import Sequence
from streamseg.errors import StreamsegError, format_names
from streamseg.video.images import is_image


def match_frames(store: ShapeStore, sequences: list[Sequence], root: Path) -> dict[int, Sequence]:
    """Return the sequences that `store` labels, with only its images, by their index in `sequences`."""
    matcher = _FrameMatcher(store.path, sequences, root)
    frame_ids: defaultdict[int, dict[FrameKey, int]] = defaultdict(dict)
    for frame_id, record in store.iterate_records():
        with locate_errors(store.path, record.entry):
            position, key = matcher.find_frame(record)
            if (other_id := frame_ids[position].setdefault(key, frame_id)) != frame_id:
                raise ValueError(f"{store.read_frame(other_id).entry} labels the same frame")
    if not frame_ids:
        raise StreamsegError(f"{store.path} labels no frames")
    labelled = {}
    for position, ids in frame_ids.items():
        sequence = sequences[position]
        frames, stills = sequence.frames, sequence.stills
        if isinstance(frames, Files):
            frames = frames.select(name for name in frames.names if name in ids)
            ids = {name: ids[name] for name in frames.names}  # keeps one copy of each name in memory
            if matcher.has_matched_indices or (store.has_tracks and not stills):
                stills = False
            elif not sequence.masks:
                stills = is_stills_name(remove_year(sequence.name)) or None
        labelled[position] = replace(
            sequence,
            frames=frames,
            masks=sequence.masks.select(()),
            stills=stills,
            shapes=StoredShapes(store, ids),
        )
    return labelled


class _FrameMatcher:
    def __init__(self, path: Path, sequences: list[Sequence], root: Path) -> None:
        self._path, self._sequences, self._root = _make_absolute(path), sequences, root
        self._root_parts = _make_absolute(root).parts
        self.has_matched_indices = False
        self._directories: dict[int, tuple[str, ...]] = {}
        self._names: dict[int, set[str]] = {}
        self._suffixes: set[str] = set()
        for position, sequence in enumerate(sequences):
            if isinstance(frames := sequence.frames, Files):
                self._directories[position] = _make_absolute(frames.directory).parts
                self._names[position] = set(frames.names)
                self._suffixes.update(name[len(get_stem(name)) :] for name in frames.names)
        self._positions_by_directory: dict[tuple[str, ...], list[int]] = {}

    def find_frame(self, record: FrameRecord) -> tuple[int, FrameKey]:
        """Return the index of the record's sequence, and its frame there."""
        for file_name in record.file_names if self._directories else ():
            if match := self._find_image(file_name):
                return match
        if record.file_names and self._directories:
            raise ValueError(f"{self._root} has no image {record.file_names[-1]}")
        candidates = list(range(len(self._sequences)))
        if len(candidates) > 1:
            key = split_words(self._path.stem)
            named = [
                position for position in candidates if split_words(self._sequences[position].name) == key
            ]
            if len(candidates := named) != 1:
                raise ValueError(f"{self._root} holds several videos; give the one that this file labels")
        frames, index = self._sequences[candidates[0]].frames, record.frame_index
        if index is None:
            index = parse_frame_number(f"{self._get_image_stem(record.file_names[-1])}.png")
        if index is None or index < 0:
            raise ValueError(f"its name has no frame number, which {frames} needs")
        self.has_matched_indices = True
        if isinstance(frames, Path):
            return candidates[0], index
        if index >= len(frames):
            raise ValueError(f"{frames.directory} has only {len(frames)} frames")
        return candidates[0], frames.names[index]

    @staticmethod
    def _get_image_stem(name: str) -> str:
        return get_stem(name) if is_image(Path(name)) else name

    def _find_image(self, file_name: str) -> tuple[int, str] | None:
        path = PurePosixPath(file_name.replace("\\", "/"))
        directory = path.parts[:-1]
        if directory not in self._positions_by_directory:
            self._positions_by_directory[directory] = self._find_directories(path.parent)
        positions = self._positions_by_directory[directory]
        matches = [(position, path.name) for position in positions if path.name in self._names[position]]
        if not matches:  # CVAT omits the suffix of a video's frames, and some exports re-encode images
            names = [self._get_image_stem(path.name) + suffix for suffix in self._suffixes]
            matches = [
                (position, name) for position in positions for name in names if name in self._names[position]
            ]
        if len(matches) > 1:
            matches = [match for match in matches if self._is_preferred(match[0], directory)] or matches
        if len(matches) > 1:
            paths = (Path(*self._directories[position], name) for position, name in matches)
            raise ValueError(f"it matches several images: {format_names(paths)}; give only their directory")
        return matches[0] if matches else None

    def _find_directories(self, directory: PurePosixPath) -> list[int]:
        """Return the sequences whose directory has the same trailing components as `directory`."""
        if ".." in directory.parts or directory.is_absolute() or PureWindowsPath(directory).drive:
            bases = (self._path.parent, Path(*self._root_parts))
            resolved = {_make_absolute(base / directory).parts for base in bases}
            if positions := [position for position, parts in self._directories.items() if parts in resolved]:
                return positions
            raise ValueError(f"{directory} is outside the data set {self._root}")
        return [
            position
            for position, parts in self._directories.items()
            if _ends_with(parts, directory.parts)
            or _ends_with(directory.parts, parts[len(self._root_parts) :])
        ]

    def _is_preferred(self, position: int, directory: tuple[str, ...]) -> bool:
        """Whether the path is exact, or the file is named for the directory, as instances_val.json is."""
        parts, words = self._directories[position], split_words(self._sequences[position].name)
        is_exact = parts in ((*self._root_parts, *directory), (*self._path.parent.parts, *directory))
        return is_exact or _ends_with(split_words(self._path.stem), words)


def _ends_with(parts: tuple[object, ...], ending: tuple[object, ...]) -> bool:
    return len(ending) <= len(parts) and parts[len(parts) - len(ending) :] == ending


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - removes ".." without following links
