"""Fast anti-aliased image resizing."""

import math

import cv2

from streamseg.types import Pixels


def resize_image(pixels: Pixels, width: int, height: int, *, smooth: bool = True) -> Pixels:
    """Resize `pixels`. `smooth` approximates INTER_AREA's anti-aliasing at a fraction of its cost."""
    downscale_factor = min(pixels.shape[1] / width, pixels.shape[0] / height)
    # A bilinear step covers a factor of two, and so does each halving, which OpenCV vectorises.
    halving_count = max(math.ceil(math.log2(downscale_factor / 2.2)), 0) if smooth else 0
    pixels = cv2.resize(pixels, (width << halving_count, height << halving_count))
    for step in reversed(range(halving_count)):
        pixels = cv2.resize(pixels, (width << step, height << step), interpolation=cv2.INTER_AREA)
    return pixels
