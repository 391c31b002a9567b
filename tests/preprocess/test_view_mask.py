"""Report images and --blank-outside show only the endoscopic view."""

import cv2
import numpy as np
import pytest
from PIL import Image

import streamseg
from streamseg.preprocess.view_mask import redact_frame
from streamseg.reports.training import write_training_report
from streamseg.types import Box
from streamseg.video.images import RgbImage
from streamseg.video.yuv import YuvImage
from tests.helpers.media import get_synthetic_colon, read_video
from tests.helpers.report_images import extract_images

VIEW = Box(240, 0, 400, 360)


MAGENTA = (255, 0, 255)  # absent from tissue and outlines, so leaked text can be counted


def draw_text(screen, text, origin, colour=MAGENTA, size=0.6):
    cv2.putText(screen, text, origin, cv2.FONT_HERSHEY_SIMPLEX, size, colour, 2)


def render_screen(seconds=2.0, panel=(240, 240, 240), panel_right=230):
    screen, mask = np.zeros((360, 640, 3), np.uint8), np.zeros((360, 640), np.uint8)
    screen[VIEW.slices], mask[VIEW.slices] = get_synthetic_colon(*VIEW[2:]).render(seconds)
    screen[:, 8:panel_right] = panel
    for text, origin in (
        ("DOE, JANE", (20, 30)),
        ("1961-04-02", (20, 52)),
        ("F", (180, 300)),
        ("62", (606, 18)),
    ):
        draw_text(screen, text, origin)
    return screen, mask


def count_text_pixels(rgb):
    red, green, blue = cv2.split(rgb.astype(np.int16))
    return np.count_nonzero(np.minimum(red, blue) - green > 90)


@pytest.mark.parametrize(
    "panel", [(240, 240, 240), (255, 255, 255), (225, 205, 170), (220, 140, 130), (30, 50, 110)]
)
@pytest.mark.parametrize("panel_right", [230, 246], ids=["separate", "adjacent"])
@pytest.mark.parametrize("style", ["flat", "noisy", "shaded", "yuv"])
def test_panel_and_corner_text_are_blanked(panel, panel_right, style):
    screen, polyp = render_screen(panel=panel, panel_right=panel_right)
    if style == "noisy":
        screen = (screen + np.random.default_rng(0).normal(0, 2, screen.shape)).clip(0, 255).astype(np.uint8)
    if style == "shaded":
        screen[:, :panel_right] = screen[:, :panel_right] * np.linspace(1, 0.6, 360)[:, None, None]
    image = YuvImage.from_image(RgbImage(screen)) if style == "yuv" else RgbImage(screen)
    rgb = redact_frame(image, image.bounds)[0].to_rgb()
    assert count_text_pixels(rgb) == 0 and rgb[:, :220].max() <= 1
    assert np.array_equal(rgb[polyp > 0], image.to_rgb()[polyp > 0])
    assert rgb[VIEW.slices].sum() > 0.9 * get_synthetic_colon(*VIEW[2:]).render(2.0)[0].sum()


@pytest.mark.parametrize("colour", [MAGENTA, (255, 255, 255), (0, 0, 0), (255, 255, 0)])
@pytest.mark.parametrize("size", [0.5, 0.9])
@pytest.mark.parametrize("reference_seconds", [1.7, 2.0], ids=["moving", "frozen"])
def test_short_static_text_over_view_is_blanked(colour, size, reference_seconds):
    screen, reference, ink = (
        render_screen()[0],
        render_screen(reference_seconds)[0],
        np.zeros((360, 640, 3), np.uint8),
    )
    for image, value in ((screen, colour), (reference, colour), (ink, (1, 1, 1))):
        draw_text(image, "Li Wu", (330, 300), value, size)
    canvas, _ = redact_frame(RgbImage(np.maximum(screen, 1)), VIEW, RgbImage(reference))
    assert not canvas.to_rgb()[ink > 0].any()
    assert canvas.to_rgb()[100:250, 300:600].all()


def test_second_view_is_kept():
    screen = render_screen()[0]
    screen[120:240, 40:190] = get_synthetic_colon(400, 320).render(2)[0][100:220, 150:300]
    rgb = redact_frame(RgbImage(screen), Box(0, 0, 640, 360))[0].to_rgb()
    assert np.array_equal(rgb[130:230, 50:180], screen[130:230, 50:180]) and count_text_pixels(rgb) == 0


def test_screen_without_view_is_blanked_entirely():
    screen = np.full((360, 640, 3), (225, 205, 170), np.uint8)
    draw_text(screen, "Wu", (300, 100))
    canvas, bounds = redact_frame(RgbImage(screen), Box(0, 0, 640, 360))
    assert bounds.area == 0 and not canvas.to_rgb().any()


@pytest.mark.parametrize("size", [(1, 1), (2, 700), (700, 2), (33, 17)])
def test_redact_frame_accepts_extreme_sizes(size):
    image = RgbImage(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    assert redact_frame(image, image.bounds, image)[0].bounds == image.bounds


@pytest.fixture
def dataset(tmp_path):
    """A video with text on a panel and over the view. Its masks are offset, so evaluation shows frames."""
    for directory in ("images", "masks"):
        (tmp_path / "videos/seq1" / directory).mkdir(parents=True)
    for index in range(8):
        screen, mask = render_screen(2 + index / 25)
        draw_text(screen, "Li Wu", (330, 320))
        Image.fromarray(screen).save(tmp_path / f"videos/seq1/images/{index}.png")
        Image.fromarray(255 * np.roll(mask, 30)).save(tmp_path / f"videos/seq1/masks/{index}.png")
    return tmp_path / "videos"


def assert_no_text(images):
    assert images and all(count_text_pixels(rgb) == 0 and rgb.mean() > 20 for rgb in images)


@pytest.mark.parametrize("crop", ["auto", "0,0,640,360"])
def test_run_outputs_contain_no_text(crop, dataset, tmp_path):
    output, report = tmp_path / "overlay.mp4", tmp_path / "report.html"
    streamseg.run(
        dataset / "seq1/images", output, report=report, blank_outside=True, crop=crop, sensitivity=1
    )
    assert_no_text(extract_images(report.read_text(encoding="utf-8")))
    assert_no_text([rgb for _, rgb in read_video(output)])


def test_evaluation_report_contains_no_text(dataset, segmenter, tmp_path):
    streamseg.evaluate(dataset, segmenter=segmenter, report=tmp_path / "report.html")
    assert_no_text(extract_images((tmp_path / "report.html").read_text(encoding="utf-8")))


def test_training_report_contains_no_text(dataset, tmp_path):
    rgb, reference = (
        np.asarray(Image.open(dataset / f"seq1/images/{index}.png").resize((384, 384))) for index in (0, 5)
    )
    empty, history = np.zeros((384, 384), bool), [{"step": 1, "loss": 1.0, "scores": {}}]
    write_training_report(tmp_path / "report.html", "model", history, [(rgb, empty, empty)], [reference])
    assert_no_text(extract_images((tmp_path / "report.html").read_text(encoding="utf-8")))
