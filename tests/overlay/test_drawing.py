from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np
import pytest

from streamseg.overlay.drawing import AMBER, GREEN, Style, draw_overlay
from streamseg.types import Box, Detection, Frame, Result
from streamseg.video.images import RgbImage
from streamseg.video.yuv import YuvImage

TISSUE = (200, 110, 90)


@pytest.fixture(params=[RgbImage, YuvImage])
def result(request):
    image = RgbImage(np.full((577, 721, 3), TISSUE, np.uint8))
    image = YuvImage.from_image(image) if request.param is YuvImage else image
    disc = cv2.circle(np.zeros((201, 201), np.uint8), (100, 100), 100, 1, -1) > 0
    frame = Frame(0, Fraction(0), image, "0", 0)
    view = Box(100, 20, 600, 540)
    return Result(
        frame, view, view, (Detection(Box(301, 151, 201, 201), 0.99, disc),), np.zeros((8, 8), np.float32)
    )


def draw_and_compare(result, style):
    before = result.frame.picture.to_rgb().copy()
    after = draw_overlay(result, style).to_rgb()
    assert np.array_equal(result.frame.picture.to_rgb(), before), "the decoder's frame was modified"
    return after, (after != before).any(axis=2)


def test_outline_follows_contour_and_changes_no_other_pixel(result):
    after, is_changed = draw_and_compare(result, Style())
    rows, columns = np.nonzero(is_changed)
    assert np.abs(np.hypot(columns - 401, rows - 251) - 100).max() < 8
    assert np.abs(after[251, 302].astype(int) - GREEN).max() < 70
    assert len(np.unique(np.degrees(np.arctan2(rows - 251, columns - 401)).astype(int))) >= 359


def test_fill_tints_only_the_mask(result):
    after, is_changed = draw_and_compare(result, Style(fill=0.25))
    assert np.abs(after[251, 401] - (0.75 * np.array(TISSUE) + 0.25 * np.array(GREEN))).max() < 4
    assert not is_changed[155, 305]


def test_box_has_margin_around_detection(result):
    _, is_changed = draw_and_compare(result, Style(box=True))
    assert is_changed[145, 295] and not is_changed[160, 310]


def test_draw_overlay_returns_input_without_detections(result):
    assert draw_overlay(replace(result, detections=()), Style()) is result.frame.picture


def test_draw_overlay_adds_notice_to_unanalysed_frame(result):
    after, _ = draw_and_compare(replace(result, detections=(), probability_map=None), Style())
    assert np.abs(after[300, 1].astype(int) - AMBER).max() < 10


def test_draw_overlay_draws_carried_detections_instead_of_notice(result):
    late = replace(result, detections=(), probability_map=None, carried_detections=result.detections)
    assert np.array_equal(draw_and_compare(late, Style())[0], draw_and_compare(result, Style())[0])


def test_blank_outside_keeps_only_the_view(result):
    after, is_changed = draw_and_compare(replace(result, detections=()), Style(blank_outside=True))
    assert not is_changed[result.view.expand(-4).slices].any()
    after[result.view.expand(4).slices] = 0
    assert after.max() <= 1
