"""Data set layout detection."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from streamseg.datasets.annotation_discovery import attach_annotations
from streamseg.datasets.annotations.targets import decide_shape_rule
from streamseg.datasets.discovery import Discovery, Listing, find_labelled_files
from streamseg.datasets.labels import LabelSelection, MaskReader
from streamseg.datasets.names import (
    get_directory_role,
    get_video_name,
    is_held_out_name,
    is_video_name,
    remove_year,
    split_words,
)
from streamseg.datasets.pairing import Files
from streamseg.datasets.sequence import Dataset, Sequence
from streamseg.errors import StreamsegError, UsageError, format_names
from streamseg.video.source import VIDEO_SUFFIXES


def open_dataset(
    root: Path,
    *,
    annotations: Path | None = None,
    videos: Iterable[str] = (),
    stills: bool | None = None,
    held_out: Collection[str] | None = None,
    label_selection: LabelSelection | None = None,
    split_videos: bool = True,
) -> Dataset:
    """Detect the layout of a data set and pair its frames with masks or annotations.

    Args:
        root: The data set's directory, or a video file that `annotations` labels.
        annotations: An annotation file or directory, in place of the ground truth that `root` holds.
        videos: The names of the sequences to select. Empty selects all.
        stills: Overrides whether the layout is read as still images or as video.
        held_out: If given, test and validation sequences are excluded unless they are listed here.
        label_selection: The foreground and ignored mask values or classes.
        split_videos: Whether files named like seq16_frame0.jpg form one sequence per video.

    Raises:
        StreamsegError: The layout is not recognized, or frames and masks do not pair.
        UsageError: `videos` contains an unknown name.
    """
    if not root.exists():
        raise StreamsegError(f"{root} does not exist")
    if not root.is_dir() and not (annotations and root.suffix.lower() in VIDEO_SUFFIXES):
        raise StreamsegError(f"{root} is not a directory, or a video file with --annotations")
    root, label_selection = _ensure_named_path(root), label_selection or LabelSelection()
    sequences, unread = _find_sequences(root, annotations)
    if split_videos and not stills:
        sequences = [video for sequence in sequences for video in _split_by_video(sequence, stills)]
    sequences = _deduplicate_names(sequences, root)
    selected = _select_sequences(sequences, list(videos))
    if held_out is not None:
        selected = [
            sequence for sequence in selected if sequence.name in held_out or not _is_held_out(sequence, root)
        ]
    if not selected:
        raise StreamsegError(f"{root} holds only test and validation directories, which are not trained on")
    paired_sequences = [sequence.pair_masks() for sequence in selected]
    if stills is None:
        stills = _are_stills(paired_sequences, root, is_only_sequence=len(sequences) == 1)
    selected_names = {sequence.name for sequence in selected}
    if any(sequence.shapes for sequence in sequences):
        # Only the selected videos are read, because a data set may have millions of annotation files.
        sources = dict.fromkeys(sequence.shapes for sequence in selected if sequence.shapes)
        rule = decide_shape_rule(sources, label_selection)
        paired_sequences = [replace(sequence, shape_rule=rule) for sequence in paired_sequences]
    else:
        # A label means the same in every video, so the videos that are not selected also decide the rule.
        mask_reader = MaskReader([sequence.masks for sequence in sequences], label_selection, root)
        paired_sequences = [replace(sequence, mask_reader=mask_reader) for sequence in paired_sequences]
    return Dataset(
        root,
        tuple(replace(sequence, stills=stills) for sequence in paired_sequences),
        stills,
        tuple(unread),
        tuple(sequence.name for sequence in sequences if sequence.name not in selected_names),
    )


def _find_sequences(root: Path, annotations: Path | None) -> tuple[list[Sequence], list[Path]]:
    """Return the sequences and the unread paths. Mask files take precedence over annotation files."""
    if root.is_dir():
        discovery = Discovery(root)
        sequences, unread = discovery.sequences, discovery.unread
    else:
        sequences, unread = [Sequence(root.stem, root, root, Files(root.parent), stills=False)], []
    if not sequences:
        raise StreamsegError(f"{root} contains no frames and masks, such as images/ and masks/ directories")
    if annotations or not any(sequence.masks for sequence in sequences):
        sequences, unlabelled = attach_annotations(sequences, root, annotations)
        unread += unlabelled
    return sequences, unread


def list_frames(directory: Path, *, only_images: bool = False) -> tuple[list[Path], bool]:
    """Return the images that `run` reads from `directory`, and whether they are stills."""
    named_directory = _ensure_named_path(directory)
    listing = Listing.from_directory(named_directory)
    sequences = find_labelled_files(named_directory, listing)
    if not sequences and listing.images:
        if listing.videos and not only_images:
            raise StreamsegError(
                f"{directory} holds both images and video; give a video, such as {listing.videos[0]}, use "
                "`batch` for all of them, or pass --stills or --no-stills to take the images"
            )
        return list(listing.images), False
    sequences = sequences or Discovery(named_directory).sequences
    if not sequences:
        return [], False
    first = sequences[0]
    if isinstance(first.frames, Path):
        raise StreamsegError(f"{directory} holds video files, not frames; give one, such as {first.frames}")
    if len(sequences) == 1:
        return list(first.frames), bool(first.stills)
    if first.directory == sequences[1].directory:
        raise StreamsegError(
            f"{directory} holds the frames of {len(sequences)} videos; "
            "give a directory with one video's frames"
            + (
                f", or {first.frames.directory} to play them as one"
                if first.frames.directory != first.directory
                else ""
            )
        )
    kind = "sets of images" if first.stills else "videos"
    raise StreamsegError(
        f"{directory} holds {len(sequences)} {kind}; give one of them, such as {first.directory}"
    )


def _ensure_named_path(directory: Path) -> Path:
    """Make "." and ".." absolute, because layout detection uses directory names."""
    return Path(os.path.abspath(directory)) if directory.name in {"", ".."} else directory  # noqa: PTH100


def _split_by_video(sequence: Sequence, stills: bool | None) -> list[Sequence]:
    """Split a directory that holds the frames of several videos. `stills` is the user's option."""
    frames, masks = sequence.frames, sequence.masks
    if not isinstance(frames, Files) or (stills is None and sequence.stills):
        return [sequence]
    frame_groups = frames.group_by_video()
    mask_groups = dict.fromkeys(frame_groups, masks) if sequence.shapes else masks.group_by_video()
    is_one_frame_per_video = stills is None and len(frame_groups) == len(frames)
    # Masks that cannot be grouped like the frames are left for `pair_masks` to report.
    if len(frame_groups) < 2 or is_one_frame_per_video or frame_groups.keys() != mask_groups.keys():
        return [sequence]
    return [
        replace(
            sequence,
            name=get_video_name(files.names[0]) or "",
            frames=files,
            masks=mask_groups[key],
            stills=False,
        )
        for key, files in frame_groups.items()
    ]


def _deduplicate_names(sequences: list[Sequence], root: Path) -> list[Sequence]:
    """Prefix duplicate names with their parent directories, as in TestHardDataset/Seen/case1."""
    counts = Counter(split_words(sequence.name) for sequence in sequences)

    def get_qualified_name(sequence: Sequence) -> str:
        parent = sequence.directory.parent if sequence.directory.name == sequence.name else sequence.directory
        parts = parent.parts[len(root.parts) :]
        return "/".join([*(part for part in parts if not get_directory_role(part)), sequence.name])

    return [
        sequence
        if counts[split_words(sequence.name)] == 1
        else replace(sequence, name=get_qualified_name(sequence))
        for sequence in sequences
    ]


def _is_held_out(sequence: Sequence, root: Path) -> bool:
    directory = sequence.frames.directory if isinstance(sequence.frames, Files) else sequence.frames.parent
    parts = directory.parts[len(root.parts) :]
    return any(map(is_held_out_name, map(remove_year, parts) if sequence.shapes else parts))


def _select_sequences(sequences: list[Sequence], requested: list[str]) -> list[Sequence]:
    known, keys = {split_words(sequence.name) for sequence in sequences}, set(map(split_words, requested))
    if unknown := [name for name in requested if split_words(name) not in known]:
        valid = format_names((sequence.name for sequence in sequences), 40)
        raise UsageError(f"there is no video {format_names(unknown)}; choose from: {valid}")
    return [sequence for sequence in sequences if not requested or split_words(sequence.name) in keys]


def _are_stills(sequences: list[Sequence], root: Path, *, is_only_sequence: bool) -> bool:
    first = sequences[0]
    if is_only_sequence and first.stills is None:
        return isinstance(first.frames, Files) and (first.directory == root or not is_video_name(first.name))
    stills = [sequence.name for sequence in sequences if sequence.stills]
    if videos := stills and [sequence.name for sequence in sequences if not sequence.stills]:
        raise StreamsegError(
            f"{root} holds both stills ({format_names(stills, 3)}) and videos ({format_names(videos, 3)}); "
            "give one data set's directory, choose with --videos, or pass --stills or --no-stills "
            "(in a recipe, set stills under [data.NAME])"
        )
    return bool(stills)
