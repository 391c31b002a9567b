"""Finds an archive's videos and their relative names."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from streamseg.batch.jobs import INDEX_FILES, STATE_DIRECTORY, SUFFIXES
from streamseg.errors import StreamsegError, UsageError, format_names
from streamseg.video.file_source import FileSource
from streamseg.video.images import is_image
from streamseg.video.source import VIDEO_SUFFIXES

# Outputs are recognised by name, so that those of any batch are skipped in any directory.
_OUTPUT_SUFFIXES = (*SUFFIXES.values(), ".overlay.partial.mp4", ".overlay.partial.ass", ".log.partial.jsonl")
_SYSTEM_NAMES = {STATE_DIRECTORY, ".DS_Store", "Thumbs.db", "desktop.ini", "__MACOSX"}
# FFmpeg can render some of these as video, which would turn a text file into a procedure.
_TEXT_SUFFIXES = {".ans", ".art", ".asc", ".diz", ".ice", ".nfo", ".txt", ".vt"}


@dataclass(frozen=True)
class InputFiles:
    """Absolute paths, by their names in the index."""

    videos: dict[str, Path]
    skipped: dict[str, tuple[Path, str]]  # with the reason


def find_videos(inputs: Sequence[Path]) -> dict[str, Path]:
    """Return absolute paths, keyed by the path relative to the common directory of `inputs`."""
    return scan_inputs(inputs).videos


def scan_inputs(
    inputs: Sequence[Path], output_directory: Path | None = None, earlier_sources: Mapping[str, Path] = {}
) -> InputFiles:
    """Sort the files in `inputs` into videos and skipped files.

    Args:
        inputs: Files, and directories to search.
        output_directory: The batch's results, which are not reported as skipped.
        earlier_sources: Earlier commands' videos by name. Part of their archive keeps the same names.
    """
    if not inputs:
        raise UsageError("give at least one video or directory")
    absolute_paths = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100 - links keep their own names
    skip_reasons: dict[Path, str | None] = {}
    named_files: dict[Path, str | None] = {}
    for input_path, absolute_path in zip(inputs, absolute_paths, strict=True):
        if absolute_path.is_dir():
            skip_reasons.update(
                _walk_directory(absolute_path, output_directory and output_directory.resolve())
            )
        elif not absolute_path.is_file():
            raise StreamsegError(
                f"{input_path} {'is not a regular file' if absolute_path.exists() else 'does not exist'}"
            )
        else:
            named_files[absolute_path] = (
                "an output of a batch" if absolute_path.name.endswith(_OUTPUT_SUFFIXES) else None
            )
    skip_reasons |= named_files
    videos = sorted(path for path, reason in skip_reasons.items() if reason is None)
    skipped = sorted((path, reason) for path, reason in skip_reasons.items() if reason)
    if not videos:
        listing = format_names(f"{path.name} ({reason})" for path, reason in skipped)
        raise StreamsegError(
            f"found no videos in {', '.join(map(str, inputs))}" + (f"; skipped {listing}" if skipped else "")
        )
    try:
        root = Path(
            os.path.commonpath(
                [
                    absolute_path if absolute_path.is_dir() else absolute_path.parent
                    for absolute_path in absolute_paths
                ]
            )
        )
    except ValueError:
        raise UsageError("the inputs are on different drives; run one batch for each") from None
    root = _find_earlier_root(root, videos, earlier_sources)
    return InputFiles(
        {video.relative_to(root).as_posix(): video for video in videos},
        {path.relative_to(root).as_posix(): (path, reason) for path, reason in skipped},
    )


def _find_earlier_root(root: Path, videos: Sequence[Path], earlier_sources: Mapping[str, Path]) -> Path:
    """Return the directory that names were relative to when `videos` were first processed, or `root`."""
    requested, root_counts = set(videos), Counter[Path]()
    for name, source in earlier_sources.items():
        depth = len(PurePosixPath(name).parts)
        if source in requested and 0 < depth <= len(source.parents):
            root_counts[source.parents[depth - 1]] += 1
    return max(filter(root.is_relative_to, root_counts), key=root_counts.__getitem__, default=root)


def _walk_directory(
    directory: Path, output_directory: Path | None, ancestors: frozenset[Path] = frozenset()
) -> Iterator[tuple[Path, str | None]]:
    """Yield each path with the reason to skip it, or with None for a video."""
    if (resolved_directory := directory.resolve()) in ancestors:  # a link back up the tree
        return
    try:
        entries = list(os.scandir(directory))
    except OSError:
        if not ancestors:
            raise
        yield directory, None  # to fail like a bad video, and be named in the index
        return
    is_output = output_directory is not None and resolved_directory.is_relative_to(output_directory)
    image_count = 0
    for entry in entries:
        path = Path(entry)
        # macOS leaves a hidden "._name.mp4" beside each video that it copies.
        if entry.name in _SYSTEM_NAMES or entry.name.startswith("._"):
            continue
        if entry.name.endswith(_OUTPUT_SUFFIXES) or (is_output and entry.name in INDEX_FILES):
            if not is_output:
                yield path, "an output of a batch"
        elif entry.name.startswith("."):
            yield path, "hidden"
        elif os.path.isdir(path):  # noqa: PTH112 - unlike the entry's own, never raises
            yield from _walk_directory(path, output_directory, ancestors | {resolved_directory})
        elif is_image(path):
            image_count += 1
        else:
            yield path, None if _is_video(path) else "not a readable video"
    if image_count:
        yield directory, f"{image_count:,} image file{'s' * (image_count > 1)}; use `run` for images"


def _is_video(path: Path) -> bool:
    """A damaged file with a video suffix counts, so that it fails. Other files are opened as `run` would."""
    if (suffix := path.suffix.lower()) in VIDEO_SUFFIXES:
        return True
    if suffix in _TEXT_SUFFIXES or not path.is_file():
        return False
    try:
        FileSource(path).close()
    except Exception:  # an arbitrary file must not stop the batch, and is listed as skipped
        return False
    return True
