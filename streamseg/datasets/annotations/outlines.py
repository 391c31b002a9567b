"""The outlines that annotation formats store, and their rasterization."""

import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamseg.types import Box, Mask

MAX_COORDINATE = 100_000  # the time and memory to rasterize a polygon grow with its perimeter

Size = tuple[int, int]  # width and height
Points = NDArray[np.float64]  # N×2: x and y


class Polygons(NamedTuple):
    """The union of polygons, rasterized by COCO's rule."""

    parts: list[Points]

    def rasterize(self, size: Size) -> Mask:
        from pycocotools import mask as coco_mask

        encoded = coco_mask.frPyObjects([part.ravel().tolist() for part in self.parts], size[1], size[0])
        counts = decode_coco_counts(coco_mask.merge(encoded)["counts"].decode())
        return RunLengths(np.array(counts), Box(0, 0, *size), "F").rasterize(size)


class RunLengths(NamedTuple):
    """Alternating counts of background and foreground pixels in `region`."""

    counts: NDArray[Any]
    region: Box
    order: Literal["C", "F"]  # row-major or column-major

    def rasterize(self, size: Size) -> Mask:
        if self.region.intersection(Box(0, 0, *size)) != self.region:
            raise ValueError(f"the mask at {tuple(self.region)} exceeds the {size[0]}×{size[1]} frame")
        mask = np.zeros(size[::-1], np.bool_)
        pixels = np.repeat(np.arange(len(self.counts)) % 2 == 1, self.counts)
        mask[self.region.slices] = pixels.reshape(self.region.height, self.region.width, order=self.order)
        return mask


def create_run_lengths(counts: Iterable[int], region: Box, order: Literal["C", "F"]) -> RunLengths:
    """Validate that `counts` cover exactly `region`."""
    values = list(map(int, counts))
    if min(*region, *values) < 0 or sum(values) != region.area:
        raise ValueError(
            f"the run lengths must be non-negative and sum to {region.width}×{region.height}, "
            f"but they sum to {sum(values):,}"
        )
    return RunLengths(np.array(values, np.int32), region, order)


def decode_coco_counts(text: str) -> list[int]:
    """Decode COCO's compressed counts. pycocotools does not expose them, so it cannot validate them."""
    counts: list[int] = []
    value = shift = 0
    for character in text:
        if not 0 <= (code := ord(character) - 48) < 64 or shift > 35:
            raise ValueError(f"counts is not a COCO run-length string at {character!r}")
        value |= (code & 31) << shift
        shift += 5
        if not code & 32:
            value -= (1 << shift) if code & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def parse_coordinates(values: Iterable[Any]) -> list[float]:
    coordinates = list(map(float, values))
    for coordinate in coordinates:
        if not abs(coordinate) <= MAX_COORDINATE:
            raise ValueError(f"the coordinate {coordinate} is not within ±{MAX_COORDINATE:,}")
    return coordinates


def parse_polygon(values: Iterable[Any]) -> Points:
    """Parse x1, y1, x2, y2, …"""
    coordinates = parse_coordinates(values)
    if len(coordinates) < 6 or len(coordinates) % 2:
        raise ValueError(f"a polygon needs three or more x, y pairs, not {len(coordinates)} numbers")
    return np.reshape(coordinates, (-1, 2))


def rotate_points(points: Points, origin: tuple[float, float], degrees: float) -> Points:
    """Rotate clockwise in image coordinates."""
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.asarray((points - origin) @ np.array([[cosine, sine], [-sine, cosine]]) + origin)


def create_ellipse(center: tuple[float, float], radii: tuple[float, float], degrees: float) -> Polygons:
    angles = np.linspace(0, 2 * math.pi, 128, endpoint=False)
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * radii + center
    return Polygons([rotate_points(points, center, degrees)])
