"""Detection of the endoscopic view."""

import cv2
import numpy as np
import pytest

from streamseg.preprocess.view_finder import MEMORY_FRAMES, ViewFinder
from streamseg.types import Box
from streamseg.video.images import RgbImage
from tests.helpers.media import get_synthetic_colon


def render_monitor(view_box=Box(560, 0, 1350, 1080), background=(14, 15, 14), inset=False, flat_patch=False):  # noqa: B008
    screen = np.full((1080, 1920, 3), background, np.uint8)
    rgb, _ = get_synthetic_colon(400, 320).render(2)
    screen[view_box.slices] = np.maximum(cv2.resize(rgb, view_box[2:]), 14)
    left = 20 if view_box.x > 200 else 1500
    for line, text in enumerate(["DOE, JANE", "1961-04-02", "ID 0042"]):
        cv2.putText(screen, text, (left, 60 + 50 * line), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (255, 255, 255), 3)
    if inset:
        screen[650:, :640] = (40, 180, 140)
    if inset == "with a drawing":
        for x in range(60, 460, 80):
            cv2.line(screen, (x, 700), (x + 40, 1070), (70, 70, 70), 14)
    if flat_patch:
        screen[:220, 240:580] = (200, 120, 100)
    return screen


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"inset": True},
        {"inset": "with a drawing"},
        {"flat_patch": True},
        {"background": (30, 50, 110)},
        {"background": (70, 70, 70)},
        {"background": (255, 255, 255)},
        {"background": (225, 205, 170)},
        {"view_box": Box(40, 100, 1100, 880)},
        {"view_box": Box(700, 250, 720, 576)},
    ],
    ids=str,
)
def test_view_finder_crops_to_endoscopic_view(layout):
    view_box = layout.get("view_box", Box(560, 0, 1350, 1080))
    region = ViewFinder()(RgbImage(render_monitor(**layout)))
    assert region.intersection(view_box).area > 0.96 * view_box.area
    assert region.area < 1.15 * view_box.area


@pytest.mark.parametrize("size", [(340, 270), (480, 400), (220, 180)])
def test_view_finder_includes_second_endoscopic_image(size):
    screen, secondary = render_monitor(), Box(40, 300, *size)
    screen[secondary.slices] = cv2.resize(get_synthetic_colon(400, 320).render(2)[0], size)
    finder = ViewFinder()
    for region in (finder(RgbImage(screen)), finder(RgbImage(render_monitor()))):  # also while it is dark
        assert region.intersection(secondary).area > 0.95 * secondary.area
        assert region.right >= 1880


def test_view_finder_returns_full_frame_and_empty_view_for_dark_start():
    finder, screen = ViewFinder(), render_monitor()
    screen[:, 560:] = 14
    assert finder(RgbImage(screen)) == (0, 0, 1920, 1080)
    assert finder.view.area == 0


def test_view_excludes_text_that_replaces_tissue():
    finder, full_screen = (
        ViewFinder(),
        RgbImage(cv2.resize(get_synthetic_colon(400, 320).render(2)[0], (1920, 1080))),
    )
    for _ in range(10):
        finder(full_screen)
    assert finder(RgbImage(render_monitor())).x < 100 and finder.view.x > 540


def test_region_ignores_dark_lumen_and_follows_layout_change():
    finder, dark = ViewFinder(), render_monitor()
    lit_region = finder(RgbImage(render_monitor()))
    dark[:, 1200:] = 14
    assert all(finder(RgbImage(dark)) == lit_region for _ in range(100))
    view_box = Box(40, 100, 1100, 880)
    moved = RgbImage(render_monitor(view_box))
    assert finder(moved).intersection(view_box).area > 0.96 * view_box.area
    assert [finder(moved) for _ in range(MEMORY_FRAMES)][-1] == ViewFinder()(moved)


def test_region_contains_real_polyps(data):
    from streamseg.datasets.layouts import open_dataset

    for sequence in open_dataset(data / "polypgen" / "train").sequences:
        finder = ViewFinder()
        for _, rgb, mask in sequence.iterate_labelled_images():
            assert mask[finder(RgbImage(rgb)).slices].sum() >= 0.97 * mask.sum()
