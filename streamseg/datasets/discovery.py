"""Recursive search of a directory for sequences, without pairing or decoding them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from streamseg.datasets import names
from streamseg.datasets.manifest import is_declared_sparse
from streamseg.datasets.pairing import Files
from streamseg.datasets.sequence import Sequence
from streamseg.errors import StreamsegError, format_names
from streamseg.video.images import get_numeric_sort_key, is_image, sort_numerically
from streamseg.video.source import VIDEO_SUFFIXES

MAX_DEPTH = 8
MAX_DIRECTORIES = 20_000


@dataclass(frozen=True)
class Listing:
    """A directory's entries, excluding hidden files and operating system metadata."""

    images: Files
    videos: list[Path]
    directories: list[Path]

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        image_names, others = [], []
        with os.scandir(directory) as entries:  # a directory may hold too many images to keep as paths
            for entry in entries:
                if is_image(path := directory / entry.name):
                    image_names.append(entry.name)
                elif not entry.name.startswith((".", "__MACOSX")) and (_is_video(path) or entry.is_dir()):
                    others.append(path)
        others = sort_numerically(others)
        return cls(
            Files(directory, tuple(sorted(image_names, key=get_numeric_sort_key))),
            list(filter(_is_video, others)),
            [path for path in others if path.is_dir()],
        )


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


class Discovery:
    def __init__(self, root: Path) -> None:
        self.unread: list[Path] = []
        self._root, self._visited_count = root, 0
        self.sequences = self._walk(root, 0)

    def _walk(self, directory: Path, depth: int) -> list[Sequence]:
        self._visited_count += 1
        if depth > MAX_DEPTH or self._visited_count > MAX_DIRECTORIES:
            raise StreamsegError(
                f"{self._root} exceeds the data set limit of {MAX_DIRECTORIES:,} directories "
                f"or {MAX_DEPTH} levels"
            )
        listing = Listing.from_directory(directory)
        if sequences := find_labelled_files(directory, listing):
            self.unread += [path for path in listing.directories if not names.get_directory_role(path.name)]
            if is_declared_sparse(directory):
                return [replace(sequence, stills=True) for sequence in sequences]
            return sequences
        # PolypGen keeps its stills, and further copies of its frames, beside its videos.
        subdirectories = [
            path for path in listing.directories if path.name.lower() == "sequencedata"
        ] or listing.directories
        self.unread += [path for path in listing.directories if path not in subdirectories]
        sequences = [sequence for path in subdirectories for sequence in self._walk(path, depth + 1)]
        unlabelled = list(_list_unlabelled_sequences(directory, listing))
        if any(sequence.masks for sequence in sequences):
            # Files next to labelled directories, such as a figure, are not an unlabelled video.
            negative_videos = [video for video in listing.videos if names.is_negative_name(video.stem)]
            self.unread += [
                *listing.images,
                *(video for video in listing.videos if video not in negative_videos),
            ]
            unlabelled = [sequence for sequence in unlabelled if sequence.frames in negative_videos]
        return unlabelled + sequences


def find_labelled_files(directory: Path, listing: Listing) -> list[Sequence]:
    """Return the sequences whose frames and masks are direct children of `directory`."""
    masks = [path for path in listing.directories if names.get_directory_role(path.name) == "masks"]
    frames = [path for path in listing.directories if names.get_directory_role(path.name) == "frames"]
    if not masks:
        return list(_find_adjacent_masks(directory, listing.images))
    if frames:
        return list(_pair_directories(directory, frames, masks))
    if listing.videos and len(listing.images) <= 1:
        return list(
            _pair_video_files(
                directory, listing.videos, _list_unwrapped_directory(_require_single_directory(masks)).images
            )
        )
    if listing.images:
        return [
            Sequence(
                directory.name,
                directory,
                listing.images,
                _list_unwrapped_directory(_require_single_directory(masks)).images,
            )
        ]
    raise StreamsegError(f"found no frames for the masks in {masks[0]}")


def _pair_directories(directory: Path, frames: list[Path], masks: list[Path]) -> Iterator[Sequence]:
    if len(frames) == len(masks) == 1:
        yield from _read_directory_pair(directory.name, directory, frames[0], masks[0])
        return
    for qualifier in dict.fromkeys(names.get_directory_qualifier(path.name) for path in frames + masks):
        matches = [
            [path for path in candidates if names.get_directory_qualifier(path.name) == qualifier]
            for candidates in (frames, masks)
        ]
        if not all(matches):
            raise StreamsegError(
                f"{(matches[0] or matches[1])[0]} has no directory of {'masks' if matches[0] else 'frames'}"
            )
        yield from _read_directory_pair(
            matches[0][0].name,
            matches[0][0],
            _require_single_directory(matches[0]),
            _require_single_directory(matches[1]),
        )


def _read_directory_pair(
    name: str, directory: Path, frames_directory: Path, masks_directory: Path
) -> Iterator[Sequence]:
    frames, masks = _list_unwrapped_directory(frames_directory), _list_unwrapped_directory(masks_directory)
    if frames.directories and not frames.images:  # SUN-SEG: Frame/case1 and GT/case1
        mask_directories = {names.split_words(path.name): path for path in masks.directories}
        for video in frames.directories:
            mask_directory = mask_directories.pop(names.split_words(video.name), None)
            mask_files = Files.from_directory(mask_directory) if mask_directory else Files(masks_directory)
            yield Sequence(video.name, video, Files.from_directory(video), mask_files, stills=False)
        if mask_directories:
            raise StreamsegError(
                f"{frames_directory} has no frames for {format_names(mask_directories.values())}"
            )
    elif (names.is_video_name(name) or any(map(names.is_mask_name, masks.images.names[:1]))) and (
        clips := list(_split_clips(directory, frames.images, masks.images))
    ):
        yield from clips
    else:
        stills = True if names.is_stills_name(frames_directory.name) or names.is_stills_name(name) else None
        yield Sequence(
            name,
            directory,
            frames.images,
            masks.images,
            False if names.is_video_name(frames_directory.name) else stills,
        )


def _find_adjacent_masks(directory: Path, images: Files) -> Iterator[Sequence]:
    masks = images.select(filter(names.is_mask_name, images.names))
    if not masks:
        return
    frames = images.select(name for name in images.names if not names.is_mask_name(name))
    if not set(map(names.get_frame_key, masks.names)).isdisjoint(map(names.get_frame_key, frames.names)):
        stills = names.is_stills_name(directory.name) or None
        yield from list(_split_clips(directory, frames, masks)) or [
            Sequence(directory.name, directory, frames, masks, stills)
        ]


def _split_clips(directory: Path, frames: Files, masks: Files) -> Iterator[Sequence]:
    """Split files named <clip>-<frame>: some copies of CVC-VideoClinicDB have one flat directory."""
    clips, clip_masks = frames.group_by_clip(), masks.group_by_clip()
    if len(clips) == 1:
        yield Sequence(directory.name, directory, frames, masks, stills=False)
    elif clips and clip_masks:
        for clip in sorted(clips.keys() | clip_masks.keys()):
            video_files = (
                candidates.get(clip, files.select(()))
                for candidates, files in ((clips, frames), (clip_masks, masks))
            )
            yield Sequence(str(clip), directory, next(video_files), next(video_files), stills=False)


def _pair_video_files(directory: Path, videos: list[Path], masks: Files) -> Iterator[Sequence]:
    if len(videos) == 1:
        yield Sequence(directory.name, directory, videos[0], masks, stills=False)
        return
    unmatched = set(masks.names)
    for video in videos:
        prefix = (*names.split_words(video.stem), "frame")
        video_files = masks.select(
            name for name in masks.names if names.split_words(name)[: len(prefix)] == prefix
        )
        unmatched -= set(video_files.names)
        yield Sequence(video.stem, video, video, video_files, stills=False)
    if unmatched:
        raise StreamsegError(
            f"in {masks.directory}, these masks match no video's name: {format_names(sorted(unmatched))}"
        )


def _list_unlabelled_sequences(directory: Path, listing: Listing) -> Iterator[Sequence]:
    if listing.images:
        sequence_directory = (
            directory.parent if names.get_directory_role(directory.name) == "frames" else directory
        )
        yield Sequence(
            sequence_directory.name, sequence_directory, listing.images, Files(directory), stills=False
        )
    for video in listing.videos:
        is_only_video = len(listing.videos) == 1 and names.is_negative_name(directory.name)
        yield Sequence(
            directory.name if is_only_video else video.stem, video, video, Files(directory), stills=False
        )


def _list_unwrapped_directory(directory: Path) -> Listing:
    """List `directory`, or its only child of the same name, which extracting an archive creates."""
    listing = Listing.from_directory(directory)
    if not listing.images and [path.name for path in listing.directories] == [directory.name]:
        return Listing.from_directory(listing.directories[0])
    return listing


def _require_single_directory(directories: list[Path]) -> Path:
    if len(directories) > 1:
        raise StreamsegError(f"expected one directory, but found several: {format_names(directories)}")
    return directories[0]
