"""Pairing of frames with masks. An unmatched file on either side is an error."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from streamseg.datasets.names import (
    Key,
    get_clip_name,
    get_frame_key,
    get_stem,
    get_video_name,
    parse_frame_number,
    split_words,
)
from streamseg.errors import StreamsegError, format_names
from streamseg.video.images import list_images


@dataclass(frozen=True)
class Files:
    """Images in one directory. Only names are kept: a Path takes several times the memory."""

    directory: Path
    names: tuple[str, ...] = ()

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        return cls(directory, tuple(path.name for path in list_images(directory)))

    def select(self, names: Iterable[str]) -> "Files":
        return Files(self.directory, tuple(names))

    def group_by_clip(self) -> "dict[int, Files]":
        """Group by clip number. Empty unless every file is named <clip>-<frame>."""
        clips: dict[int, list[str]] = {}
        for name in self.names:
            if (clip := get_clip_name(name)) is None:
                return {}
            clips.setdefault(clip, []).append(name)
        return {clip: self.select(names) for clip, names in clips.items()}

    def group_by_video(self) -> "dict[Key, Files]":
        """Group by the words of the video's name. Empty unless every file is named <video>_frame<n>."""
        groups: dict[Key, list[str]] = {}
        for name in self.names:
            if (video_name := get_video_name(name)) is None:
                return {}
            groups.setdefault(split_words(video_name), []).append(name)
        return {key: self.select(names) for key, names in groups.items()}

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Path:
        return self.directory / self.names[index]

    def __iter__(self) -> Iterator[Path]:
        return (self.directory / name for name in self.names)


def pair_by_name(frames: Files, others: Files, kind: str) -> Files:
    """Return `others` in the order of `frames`. `kind` names the file type in error messages."""
    stems = [get_stem(name) for name in frames.names]
    if len(set(stems)) == len(stems) and stems == [get_stem(name) for name in others.names]:
        return others
    frame_names, other_names = _index_by_frame_key(frames), _index_by_frame_key(others)
    errors = []
    if missing := [name for key, name in frame_names.items() if key not in other_names]:
        errors.append(f"{others.directory} has no {kind} for {format_names(missing)}")
    if extra := [name for key, name in other_names.items() if key not in frame_names]:
        errors.append(f"{frames.directory} has no frame for the {kind} {format_names(extra)}")
    if errors:
        raise StreamsegError("; ".join(errors))
    return others.select(other_names[key] for key in frame_names)


def sort_by_decode_order(files: Files, kind: str) -> Files:
    """Sort a video file's per-frame files, which must be numbered consecutively from 0 or 1."""
    numbered: dict[int, str] = {}
    for name in files.names:
        if (number := parse_frame_number(name)) is None:
            raise StreamsegError(f"{files.directory / name} has no frame number in its name")
        if numbered.setdefault(number, name) != name:
            raise _create_duplicate_error(files, numbered[number], name)
    order = sorted(numbered)
    for expected, number in enumerate(order, start=int(0 not in numbered)):
        if number != expected:
            raise StreamsegError(
                f"{files.directory} has no {kind} for frame {expected}; the next is {numbered[number]}"
            )
    return files.select(numbered[number] for number in order)


def _index_by_frame_key(files: Files) -> dict[Key, str]:
    names: dict[Key, str] = {}
    for name in files.names:
        if (first := names.setdefault(get_frame_key(name), name)) != name:
            raise _create_duplicate_error(files, first, name)
    return names


def _create_duplicate_error(files: Files, first: str, second: str) -> StreamsegError:
    return StreamsegError(f"in {files.directory}, {first} and {second} are named for the same frame")
