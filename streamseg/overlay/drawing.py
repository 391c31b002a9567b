"""Drawing of detections on an image's own planes. All other pixels are unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from streamseg.errors import UsageError
from streamseg.options import OverlayOptions
from streamseg.preprocess.view_mask import redact_frame
from streamseg.types import Box, Colour, Detection, FloatMap, ImageBuffer, Layer, Result

GREEN: Colour = (0, 255, 96)  # the colour furthest from mucosa and blood
AMBER: Colour = (255, 184, 0)
BLACK: Colour = (0, 0, 0)
NOT_ANALYSED = "NOT ANALYSED"
_SUBPIXEL_BITS = 4


@dataclass(frozen=True, kw_only=True)
class Style(OverlayOptions):
    """Validated overlay options."""

    def __post_init__(self) -> None:
        if not 0 <= self.fill <= 1:
            raise UsageError(f"fill must be from 0 to 1, not {self.fill}")

    def check_crop(self, crop: str | Box) -> None:
        """Raise `UsageError` if this style cannot be used with `crop`."""
        if self.blank_outside and crop == "none":
            raise UsageError(
                "blank_outside needs a crop, not 'none': use auto on an endoscopy model, or X,Y,W,H"
            )


def draw_overlay(result: Result, style: Style) -> ImageBuffer:
    """Draw a result's detections, or its "not analysed" notice, on a copy of its frame.

    Args:
        result: The frame and its detections.
        style: The appearance of the overlay.

    Returns:
        The overlay. If there is nothing to draw, it is the frame's own image, not a copy.
    """
    detections = result.displayed_detections
    if detections == () and result.in_body and not style.blank_outside:
        return result.frame.picture
    if style.blank_outside:
        view = result.view if result.in_body else Box(0, 0, 0, 0)
        canvas, _ = redact_frame(result.frame.picture, view, result.frame.reference)
    else:
        canvas = result.frame.picture.copy()
    if notice_text := get_notice_text(result):
        draw_notice(canvas, notice_text)
    else:
        draw_detections(canvas, detections or (), result.region, style)
    return canvas


def get_notice_text(result: Result) -> str | None:
    """Return the notice that replaces a result's detections, or None if they are drawn."""
    if not result.in_body:
        return "OUTSIDE THE BODY"
    if result.displayed_detections is None:
        return NOT_ANALYSED if result.frame.has_signal else "NO SIGNAL"
    return None


def draw_detections(
    canvas: ImageBuffer, detections: Sequence[Detection], region: Box, style: Style, colour: Colour = GREEN
) -> None:
    """Draw `detections` on `canvas` in place. The line thickness scales with the size of `region`."""
    thickness = compute_line_thickness(region)
    for detection in detections:
        polylines = compute_outlines(detection, spacing=2 * thickness)
        for layer in canvas.get_layers(colour):
            if style.fill:
                _draw_fill(layer, detection, style.fill)
            _draw_lines(layer, polylines, thickness)
            if style.box:
                _draw_lines(layer, [compute_box_corners(detection, thickness, canvas.bounds)], thickness // 2)


def compute_line_thickness(region: Box) -> int:
    return max(round(min(region.width, region.height) / 270), 2)


def compute_notice_scale(bounds: Box) -> float:
    return max(min(bounds.width, bounds.height) / 540, 0.6)


def compute_box_corners(detection: Detection, thickness: int, bounds: Box) -> FloatMap:
    """Return the corners of a box that clears the detection's outline, within `bounds`."""
    outer_box = detection.box.expand(3 * thickness).intersection(bounds)
    left, top, right, bottom = outer_box.x, outer_box.y, outer_box.right - 1, outer_box.bottom - 1
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def compute_outlines(detection: Detection, spacing: int) -> list[FloatMap]:
    """Return the smoothed contours of the detection's mask, with a point every `spacing` pixels."""
    contours, _ = cv2.findContours(
        detection.patch.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE, offset=detection.box[:2]
    )
    polylines = []
    for contour in contours:
        points = contour[:, 0]
        step = max(min(spacing, len(points) // 16), 1)
        window = np.arange(0, len(points), step)[:, None] + np.arange(-step, step + 1)
        polylines.append(points[window % len(points)].mean(axis=1))
    return polylines


def _draw_lines(layer: Layer, polylines: Sequence[FloatMap], thickness: int) -> None:
    fixed_point_lines = [
        (((polyline + 0.5) / layer.step - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
        for polyline in polylines
    ]
    width = max(thickness // layer.step, 1)
    cv2.polylines(layer.pixels, fixed_point_lines, True, layer.value, width, cv2.LINE_AA, _SUBPIXEL_BITS)


def _draw_fill(layer: Layer, detection: Detection, opacity: float) -> None:
    box, step = detection.box, layer.step
    mask = detection.patch[-box.y % step :: step, -box.x % step :: step]
    pixels = layer.pixels[box.subsample(step).slices]
    if mask.size:
        tinted = cv2.addWeighted(pixels, 1 - opacity, np.full_like(pixels, layer.value), opacity, 0)
        cv2.copyTo(tinted, mask.astype(np.uint8), pixels)


def draw_notice(canvas: ImageBuffer, text: str) -> None:
    """Draw an amber border and `text`, so that an unmarked frame always means "no detections"."""
    bounds = canvas.bounds
    for background, foreground in zip(canvas.get_layers(AMBER), canvas.get_layers(BLACK), strict=True):
        scale = compute_notice_scale(bounds) / background.step
        thickness, margin = max(round(2 * scale), 1), max(round(8 * scale), 1)
        (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.7 * scale, thickness)
        rows, columns = background.pixels.shape[:2]
        cv2.rectangle(background.pixels, (0, 0), (columns - 1, rows - 1), background.value, margin)
        background.pixels[: height + 2 * margin, : width + 2 * margin] = background.value
        origin = (margin, margin + height)
        cv2.putText(
            foreground.pixels,
            text,
            origin,
            cv2.FONT_HERSHEY_SIMPLEX,
            0.7 * scale,
            foreground.value,
            thickness,
            cv2.LINE_AA,
        )
