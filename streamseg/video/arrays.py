"""Conversion between a caller's arrays or tensors and frames."""

import math
import sys
import time
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import cv2
import numpy as np

from streamseg.errors import UsageError, create_choice_error
from streamseg.options import ColorOrder
from streamseg.types import Box, Colour, Frame, ImageBuffer, Layer, Pixels
from streamseg.video.images import RgbImage


@dataclass(frozen=True)
class BgrImage(RgbImage):
    """An image in OpenCV's channel order. Channels are swapped after scaling, not at full size."""

    def crop_and_resize(self, region: Box, width: int, height: int, *, smooth: bool = True) -> Pixels:
        return cv2.cvtColor(super().crop_and_resize(region, width, height, smooth=smooth), cv2.COLOR_BGR2RGB)

    def to_rgb(self) -> Pixels:
        return cv2.cvtColor(self.pixels, cv2.COLOR_BGR2RGB)

    def copy(self) -> "BgrImage":
        return BgrImage(self.pixels.copy())

    def get_layers(self, colour: Colour) -> list[Layer]:
        return [Layer(self.pixels, 1, colour[::-1])]


class FrameFactory:
    """Creates the consecutive frames of one video from arrays or tensors."""

    def __init__(self, rate: Fraction, color_order: ColorOrder) -> None:
        if color_order not in ("rgb", "bgr"):
            raise create_choice_error("color_order", color_order, ("rgb", "bgr"))
        self._rate, self._color_order = rate, color_order
        self._frame_count = 0
        self._previous_pts: Fraction | None = None

    def create_frame(self, array: Any, pts_seconds: float | None = None) -> Frame:
        """Return the next frame, with a copy of `array`. A `UsageError` leaves the state unchanged."""
        available_at, index, pts = time.perf_counter(), self._frame_count, self._resolve_pts(pts_seconds)
        pixels = _copy_pixels(array, self._color_order)
        image = BgrImage(pixels) if self._color_order == "bgr" else RgbImage(pixels)
        self._frame_count, self._previous_pts = index + 1, pts
        return Frame(index, pts, image, f"{index:06}", available_at)

    def _resolve_pts(self, pts_seconds: float | None) -> Fraction:
        previous_pts = self._previous_pts
        if pts_seconds is None:
            return Fraction(0) if previous_pts is None else previous_pts + 1 / self._rate
        if not math.isfinite(pts_seconds := float(pts_seconds)):
            raise UsageError(f"pts_seconds must be finite, not {pts_seconds}")
        if previous_pts is not None and pts_seconds <= float(previous_pts):
            raise UsageError(
                f"pts_seconds ({pts_seconds}) must exceed that of the previous frame "
                f"({float(previous_pts)}); create a new session for each video"
            )
        return Fraction(pts_seconds)


def convert_to_array(image: ImageBuffer, *, copy: bool) -> Pixels:
    """Return `image` as H×W×3 pixels: BGR for a `BgrImage`, else RGB. With `copy`, it shares no memory."""
    if isinstance(image, RgbImage):
        return image.pixels.copy() if copy else image.pixels
    return np.ascontiguousarray(image.to_rgb())


def _copy_pixels(array: Any, color_order: ColorOrder) -> Pixels:
    """Return a contiguous H×W×3 copy, so that the caller may reuse its buffer."""
    torch = sys.modules.get("torch")  # a caller that has a tensor has imported torch
    is_tensor = torch is not None and isinstance(array, torch.Tensor)
    if not is_tensor and array is not None:
        array = np.asarray(array)
    shape = tuple(getattr(array, "shape", ()))
    is_planar = is_tensor and len(shape) == 3 and shape[0] == 3 and shape[2] != 3
    dtype = str(getattr(array, "dtype", None)).removeprefix("torch.")
    if len(shape) != 3 or dtype != "uint8" or not all(shape) or not (is_planar or shape[2] == 3):
        description = "None" if array is None else f"{dtype} of shape {shape}"
        raise UsageError(
            f"expected an H×W×3 uint8 {color_order.upper()} array or tensor, or a 3×H×W uint8 tensor, "
            f"not {description}"
        )
    pixels: Pixels = array.numpy(force=True) if is_tensor else array
    if is_planar and pixels.flags.c_contiguous:
        return np.asarray(cv2.merge(list(pixels)))  # several times faster than NumPy's strided copy
    return np.array(pixels.transpose(1, 2, 0) if is_planar else pixels, order="C")
