"""Conversion of a result for a caller's own display: an overlay array, or `supervision` detections."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streamseg.errors import StreamsegError
from streamseg.options import OverlayOptions, accept_options
from streamseg.overlay.drawing import Style, draw_overlay
from streamseg.types import Pixels, Result
from streamseg.video.arrays import convert_to_array

if TYPE_CHECKING:
    import supervision


@accept_options(OverlayOptions)
def draw_overlay_array(result: Result, **options: Any) -> Pixels:
    canvas = draw_overlay(result, Style(**options))
    return convert_to_array(canvas, copy=canvas is result.frame.picture)


def convert_to_supervision(result: Result) -> "supervision.Detections":
    try:
        import supervision
    except ImportError as error:
        raise StreamsegError(f"to_supervision needs `pip install supervision` ({error})") from error
    detections, bounds = result.detections, result.frame.picture.bounds
    corners = np.zeros((len(detections), 4), np.float32)
    masks = np.zeros((len(detections), bounds.height, bounds.width), np.bool_)
    for index, detection in enumerate(detections):
        box = detection.box
        corners[index], masks[index][box.slices] = (box.x, box.y, box.right, box.bottom), detection.patch
    track_ids = [detection.track_id for detection in detections]
    return supervision.Detections(
        xyxy=corners,
        mask=masks,
        confidence=np.array([detection.confidence for detection in detections], np.float32),
        class_id=np.zeros(len(detections), np.int64),
        tracker_id=None if None in track_ids else np.array(track_ids, np.int64),
    )
