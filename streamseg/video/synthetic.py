"""A rendered colonoscopy, for the demo, benchmarks and engine checks. No segmenter is trained on it."""

import math

import cv2
import numpy as np

from streamseg.types import FloatMap, Mask, Pixels

CYCLE_SECONDS = 6.0  # the period of the camera's motion towards the polyp and back
_SCENE_SIZE = 768


class SyntheticColon:
    """A shaded height map of a colon wall with one polyp, seen through a moving octagonal view."""

    def __init__(self, width: int = 720, height: int = 576) -> None:
        self._size = width, height
        self._scene, self._polyp = _render_scene()
        x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
        x *= max(width / height / 1.25, 1)  # a wide monitor has black beside the endoscopic view
        inside = (np.abs(x) < 0.98) & (np.abs(y) < 0.98) & (np.abs(x) + np.abs(y) < 1.62)
        light = (255 * inside * np.clip(1 - 0.22 * (x**2 + y**2), 0, 1)).astype(np.uint8)
        self._light = cv2.merge([light] * 3)

    def render(self, seconds: float) -> tuple[Pixels, Mask]:
        """Return the RGB frame at `seconds`, and the polyp's mask."""
        phase = 2 * math.pi * seconds / CYCLE_SECONDS
        proximity = (1 - math.cos(phase)) / 2
        centre = (
            _SCENE_SIZE * (0.5 + 0.07 * proximity + 0.02 * math.sin(2 * phase)),
            _SCENE_SIZE * (0.5 + 0.06 * proximity),
        )
        width, height = self._size
        zoom = height / _SCENE_SIZE * (1.4 + 0.6 * proximity)
        transform = cv2.getRotationMatrix2D(centre, 14 * math.sin(phase), zoom)
        transform[:, 2] += np.subtract((width / 2, height / 2), centre)
        rgb = cv2.warpAffine(self._scene, transform, self._size, borderMode=cv2.BORDER_REFLECT)
        return cv2.multiply(rgb, self._light, scale=1 / 255), cv2.warpAffine(
            self._polyp, transform, self._size
        ) > 127


def _render_scene() -> tuple[Pixels, Pixels]:
    rng = np.random.default_rng(7)

    def create_noise(grid_size: int) -> FloatMap:
        coarse = rng.standard_normal((grid_size, grid_size), np.float32)
        return cv2.resize(coarse, (_SCENE_SIZE, _SCENE_SIZE), interpolation=cv2.INTER_CUBIC)

    x, y = np.meshgrid(*[np.linspace(0, 1, _SCENE_SIZE, dtype=np.float32)] * 2)
    lumen_distance = np.hypot(x - 0.36, (y - 0.33) * 1.1) * (1 + 0.06 * create_noise(5)) + 1e-3
    ring = (2.4 * np.log(lumen_distance) + 0.08 * create_noise(4)) % 1
    folds = cv2.GaussianBlur((1 - ring) ** 3 * np.exp(-((lumen_distance / 0.3) ** 4)), (0, 0), 2)

    polyp_distance = np.hypot((x - 0.6) / 0.105, (y - 0.59) / 0.09) * (1 + 0.035 * create_noise(14))
    dome = cv2.GaussianBlur(np.sqrt(np.clip(1 - polyp_distance**2, 0, 1)), (0, 0), 1.5)
    polyp = cv2.GaussianBlur((polyp_distance < 1).astype(np.float32), (0, 0), 1.5)
    pits = create_noise(170)
    height_map = (
        16 * folds
        + 4 * create_noise(8)
        + dome * (62 + 1.2 * create_noise(30))
        + 0.07 * pits * (1 + 2 * polyp)
    )

    slope_y, slope_x = np.gradient(height_map)
    diffuse_light = (1 + 0.2 * slope_x + 0.3 * slope_y) / np.sqrt(1.13 * (1 + slope_x**2 + slope_y**2))
    shadow = np.exp(-((np.clip(np.hypot((x - 0.59) / 0.105, (y - 0.578) / 0.09) - 1, 0, None) / 0.16) ** 2))
    depth = (1 - np.exp(-((lumen_distance / 0.19) ** 2))) * (0.86 + 0.3 * folds)
    brightness = (0.5 + 0.55 * diffuse_light.clip(0, 1)) * (
        depth * (1 - 0.5 * shadow) * (1 - polyp) + 0.98 * polyp
    )

    vessels = sum(
        np.exp(-((create_noise(grid_size) + 0.25 * create_noise(60)) ** 2) / 0.006)
        * (0.6 + 0.4 * create_noise(6)).clip(0, 1)
        for grid_size in (11, 22)
    )
    redness = (1 - polyp) * (0.2 * vessels + 0.04 * create_noise(24)) + polyp * (
        0.16 + 0.05 * pits + 0.05 * create_noise(40)
    )
    colour = np.array((240, 156, 126)) * (1 - redness[..., None] * (0.15, 1, 0.85))
    specular = np.clip((diffuse_light - 0.992) / 0.005, 0, 1) * np.maximum(polyp, create_noise(16) > 1.2)
    scene = colour * brightness[..., None].clip(0.02) ** (0.85, 1.15, 1.2) + 200 * specular[..., None]
    return cv2.GaussianBlur(scene.clip(0, 255).astype(np.uint8), (0, 0), 0.8), (255 * polyp).astype(np.uint8)
