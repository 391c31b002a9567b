"""Resizing to the network's input."""

import cv2
import numpy as np
import pytest

from streamseg.types import Box
from streamseg.video.images import RgbImage
from streamseg.video.scaling import resize_image
from streamseg.video.yuv import YuvImage
from tests.helpers.noise import create_smooth_noise


@pytest.mark.parametrize("size", [(300, 200), (1351, 1080), (3840, 2160)])
def test_resize_image_approximates_area_interpolation(size):
    rng = np.random.default_rng(0)
    pixels = (
        (200 * create_smooth_noise(rng, *size) + rng.integers(50, size=size[::-1]))
        .clip(0, 255)
        .astype(np.uint8)
    )
    difference = cv2.absdiff(
        resize_image(pixels, 128, 128), cv2.resize(pixels, (128, 128), interpolation=cv2.INTER_AREA)
    )
    assert difference.mean() < 5  # picking single pixels gives 12


@pytest.mark.parametrize("seed", range(8))
def test_yuv_and_rgb_images_resize_identically(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(300, 700, 2).tolist()
    rgb = RgbImage((255 * create_smooth_noise(rng, width, height, 3)).clip(0, 255).astype(np.uint8))
    region = Box(*rng.integers(0, 40, 2).tolist(), *rng.integers(150, 260, 2).tolist())
    yuv = YuvImage.from_image(rgb)
    assert cv2.absdiff(yuv.crop_and_resize(region, 64, 64), rgb.crop_and_resize(region, 64, 64)).mean() < 1.5
    assert cv2.absdiff(yuv.to_rgb(), rgb.pixels).mean() < 1.5
