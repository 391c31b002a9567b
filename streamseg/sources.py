"""Opens the kind of source that a path, number or URL names."""

import os
import re
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

from streamseg.errors import StreamsegError, UsageError
from streamseg.options import (
    SourceOptions,
    accept_options,
)
from streamseg.video import endpoints
from streamseg.video.file_source import FileSource
from streamseg.video.image_source import ImageSource
from streamseg.video.images import IMAGE_SUFFIXES
from streamseg.video.iterable_source import IterableSource
from streamseg.video.live_source import LiveSource
from streamseg.video.source import DEFAULT_RATE, Source

SourceLike = str | int | os.PathLike[str]


@accept_options(SourceOptions)
def open_source(source: SourceLike | Iterable[Any], **options: Any) -> Source:
    """Open a file, a directory, a camera (N or "camera:NAME"), a URL, a FIFO, "-" (stdin) or arrays."""
    config = SourceOptions(**options)
    rate, live = parse_rate(config.fps), config.live
    if isinstance(source, Iterable) and not isinstance(source, str):
        return _open_iterable(source, config)
    if config.color_order != "rgb":
        raise UsageError(f"color_order={config.color_order!r} applies only to an iterable of frames")
    if (camera := _parse_camera_name(source)) is not None:
        return LiveSource(
            endpoints.create_camera_endpoint(camera, config.size, rate, config.pixel_format), live=live
        )
    _reject_camera_options(config)
    if source == "-":
        source = _find_redirected_file() or source
    if endpoint := _find_stream_endpoint(source):
        if config.stills or rate:
            raise UsageError("stills and fps do not apply to a stream, which has its own frame rate")
        opened: Source = LiveSource(endpoint, live=live)
        opened.paced = config.realtime and (endpoint.is_pipe or opened.is_recording)
        opened.live |= opened.paced and live is None
    else:
        opened = _open_recording(Path(str(source)), config.stills, rate)
        opened.paced = config.realtime or bool(live)
        opened.live = opened.paced and live is not False
    return opened


def parse_rate(fps: float | None) -> Fraction | None:
    if fps is None:
        return None
    if not 0.01 <= fps <= 1000:
        raise UsageError(f"fps must be from 0.01 to 1000, not {fps}")
    # NTSC rates such as 29.97 abbreviate n × 1000/1001.
    ntsc = Fraction(round(fps) * 1000, 1001)
    return ntsc if fps > 10 and abs(ntsc - fps) < 0.005 else Fraction(fps).limit_denominator(1000)


def _open_iterable(arrays: Iterable[Any], config: SourceOptions) -> Source:
    _reject_camera_options(config)
    source = IterableSource(arrays, parse_rate(config.fps) or DEFAULT_RATE, config.color_order)
    source.stills, source.paced = bool(config.stills), config.realtime
    source.live = config.realtime if config.live is None else config.live
    source.is_recording = config.realtime or not source.live
    return source


def _reject_camera_options(config: SourceOptions) -> None:
    if config.size or config.pixel_format:
        raise UsageError("size and pixel_format can be chosen only for a camera")


def _parse_camera_name(source: SourceLike) -> str | None:
    text = str(source)
    # Data sets name directories by number, so a number is a camera only if no such path exists.
    if isinstance(source, int) or (isinstance(source, str) and text.isdigit() and not Path(text).exists()):
        return text
    if isinstance(source, str) and text.startswith(endpoints.CAMERA_PREFIX):
        return text.removeprefix(endpoints.CAMERA_PREFIX)
    return os.path.realpath(text) if re.match(r"/dev/(video|v4l/)", text) else None


def _find_stream_endpoint(source: SourceLike) -> endpoints.Endpoint | None:
    if source == "-":
        return endpoints.create_stdin_endpoint()
    if isinstance(source, str) and "://" in source:
        return endpoints.create_network_endpoint(source)
    path = Path(str(source))
    return endpoints.create_fifo_endpoint(path) if path.is_fifo() else None


def _find_redirected_file() -> Path | None:
    """Return the regular file on stdin, if any. It is read as a file, so no frame is dropped."""
    path = Path("/dev/stdin").resolve()
    return path if path.is_file() else None


def _open_recording(path: Path, stills: bool | None, rate: Fraction | None) -> Source:
    if not path.exists():
        raise StreamsegError(f"{path} does not exist")
    if path.is_dir():
        from streamseg.datasets.layouts import list_frames

        files, are_stills = list_frames(path, only_images=stills is not None)
        stills = are_stills if stills is None else stills
        return ImageSource(str(path), files, stills=stills, rate=rate or DEFAULT_RATE)
    if not path.is_file():
        raise StreamsegError(f"{path} is not a regular file, a directory or a FIFO")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageSource(str(path), [path], stills=True, rate=rate or DEFAULT_RATE)
    video = FileSource(path, rate=rate)
    video.stills = bool(stills)
    return video
