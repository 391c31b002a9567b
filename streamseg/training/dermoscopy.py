"""Augmentations that simulate dermoscopy artefacts: hair, rulers and vignetting."""

import cv2
import numpy as np
from numpy.random import Generator

from streamseg.types import Pixels

_SUBPIXEL_BITS = 3


def draw_hair(rgb: Pixels, rng: Generator) -> Pixels:
    size = len(rgb)
    along = np.linspace(0, 1, 12)[:, None]
    strands = [
        (1 - along) ** 2 * start + 2 * along * (1 - along) * control_point + along**2 * end
        for start, control_point, end in size * rng.uniform(-0.2, 1.2, (rng.integers(2, 16), 3, 2))
    ]
    intensity = rng.uniform(10, 90) if rng.random() < 0.85 else rng.uniform(170, 210)
    return _draw_lines(rgb, np.array(strands), intensity * np.array([1.2, 0.9, 0.8]), rng)


def draw_ruler(rgb: Pixels, rng: Generator) -> Pixels:
    size, angle = len(rgb), rng.uniform(0, 2 * np.pi)
    along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    tick_indices = np.arange(-15, 16)[:, None]
    tick_starts = size * (
        0.5 + across * rng.uniform(0.2, 0.42) + along * tick_indices * rng.uniform(0.015, 0.06)
    )
    tick_ends = tick_starts + across * size * rng.uniform(0.02, 0.06) * (1 + (tick_indices % 5 == 0))
    return _draw_lines(rgb, np.stack([tick_starts, tick_ends], 1), np.full(3, rng.uniform(0, 60)), rng)


def apply_vignette(rgb: Pixels, mask: Pixels, rng: Generator) -> tuple[Pixels, Pixels]:
    """Apply radial light falloff and the black border of the lens barrel."""
    x, y = ((np.linspace(-1, 1, len(rgb)) + rng.uniform(-0.06, 0.06)).astype(np.float32) for _ in range(2))
    # A circular aperture becomes elliptical when the image is resized to a square.
    aspect_factor = float(np.exp(rng.uniform(-0.2, 0.2)))
    radius = np.hypot(x[None] * aspect_factor, y[:, None] / aspect_factor) / rng.uniform(0.9, 1.4)
    inside = ((1 - radius) / rng.uniform(0.02, 0.25) + 0.5).clip(0, 1)
    light = inside * (1 - rng.uniform(0, 0.4) * radius**2)
    lit = rgb * light[..., None] + ((1 - inside) * rng.uniform(0, 30))[..., None]
    return lit.clip(0, 255).astype(np.uint8), mask * (inside > 0.3)


def _draw_lines(rgb: Pixels, lines: np.ndarray, colour: np.ndarray, rng: Generator) -> Pixels:
    points = list((lines * 2**_SUBPIXEL_BITS).astype(np.int32))
    rendered = cv2.polylines(rgb.copy(), points, False, colour.tolist(), 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    opacity = rng.uniform(0.25, 0.8)
    return cv2.addWeighted(rendered, opacity, rgb, 1 - opacity, 0)
