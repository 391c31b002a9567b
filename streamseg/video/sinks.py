"""Output writers. Each is a context manager that yields a function to call for every frame."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import av
import cv2
import numpy as np

from streamseg.errors import StreamsegError
from streamseg.system.files import write_atomically, write_incrementally
from streamseg.system.logging import logger
from streamseg.types import ImageBuffer, Pixels, Result
from streamseg.video.image_source import ImageSource
from streamseg.video.provenance import compute_source_id, insert_source_id, read_source_id
from streamseg.video.source import Source
from streamseg.video.writer import VideoWriter

Sink = Callable[[Result, ImageBuffer], None]  # the image has the overlay drawn on it

UNFINISHED_MARKER = "UNFINISHED"


@contextmanager
def open_video_sink(path: Path, source: Source) -> Iterator[Sink]:
    """Write the overlay as H.264, with the timing and audio of `source`."""
    with (
        write_incrementally(path) as partial_path,
        _translate_write_errors(path),
        VideoWriter(partial_path, source) as writer,
    ):
        yield lambda result, overlay: writer.write(overlay, result.frame.pts)


@contextmanager
def open_image_sink(path: Path, source: Source) -> Iterator[Sink]:
    """Write the overlay of a single image to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)

    def write_result(result: Result, overlay: ImageBuffer) -> None:
        save_image(path, overlay.to_rgb(), compute_source_id(source, result.frame))

    yield write_result


def open_image_directory_sink(directory: Path, source: Source) -> AbstractContextManager[Sink]:
    return _open_png_directory_sink(directory, source, lambda _, overlay: overlay.to_rgb())


def open_mask_sink(directory: Path, source: Source, name_suffix: str = "") -> AbstractContextManager[Sink]:
    """Write a 0/255 PNG for each analysed frame, named by the frame's name and `name_suffix`."""

    def get_mask_pixels(result: Result, _: ImageBuffer) -> Pixels | None:
        return result.mask.view(np.uint8) * np.uint8(255) if result.analysed else None

    return _open_png_directory_sink(directory, source, get_mask_pixels, name_suffix)


@contextmanager
def open_log_sink(path: Path, source: Source) -> Iterator[Sink]:
    """Write a JSON line for each frame."""
    previous_index, previous_seconds = -1, 0.0

    def write_line(index: int, seconds: float, **fields: object) -> None:
        print(json.dumps({"frame": index, "pts_seconds": round(seconds, 6), **fields}), file=file)

    def write_result(result: Result, _: ImageBuffer) -> None:
        nonlocal previous_index, previous_seconds
        frame, seconds = result.frame, result.pts_seconds
        # Unreadable images have no result, so their lines are interpolated.
        for index in range(max(previous_index + 1, source.first_index), frame.index):
            estimated_seconds = np.interp(
                index, (max(previous_index, 0), frame.index), (previous_seconds, seconds)
            )
            write_line(
                index, float(estimated_seconds), analysed=False, detections=[], in_body=None, dropped=True
            )
        detections = [detection.to_json() for detection in result.detections]
        write_line(
            frame.index,
            seconds,
            analysed=result.analysed,
            detections=detections,
            name=frame.name,
            signal=frame.has_signal,
            in_body=result.in_body if frame.has_signal else None,
            **({"dropped": True} if result.dropped else {}),
        )
        previous_index, previous_seconds = frame.index, seconds

    with (
        write_incrementally(path) as partial_path,
        partial_path.open("w", encoding="utf-8", buffering=1) as file,
    ):
        yield write_result


def save_image(path: Path, pixels: Pixels, source_id: bytes) -> None:
    """Write an image atomically. A PNG is marked with `source_id`."""
    # Encoded in memory: cv2.imwrite reports no cause of failure, and corrupts some Windows paths.
    _, data = cv2.imencode(
        path.suffix, pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    )
    content = data.tobytes()
    with write_atomically(path) as temporary_path:
        is_png = path.suffix.lower() == ".png"
        temporary_path.write_bytes(insert_source_id(content, source_id) if is_png else content)


@contextmanager
def _open_png_directory_sink(
    directory: Path,
    source: Source,
    get_pixels: Callable[[Result, ImageBuffer], Pixels | None],
    name_suffix: str = "",
) -> Iterator[Sink]:
    """Write a PNG for each frame. `directory` contains `UNFINISHED_MARKER` until it is complete."""
    source_id = b""

    def write_result(result: Result, overlay: ImageBuffer) -> None:
        nonlocal source_id
        source_id = source_id or compute_source_id(source, result.frame)
        if (pixels := get_pixels(result, overlay)) is not None:
            name = f"{result.frame.name}{name_suffix}.png"
            save_image(directory / name, pixels, source_id)
            stale_names.discard(name)

    directory.mkdir(parents=True, exist_ok=True)
    # An image source writes a file for each of its images, so no file of an earlier run is stale.
    stale_names = set() if isinstance(source, ImageSource) else set(list_frame_files(directory, name_suffix))
    (directory / UNFINISHED_MARKER).touch()
    yield write_result
    for name in sorted(stale_names):
        if read_source_id(directory / name) == source_id:
            (directory / name).unlink()
            stale_names.remove(name)
    if stale_names:
        logger.warning(
            f"Kept {len(stale_names):,} files in {directory} that are not from {source.name}, "
            f"such as {min(stale_names)}"
        )
    (directory / UNFINISHED_MARKER).unlink()


def list_frame_files(directory: Path, name_suffix: str = "") -> list[str]:
    """Return the names in `directory` that are numbered like a video's frames, such as 000012.png."""
    pattern = re.compile(rf"(\d{{6}}|[1-9]\d{{6}}){re.escape(name_suffix)}\.png")
    return [path.name for path in directory.iterdir() if pattern.fullmatch(path.name)]


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise StreamsegError(f"cannot write {path}: {error.strerror}") from error
