"""The data types that the stages exchange."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import supervision

# OpenCV's stubs return arrays of unknown dtype, so the aliases carry the meaning instead.
Pixels = NDArray[Any]  # uint8: H×W×3 RGB, or one H×W plane
Mask = NDArray[Any]  # bool, H×W
FloatMap = NDArray[Any]  # float32, H×W, or N×H×W for a batch
Colour = tuple[int, int, int]  # RGB


class Box(NamedTuple):
    """A rectangle in pixels, as a named tuple.

    Attributes:
        x: The left edge.
        y: The top edge.
        width: The width.
        height: The height.
        right: `x + width`.
        bottom: `y + height`.
        area: `width * height`.
        slices: The row and column slices that select the box in an array.
    """

    x: int
    y: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y, self.bottom), slice(self.x, self.right)

    def expand(self, margin: int) -> "Box":
        return Box(self.x - margin, self.y - margin, self.width + 2 * margin, self.height + 2 * margin)

    def subsample(self, step: int) -> "Box":
        """Return the box of the samples, one per `step` pixels, whose first pixel lies in this box."""
        left, top, right, bottom = (-(-edge // step) for edge in (self.x, self.y, self.right, self.bottom))
        return Box(left, top, right - left, bottom - top)

    def intersection(self, other: "Box") -> "Box":
        x, y = max(self.x, other.x), max(self.y, other.y)
        right, bottom = min(self.right, other.right), min(self.bottom, other.bottom)
        return Box(x, y, max(right - x, 0), max(bottom - y, 0))


class Layer(NamedTuple):
    """One plane of an image, and the value that draws a given colour on it."""

    pixels: Pixels
    step: int  # source pixels per sample
    value: tuple[float, ...]


class ImageBuffer(Protocol):
    """An upright image, kept in the format that it was decoded in."""

    @property
    def bounds(self) -> Box: ...

    def crop_and_resize(self, region: Box, width: int, height: int, *, smooth: bool = True) -> Pixels:
        """Return `region` as a resized RGB array. Without `smooth` it is faster, and aliased."""

    def to_rgb(self) -> Pixels: ...

    def copy(self) -> "ImageBuffer":
        """Return a copy to draw on. Decoders reuse the original."""

    def get_layers(self, colour: Colour) -> list[Layer]: ...


@dataclass(frozen=True)
class Frame:
    """One decoded frame of a source, or one still image."""

    index: int
    pts: Fraction  # seconds, on the source's own clock
    picture: ImageBuffer
    name: str  # the stem of its mask file
    available_at: float  # time.perf_counter(); latency runs from here
    has_signal: bool = True  # False for the blank frames that replace a lost live source
    # A slightly earlier frame of the video, which shows what text is static. None for a still image.
    reference: ImageBuffer | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Detection:
    """One connected region, in the source's coordinates.

    Attributes:
        box: The bounding box.
        confidence: The highest probability in the region. It ranks regions, and is not calibrated.
        patch: A boolean mask of the region, with the shape of `box`.
        track_id: The id that the region keeps across frames, or None without tracking.
        area_pixels: The number of pixels in the region.
    """

    box: Box
    confidence: float
    patch: Mask = field(repr=False, compare=False)
    track_id: int | None = None

    @property
    def area_pixels(self) -> int:
        return int(np.count_nonzero(self.patch))

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.track_id,
            "box": list(self.box),
            "confidence": round(self.confidence, 4),
            "area_pixels": self.area_pixels,
        }


@dataclass(frozen=True)
class Result:
    """The analysis of one frame. Full-size arrays are computed on first access.

    Attributes:
        frame: The frame. `frame.index` counts from 0, and `frame.picture.to_rgb()` returns its pixels.
        detections: The detected regions.
        mask: An H×W boolean array at the source's size, true on every detection.
        probability: An H×W float32 array at the source's size: the network's output before post-processing.
        pts_seconds: The presentation time of the frame.
        analysed: False for a live frame that inference skipped or has not finished.
        region: The part of the frame that is the network's input.
        view: The bounding box of the endoscopic views.
        probability_map: The probabilities over `region` at the network's size, or None if not analysed.
        dropped: True for a live frame that was too late for the overlay.
        carried_detections: A recent frame's detections, which an unanalysed live frame shows.
        displayed_detections: The detections to draw, or None if neither own nor carried ones exist.
        thumbnail: A small copy of `region`, from which tracking detects scene changes.
        in_body: False if the body filter rejected the frame, which then has no detections.
        outside_logit: The body filter's log-odds that the frame is outside the body, or None without it.
    """

    frame: Frame
    region: Box
    view: Box
    detections: tuple[Detection, ...]
    probability_map: FloatMap | None = field(repr=False)
    dropped: bool = field(default=False, kw_only=True)
    carried_detections: tuple[Detection, ...] | None = None
    thumbnail: Pixels | None = field(default=None, repr=False, compare=False)
    in_body: bool = field(default=True, kw_only=True)
    outside_logit: float | None = field(default=None, kw_only=True, repr=False)

    @property
    def analysed(self) -> bool:
        return self.probability_map is not None

    @property
    def displayed_detections(self) -> tuple[Detection, ...] | None:
        """The detections to draw, or None if neither own nor carried ones exist."""
        return self.detections if self.analysed else self.carried_detections

    @property
    def pts_seconds(self) -> float:
        return float(self.frame.pts)

    @cached_property
    def mask(self) -> Mask:
        """True on every detection, at the source's size."""
        mask = self._create_zeros(np.bool_)
        for detection in self.detections:
            mask[detection.box.slices] |= detection.patch
        return mask

    @cached_property
    def probability(self) -> FloatMap:
        """The network's output at the source's size, before any post-processing."""
        probability = self._create_zeros(np.float32)
        if self.probability_map is not None:
            size = (self.region.width, self.region.height)
            probability[self.region.slices] = cv2.resize(self.probability_map, size)
        return probability

    def draw_overlay(self, **options: Any) -> Pixels:
        """Draw the detections on a copy of the frame, as `run` does.

        Args:
            **options: The [OverlayOptions](#overlayoptions): `fill`, `box` and `blank_outside`.

        Returns:
            A new H×W×3 uint8 array: BGR if the frame was given as BGR, else RGB.

        Raises:
            UsageError: A keyword is unknown, or a value is invalid.
        """
        from streamseg.overlay.conversion import draw_overlay_array

        return draw_overlay_array(self, **options)

    def to_supervision(self) -> "supervision.Detections":
        """Convert the detections for the `supervision` package, which is not installed with streamseg.

        Returns:
            The boxes, full-size masks, confidences and track ids. Every `class_id` is 0.

        Raises:
            StreamsegError: `supervision` is not installed.
        """
        from streamseg.overlay.conversion import convert_to_supervision

        return convert_to_supervision(self)

    def _create_zeros(self, dtype: type[np.generic]) -> NDArray[Any]:
        bounds = self.frame.picture.bounds
        return np.zeros((bounds.height, bounds.width), dtype)
