"""The format-independent description of one frame's annotations."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from xml.etree.ElementTree import ParseError

import numpy as np

from streamseg.datasets.annotations.outlines import (
    Polygons,
    RunLengths,
    Size,
    parse_coordinates,
    rotate_points,
)
from streamseg.errors import StreamsegError

FloatBox = tuple[float, float, float, float]  # x, y, width and height
FrameKey = str | int  # an image's file name, or the index of a video file's frame


class Shape(NamedTuple):
    """One annotated object. It has neither `box` nor `outline` if it has no area, such as a point."""

    entry: str  # its position in the file, for error messages
    class_name: str
    box: FloatBox | None = None
    outline: Polygons | RunLengths | None = None
    track_id: str | None = None
    is_crowd: bool = False


class FrameShapes(NamedTuple):
    path: Path  # the annotation file
    entry: str
    shapes: list[Shape]
    size: Size | None = None  # the frame size that the file declares
    is_normalized: bool = False  # whether coordinates are fractions of the frame size
    clamps_boxes: bool = True


class ShapeSource(Protocol):
    """The annotations of one sequence. Several threads may read it."""

    @property
    def format_name(self) -> str: ...

    @property
    def class_names(self) -> Mapping[str, str]:
        """The declared class names by id."""

    def list_files(self) -> Iterator[Path]: ...

    def iterate_frames(self) -> Iterator[FrameShapes]:
        """Yield every labelled frame, and validate that it has an image."""

    def read_frame(self, key: FrameKey) -> FrameShapes | None:
        """Return None if the frame is not labelled."""

    def check_frame_count(self, frame_count: int, video: Path) -> None:
        """Raise StreamsegError if a frame after the end of a video file is labelled."""


@contextmanager
def locate_errors(path: Path, entry: str = "") -> Iterator[None]:
    """Convert the exceptions that malformed input causes to an error that names `path` and `entry`."""
    location = f"{path}, {entry}" if entry else path
    try:
        yield
    except StreamsegError:
        raise
    except KeyError as error:
        raise StreamsegError(f"{location}: the field {error} is missing") from error
    except (ArithmeticError, AttributeError, LookupError, ParseError, TypeError, ValueError) as error:
        raise StreamsegError(f"{location}: {error}") from error


def parse_box(values: Iterable[Any]) -> FloatBox:
    """Parse x, y, width and height."""
    coordinates = parse_coordinates(values)
    if len(coordinates) != 4 or min(coordinates[2:]) < 0:
        raise ValueError(f"a box needs x, y and a non-negative width and height, not {coordinates}")
    x, y, width, height = coordinates
    return x, y, width, height


def parse_corners(values: Iterable[Any]) -> FloatBox:
    """Parse xmin, ymin, xmax and ymax."""
    corners = parse_coordinates(values)
    if len(corners) != 4 or corners[2] < corners[0] or corners[3] < corners[1]:
        raise ValueError(f"a box needs xmin, ymin, xmax and ymax with min <= max, not {corners}")
    return corners[0], corners[1], corners[2] - corners[0], corners[3] - corners[1]


def rotate_box(box: FloatBox, origin: tuple[float, float], degrees: float) -> FloatBox:
    """Return the axis-aligned bounds of the rotated box."""
    if not degrees:
        return box
    x, y, width, height = box
    corners = np.array([[x, y], [x + width, y], [x, y + height], [x + width, y + height]])
    rotated = rotate_points(corners, origin, degrees)
    return parse_corners([*rotated.min(axis=0), *rotated.max(axis=0)])


def check_class(class_name: str, declared_names: Iterable[str]) -> None:
    if (names := list(declared_names)) and class_name not in names:
        raise ValueError(f"unknown class {class_name!r}; the declared classes are: {', '.join(names)}")
