"""Finding the label values of a set of mask files, apart from compression noise and anti-aliasing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from streamseg.datasets.masks import MaskImage, read_mask_image
from streamseg.errors import StreamsegError
from streamseg.types import Mask, Pixels

Label = tuple[int, ...]  # R, G and B. The grey value v is (v, v, v).

NOISE_FRACTION = 1 / 8  # of the value range: lossy values that are closer than this are one label
_MIN_REGION_PIXELS = 16
_MAX_EDGE_VALUES = 8  # a lossless file with more non-uniform values than this was resampled or compressed


@dataclass
class LabelSurvey:
    """Accumulates the labels of mask images."""

    file_count: int = 0
    corner_counts: Counter[Label] = field(default_factory=Counter)  # files with this value in every corner
    palette_colors: dict[int, set[Label]] = field(default_factory=dict)  # by palette index
    _exact_labels: set[Label] = field(default_factory=set)
    _thin_labels: set[Label] = field(default_factory=set)  # exact, but filling no 3×3 region
    _lossy_labels: Counter[Label] = field(default_factory=Counter)
    _lossy_peaks: set[Label] = field(default_factory=set)
    _has_antialiasing: bool = False

    def add_image(self, image: MaskImage) -> None:
        pixels = image.pixels
        values = set(count_values(pixels))
        self.file_count += 1
        corners = pixels[[0, 0, -1, -1], [0, -1, 0, -1]].reshape(4, -1).astype(int)
        if np.ptp(corners, axis=0).max() <= NOISE_FRACTION * _get_value_range(values):
            self.corner_counts[tuple(np.broadcast_to(corners[0], 3).tolist())] += 1
        palette = list(batched(image.palette, 3))
        for color in values.intersection(palette):  # a colour's later entries are padding
            self.palette_colors.setdefault(palette.index(color), set()).add(color)
        if image.is_jpeg or _is_resampled(pixels, values):
            self._has_antialiasing |= not image.is_jpeg
            self._lossy_labels.update(_find_lossy_labels(image, _get_value_range(values)))
            self._lossy_peaks.add(max(values, key=get_brightness))
            return
        solid_values = values & {(0, 0, 0), (1, 1, 1), (255, 255, 255)} | values & self._exact_labels
        if solid_values != values:
            solid_values |= _find_uniform_values(pixels, 3)
        self._exact_labels |= solid_values
        self._thin_labels |= values - solid_values

    @property
    def has_graded_values(self) -> bool:
        """Whether any file is compressed, anti-aliased or otherwise not piecewise constant."""
        return bool(self._lossy_peaks)

    def get_labels(self) -> list[Label]:
        """Return the distinct labels, darkest first."""
        labels = set(self._exact_labels)
        if not self._has_antialiasing:  # otherwise they are the edge values of a very small region
            labels |= self._thin_labels
        tolerance = NOISE_FRACTION * _get_value_range({*labels, *self._lossy_labels, *self._lossy_peaks})
        labels = _merge_labels(labels, (label for label, _ in self._lossy_labels.most_common()), tolerance)
        if len(labels) < 2 and self._lossy_peaks:  # every region is too small to have a uniform interior
            labels = _merge_labels(labels, [max(self._lossy_peaks, key=get_brightness)], tolerance)
        return sorted(labels, key=get_brightness)

    def find_label(self, value: Label | str, labels: list[Label]) -> Label | None:
        """Return the member of `labels` that a user's `value` names, or None."""
        if isinstance(value, str):  # a class name
            return None
        colors = self.palette_colors.get(value[0], set()) if len(set(value)) == 1 else set()
        if value in labels:
            if other_colors := colors - {value}:
                indices = [index for index, each in self.palette_colors.items() if value in each]
                raise StreamsegError(
                    f"the label {value[0]} is ambiguous: it is a palette index, whose colour is "
                    f"#{bytes(min(other_colors)).hex()}, and also the grey value of the palette indices "
                    f"{indices}; give that colour, or one of those indices"
                )
            return value
        if len(colors) == 1:
            return next((color for color in colors if color in labels), None)
        tolerance = NOISE_FRACTION * _get_value_range(labels)
        lossy_labels = (label for label in labels if label not in self._exact_labels | self._thin_labels)
        return next((label for label in lossy_labels if _get_distance(label, value) <= tolerance), None)


def read_mask_images(paths: Iterable[Path]) -> Iterator[MaskImage]:
    """Skip unreadable files: each is reported when its own frame is read."""
    for path in paths:
        with suppress(StreamsegError):
            yield read_mask_image(path)


def get_brightness(label: Label) -> tuple[int, ...]:
    return max(label), sum(label), *label


def count_values(pixels: Pixels, selection: Mask | None = None) -> Counter[Label]:
    """Count the pixels of each value, among the `selection` if one is given."""
    values, run_indices, run_lengths = encode_runs(pixels if selection is None else pixels[selection][None])
    counts = np.bincount(run_indices, run_lengths).astype(int)
    return Counter(dict(zip(map(tuple, values.tolist()), counts.tolist(), strict=True)))


def encode_runs(pixels: Pixels) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Run-length encode an image, so that later work is per run and not per pixel.

    Returns:
        The distinct values as a K×3 array, each run's index into them, and each run's length.
    """
    if not pixels.size:
        return np.zeros((0, 3), int), np.zeros(0, int), np.zeros(0, int)
    is_color = pixels.ndim == 3
    codes = (cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA).view(np.uint32) if is_color else pixels).ravel()
    starts = np.append(0, np.flatnonzero(codes[1:] != codes[:-1]) + 1)
    distinct, run_indices = np.unique(codes[starts], return_inverse=True)
    values = distinct.view(np.uint8).reshape(-1, 4)[:, :3] if is_color else np.repeat(distinct[:, None], 3, 1)
    return values.astype(int), run_indices, np.diff(starts, append=codes.size)


def _is_resampled(pixels: Pixels, values: set[Label]) -> bool:
    """Whether a lossless file holds anti-aliased edges or the noise of an earlier compression."""
    value_range = _get_value_range(values)
    if len(values) <= 3 or value_range < 16:
        return False
    if len(values) > 2 * len(_find_uniform_values(pixels, 3)) + _MAX_EDGE_VALUES:
        return True
    # A 9×9 window is larger than a JPEG block, which can be uniform by chance.
    uniform_values = _find_uniform_values(pixels, 9 if len(values) > _MAX_EDGE_VALUES else 3)
    extremes = min(values, key=get_brightness), max(values, key=get_brightness)
    match_counts = [
        sum(_get_distance(value, extreme) <= NOISE_FRACTION * value_range for value in uniform_values)
        for extreme in extremes
    ]
    return max(match_counts) == 1 and sum(match_counts) == len(uniform_values)


def _find_uniform_values(pixels: Pixels, window_size: int) -> set[Label]:
    return set(count_values(pixels, _find_uniform_pixels(pixels, window_size, 0)))


def _find_uniform_pixels(pixels: Pixels, window_size: int, max_range: float) -> Mask:
    ranges = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((window_size, window_size), np.uint8))
    if ranges.ndim == 3:
        ranges = np.maximum.reduce(cv2.split(ranges))
    return np.asarray(ranges <= int(max_range))


def _find_lossy_labels(image: MaskImage, value_range: int) -> dict[Label, int]:
    """Return the most frequent value of each nearly uniform region, with its pixel count."""
    tolerance = NOISE_FRACTION * value_range
    # Compression leaves more noise inside a region. Without it, a tighter limit rejects a blurred peak.
    pixels, is_noisy = image.pixels, image.is_jpeg or image.pixels.ndim == 3
    counts = count_values(pixels, _find_uniform_pixels(pixels, 5, tolerance / (2 if is_noisy else 8)))
    frequent_values = (value for value, count in counts.most_common() if count >= _MIN_REGION_PIXELS)
    labels = _merge_labels(set(), frequent_values, tolerance)
    return {_round_to_limits(label) if 127 < value_range <= 255 else label: counts[label] for label in labels}


def _round_to_limits(label: Label) -> Label:
    """Undo JPEG's rounding, which stores pure red as (254, 0, 0)."""
    return tuple(0 if channel <= 4 else 255 if channel >= 251 else channel for channel in label)


def _merge_labels(labels: set[Label], candidates: Iterable[Label], tolerance: float) -> set[Label]:
    merged = set(labels)
    for candidate in candidates:
        if all(_get_distance(candidate, label) > tolerance for label in merged):
            merged.add(candidate)
    return merged


def _get_distance(first: Label, second: Label) -> int:
    return max(abs(a - b) for a, b in zip(first, second, strict=True))


def _get_value_range(values: Iterable[Label]) -> int:
    return max((max(channel) - min(channel) for channel in zip(*values, strict=True)), default=0)
