"""A result as an overlay array and as supervision detections."""

import sys
from fractions import Fraction

import numpy as np
import pytest
import supervision

from streamseg import Box, Detection, Result, StreamsegError, UsageError
from streamseg.types import Frame
from streamseg.video.images import RgbImage


def create_result(*track_ids):
    image = RgbImage(np.zeros((60, 80, 3), np.uint8))
    detections = tuple(
        Detection(Box(5 + 30 * index, 8, 20, 10), 0.75, np.tri(10, 20, 10, dtype=bool), track_id)
        for index, track_id in enumerate(track_ids)
    )
    frame = Frame(0, Fraction(0), image, "frame", 0.0)
    return Result(frame, image.bounds, image.bounds, detections, np.zeros((1, 1), np.float32))


def test_draw_overlay_returns_new_array_without_detections():
    result = create_result()
    result.draw_overlay()[:] = 255
    assert not result.draw_overlay().any()


@pytest.mark.parametrize("options", [{"fill": 2}, {"colour": "red"}])
def test_draw_overlay_rejects_invalid_options(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        create_result(1).draw_overlay(**options)


def test_to_supervision_keeps_every_field():
    result = create_result(4, 7)
    detections = result.to_supervision()
    assert detections.xyxy.tolist() == [[5, 8, 25, 18], [35, 8, 55, 18]]
    assert (detections.tracker_id.tolist(), detections.confidence.tolist()) == ([4, 7], [0.75, 0.75])
    assert detections.area.tolist() == [detection.area_pixels for detection in result.detections]
    np.testing.assert_array_equal(detections.mask.any(axis=0), result.mask)


@pytest.mark.parametrize("track_ids", [(), (None,), (1, 2)])
def test_to_supervision_works_with_annotators(track_ids):
    result = create_result(*track_ids)
    annotated = supervision.MaskAnnotator().annotate(np.zeros((60, 80, 3), np.uint8), result.to_supervision())
    np.testing.assert_array_equal(annotated.any(axis=2), result.mask)


def test_to_supervision_names_missing_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(StreamsegError, match="pip install supervision"):
        create_result().to_supervision()
