"""Random variants of an image. Both classes get the same degradations, so that none identifies a class."""

from random import Random

import cv2
import numpy as np

from streamseg.types import Pixels
from streamseg.video.scaling import resize_image


def darken(rgb: Pixels, rng: Random) -> Pixels:
    return cv2.convertScaleAbs(rgb, alpha=rng.uniform(0.15, 0.6))


def overexpose(rgb: Pixels, rng: Random) -> Pixels:
    return cv2.convertScaleAbs(rgb, alpha=rng.uniform(1.2, 2))


def blur(rgb: Pixels, rng: Random) -> Pixels:
    return cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.4, 2.5) * len(rgb) / 64)


def apply_red_out(rgb: Pixels, rng: Random) -> Pixels:
    colour = np.full_like(rgb, (rng.randint(140, 255), rng.randint(10, 100), rng.randint(0, 70)))
    opacity = rng.uniform(0.5, 0.95)
    return cv2.addWeighted(blur(rgb, rng), 1 - opacity, colour, opacity, 0)


def apply_dye(rgb: Pixels, rng: Random) -> Pixels:
    """Stain smooth random patches blue, as indigo carmine does."""
    gains = np.diag([rng.uniform(0.1, 0.6), rng.uniform(0.6, 1.1), rng.uniform(1, 1.7)])
    cells = np.random.default_rng(rng.getrandbits(32)).normal(rng.uniform(0.2, 1), 0.6, (5, 5))
    opacity = cv2.resize(cells.astype(np.float32), rgb.shape[1::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)
    return cv2.blendLinear(cv2.transform(rgb, gains), rgb, opacity, 1 - opacity)


def apply_narrow_band(rgb: Pixels, rng: Random) -> Pixels:
    """Display green as red, and blue as green and blue, as narrow-band imaging does."""
    red = rng.uniform(0, 0.4)
    matrix = np.array([[red, 1 - red, 0], [0.1, 0.3, 0.6], [0, 0.2, 0.8]])
    gains = np.array([[rng.uniform(0.7, 1.15)], [rng.uniform(0.95, 1.3)], [rng.uniform(0.8, 1.25)]])
    return cv2.transform(rgb, matrix * gains)


def change_tone(rgb: Pixels, rng: Random) -> Pixels:
    """Vary the gamma, and with it the contrast and the saturation, as video processors do."""
    curve = 255 * rng.uniform(0.9, 1.3) * np.linspace(0, 1, 256) ** (2 ** rng.uniform(-0.6, 1.3))
    return cv2.LUT(rgb, curve.clip(0, 255).astype(np.uint8))


def add_instrument(rgb: Pixels, rng: Random) -> Pixels:
    """Draw a tapering catheter that enters from the border, sometimes towards a stained patch."""
    side, rgb = len(rgb), rgb.copy()
    angle, half_width = rng.uniform(0, 2 * np.pi), rng.uniform(0.03, 0.13)
    direction, normal = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    base, tip = 0.5 + 0.7 * direction, np.array([rng.uniform(0.25, 0.75), rng.uniform(0.25, 0.75)])
    if rng.random() < 0.4:
        axes = [round(side * rng.uniform(0.08, 0.25)) for _ in range(2)]
        patch = cv2.ellipse(np.zeros_like(rgb), (tip * side).astype(int), axes, 0, 0, 360, (1, 1, 1), -1)
        cv2.copyTo(cv2.transform(rgb, np.diag([0.4, 1, rng.uniform(0.8, 1.8)])), patch, rgb)
    colour = np.array([rng.uniform(rng.choice((0.2, 0.8)), 1) for _ in range(3)]) * rng.uniform(90, 230)
    for width, gain in ((half_width, 1), (half_width / 2, rng.uniform(1, 1.6))):
        offset = width * normal
        corners = np.array([base + offset, tip + offset / 3, tip - offset / 3, base - offset]) * side
        cv2.fillConvexPoly(rgb, corners.astype(np.int32), (gain * colour).tolist(), cv2.LINE_AA)
    return rgb


def add_water(rgb: Pixels, rng: Random) -> Pixels:
    """Overlay the grey-white streaks of a water jet or a smeared lens."""
    generator, size = np.random.default_rng(rng.getrandbits(32)), rgb.shape[1::-1]
    coarse, fine = (
        cv2.resize(generator.standard_normal(shape, np.float32), size, interpolation=cv2.INTER_CUBIC)
        for shape in ((3, 3), (rng.randint(5, 14), rng.randint(5, 14)))
    )
    opacity = (0.35 * coarse + 0.2 * fine + rng.uniform(0, 0.5)).clip(0, 1)
    water = np.full_like(rgb, [rng.randint(200, 255) for _ in range(3)])
    return cv2.blendLinear(water, darken(rgb, rng) if rng.random() < 0.5 else rgb, opacity, 1 - opacity)


def place_on_monitor(rgb: Pixels, rng: Random) -> Pixels:
    """Shrink the image onto a screen with text, a position inset and a picture-in-picture."""
    side = len(rgb)
    background = [rng.randint(0, 20)] * 3 if rng.random() < 0.7 else [rng.randint(0, 110) for _ in range(3)]
    screen = np.full((side, side, 3), background, np.uint8)
    width, height = round(side * rng.uniform(0.45, 0.85)), round(side * rng.uniform(0.7, 1))
    x, y = rng.randint((side - width) // 2, side - width), rng.randint(0, side - height)
    for _ in range(rng.randint(0, 10)):
        row = rng.randrange(side)
        screen[row, 1 : rng.randint(2, x + 2)] = rng.randint(60, 200)
    if rng.random() < 0.4:
        screen[-side // 3 :, :x] = 20, rng.randint(120, 200), 110
    if rng.random() < 0.3:
        screen[side // 3 : side // 3 + side // 4, :x] = resize_image(rgb, x, side // 4)
    screen[y : y + height, x : x + width] = resize_image(rgb, width, height)
    return screen


DEGRADATIONS = {
    "dark": darken,
    "overexposed": overexpose,
    "blurred": blur,
    "red-out": apply_red_out,
    "dyed": apply_dye,
    "narrow-band": apply_narrow_band,
    "instrument": add_instrument,
    "water": add_water,
    "whole monitor": place_on_monitor,
}


def augment_image(rgb: Pixels, side: int, rng: Random, *, in_body: bool) -> Pixels:
    """Return a random variant of `side` × `side` pixels."""
    if rng.random() < 0.7:
        height, width = (round(length * rng.uniform(0.55, 1)) for length in rgb.shape[:2])
        y, x = rng.randint(0, rgb.shape[0] - height), rng.randint(0, rgb.shape[1] - width)
        rgb = rgb[y : y + height, x : x + width]
    rgb = np.ascontiguousarray(np.rot90(resize_image(rgb, side, side), rng.randrange(4)))
    # A red-out is inside by definition.
    for probability, degrade in (
        (0.12, apply_dye),
        (0.12, apply_narrow_band),
        (0.04 * in_body, apply_red_out),
    ):
        if rng.random() < probability:
            rgb = degrade(rgb, rng)
            break
    else:
        if not in_body and rng.random() < 0.25:  # the few photographs must cover warm scenes too
            rgb = cv2.transform(
                rgb, np.diag([rng.uniform(1, 1.3), rng.uniform(0.7, 1), rng.uniform(0.55, 1)])
            )
    for probability, degrade in (
        (0.4, change_tone),
        (0.2, add_instrument),
        (0.08, add_water),
        (0.08, darken),
        (0.06, overexpose),
        (0.1, blur),
    ):
        if rng.random() < probability:
            rgb = degrade(rgb, rng)
    if rng.random() < 0.3:
        offsets = np.abs(np.linspace(-1, 1, side, dtype=np.float32))
        distance = (
            np.hypot.outer(offsets, offsets) * 1.4 if rng.random() < 0.4 else np.add.outer(offsets, offsets)
        )
        rgb = cv2.copyTo(rgb, (distance < rng.uniform(1.4, 1.8)).view(np.uint8))
    if rng.random() < 0.2:
        rgb = place_on_monitor(rgb, rng)
    if rng.random() < 0.2:
        _, encoded = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, rng.randint(60, 95)])
        rgb = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    return rgb


def draw_featureless_image(rng: Random) -> Pixels:
    """Draw a flat or noisy image with a few discs. It is no evidence of a room, so it counts as inside."""
    generator = np.random.default_rng(rng.getrandbits(32))
    colour = generator.integers(0, 256, 3) * rng.choice((0, 0.3, 1, 1, 1))
    noise = generator.standard_normal((64, 64, 3), np.float32) * rng.choice((0, 0, 3, 10, 30, 70))
    rgb = (colour + noise).clip(0, 255).astype(np.uint8)
    for _ in range(rng.randrange(3)):
        centre = rng.randrange(64), rng.randrange(64)
        cv2.circle(rgb, centre, rng.randint(3, 20), generator.integers(0, 256, 3).tolist(), -1, cv2.LINE_AA)
    return place_on_monitor(rgb, rng) if rng.random() < 0.2 else rgb
