"""The MPEG-2, H.264, HEVC or JPEG stream inside a DICOM file, read in place, with its timing and aspect."""

import io
import struct
from bisect import bisect_right
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, BinaryIO

from pydicom import Dataset, dcmread
from pydicom.encaps import parse_basic_offsets, parse_fragments
from pydicom.errors import InvalidDicomError
from pydicom.multival import MultiValue
from pydicom.uid import JPEGTransferSyntaxes, MPEGTransferSyntaxes

from streamseg.errors import StreamsegError

_ELEMENT_HEADER_BYTES = 12
_ITEM_HEADER = struct.Struct("<4xL")


@dataclass(frozen=True)
class DicomVideo:
    """The encapsulated stream, and the attributes that apply where the stream has no value of its own."""

    stream: IO[bytes]
    is_jpeg: bool
    frame_count: int | None
    frame_rate: Fraction | None
    frame_times: tuple[Fraction, ...]  # seconds, from FrameTimeVector; empty at a constant frame rate
    pixel_aspect: Fraction | None  # width / height


def open_embedded_video(file: BinaryIO, path: Path) -> DicomVideo:
    try:
        file.seek(0)
        dataset = dcmread(file, stop_before_pixels=True)
        syntax = dataset.file_meta.TransferSyntaxUID
        if syntax not in (*MPEGTransferSyntaxes, *JPEGTransferSyntaxes):
            raise StreamsegError(
                f"{path} is DICOM, but its transfer syntax is {syntax.name}, not MPEG-2, H.264, HEVC or JPEG"
            )
        file.seek(_ELEMENT_HEADER_BYTES, io.SEEK_CUR)
        parse_basic_offsets(file)
        spans = []
        for offset in parse_fragments(file)[1]:
            file.seek(offset)
            spans.append((offset + _ITEM_HEADER.size, _ITEM_HEADER.unpack(file.read(_ITEM_HEADER.size))[0]))
    except (AttributeError, EOFError, InvalidDicomError, ValueError, struct.error) as error:
        raise StreamsegError(f"{path} is a damaged DICOM file: {error}") from error
    if spans and sum(spans[-1]) > path.stat().st_size:
        raise StreamsegError(f"{path} is truncated")
    frame_count = next(map(int, _read_numbers(dataset, "NumberOfFrames")), None)
    frame_times = _read_frame_times(dataset, frame_count)
    return DicomVideo(
        io.BufferedReader(_ConcatenatedSpans(file, spans)),
        syntax in JPEGTransferSyntaxes,
        frame_count,
        (len(frame_times) - 1) / frame_times[-1] if frame_times else _read_frame_rate(dataset),
        frame_times,
        _read_pixel_aspect(dataset),
    )


def _read_numbers(dataset: Dataset, keyword: str) -> list[Fraction]:
    """Return the values of an attribute, or an empty list if it is absent or malformed."""
    try:
        value = dataset.get(keyword)
        return [Fraction(str(item)) for item in (value if isinstance(value, MultiValue) else [value])]
    except ValueError:
        return []


def _read_frame_times(dataset: Dataset, frame_count: int | None) -> tuple[Fraction, ...]:
    intervals_ms = _read_numbers(dataset, "FrameTimeVector")[1:]  # the first value is always 0
    if not intervals_ms or len(intervals_ms) + 1 != frame_count or min(intervals_ms) <= 0:
        return ()
    return tuple(time_ms / 1000 for time_ms in accumulate(intervals_ms, initial=Fraction(0)))


def _read_frame_rate(dataset: Dataset) -> Fraction | None:
    rates = [1000 / time_ms for time_ms in _read_numbers(dataset, "FrameTime") if time_ms]
    rates += _read_numbers(dataset, "CineRate") + _read_numbers(dataset, "RecommendedDisplayFrameRate")
    return next((rate for rate in rates if rate > 0), None)


def _read_pixel_aspect(dataset: Dataset) -> Fraction | None:
    for keyword in ("PixelAspectRatio", "PixelSpacing"):
        match _read_numbers(dataset, keyword):
            case [height, width] if height > 0 and width > 0:
                return (width / height).limit_denominator(1000)
    return None


class _ConcatenatedSpans(io.RawIOBase):
    """A read-only file that concatenates (offset, length) spans of another file."""

    def __init__(self, file: BinaryIO, spans: list[tuple[int, int]]) -> None:
        self._file, self._spans, self._position = file, spans, 0
        self._starts = [0, *accumulate(length for _, length in spans)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._starts[-1])[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        index = bisect_right(self._starts, self._position) - 1
        if index == len(self._spans):
            return 0
        self._file.seek(self._spans[index][0] + self._position - self._starts[index])
        data = self._file.read(min(len(buffer), self._starts[index + 1] - self._position))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
