"""Photometric augmentations, which do not change the mask."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from streamseg.types import Pixels


def change_contrast(rgb: Pixels, rng: Generator) -> Pixels:
    contrast = math.exp(rng.uniform(-0.4, 0.4))
    brightness = (1 - contrast) * np.mean(cv2.mean(rgb)[:3]) + rng.uniform(-20, 20)
    return cv2.addWeighted(rgb, contrast, rgb, 0, float(brightness))


def shift_hue(rgb: Pixels, rng: Generator) -> Pixels:
    """Rotate colours about the grey axis by up to 20 degrees."""
    rotation, _ = cv2.Rodrigues(np.full(3, rng.uniform(-0.35, 0.35) / math.sqrt(3)))
    return cv2.transform(rgb, rotation)


def equalise_histogram(rgb: Pixels, rng: Generator) -> Pixels:
    """Apply CLAHE to the luma channel."""
    luma, *chroma = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb))
    luma = cv2.createCLAHE(rng.uniform(1, 3), (4, 4)).apply(luma)
    return cv2.cvtColor(cv2.merge([luma, *chroma]), cv2.COLOR_YCrCb2RGB)


def exchange_colour(rgb: Pixels, other: Pixels) -> Pixels:
    """Apply the colour balance of `other`, which decorrelates a site's colours from its labels."""
    source_mean, target_mean = (np.array(cv2.mean(image)[:3]) + 8 for image in (rgb, other))
    return cv2.transform(rgb, np.diag(target_mean / source_mean * source_mean.sum() / target_mean.sum()))


def jitter_colour(rgb: Pixels, rng: Generator) -> Pixels:
    saturation = rng.uniform(0.65, 1.3)
    rgb = cv2.transform(rgb, saturation * np.eye(3) + (1 - saturation) / 3)
    gamma = np.exp(rng.uniform(-0.35, 0.35) + rng.uniform(-0.08, 0.08, 3))
    gain = np.exp(rng.uniform(-0.3, 0.2) + rng.uniform(-0.08, 0.08, 3))
    curves = 255 * gain * np.linspace(0, 1, 256)[:, None, None] ** gamma
    return cv2.LUT(rgb, curves.clip(0, 255).astype(np.uint8))


def apply_random_blur(rgb: Pixels, rng: Generator) -> Pixels:
    """Apply motion blur, defocus blur or sharpening."""
    kind = rng.integers(3)
    if kind == 0:
        radius = int(rng.integers(1, 6))
        kernel = np.zeros((2 * radius + 1,) * 2, np.float32)
        offset = int(rng.integers(2 * radius + 1))
        cv2.line(kernel, (0, offset), (2 * radius, 2 * radius - offset), 1.0)
        return cv2.filter2D(rgb, -1, np.rot90(kernel, int(rng.integers(2))) / kernel.sum())
    blurred = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.5, 1.8))
    return blurred if kind == 1 else cv2.addWeighted(rgb, 2, blurred, -1, 0)


def apply_median_blur(rgb: Pixels, _: Generator) -> Pixels:
    return cv2.medianBlur(rgb, 3)


def convert_to_grey(rgb: Pixels, _: Generator) -> Pixels:
    return cv2.transform(rgb, np.tile((0.299, 0.587, 0.114), (3, 1)))


def shuffle_channels(rgb: Pixels, rng: Generator) -> Pixels:
    return cv2.transform(rgb, rng.permutation(np.eye(3)))


def add_noise(rgb: Pixels, rng: Generator) -> Pixels:
    noise = rng.standard_normal(rgb.shape, np.float32) * rng.uniform(3, 7)
    return cv2.add(rgb, noise, dtype=cv2.CV_8U)


def apply_cutout(rgb: Pixels, rng: Generator) -> Pixels:
    """Occlude random squares with black."""
    rgb, side = rgb.copy(), len(rgb) // 8
    for x, y in rng.integers(len(rgb) - side, size=(rng.integers(1, 9), 2)):
        rgb[y : y + side, x : x + side] = 0
    return rgb
