"""Perceptual hashes that identify a model's training images after resizing or recompression."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from streamseg.types import Box, ImageBuffer

FINGERPRINT_GROUP = "fingerprints"  # of arrays in a model file
BIT_COUNT = 192
MAX_DIFFERING_BITS = 44  # unrelated images differ in about half of them
# In dark or blurred tissue an inset's edge determines many bits, so low texture needs a closer match.
SUFFICIENT_TEXTURE = 2.0  # grey levels
MIN_TEXTURE = 0.25  # images below this are blank, and would all match each other

_SIDE = 32
# The lowest DCT frequencies on both axes. Single-axis terms mostly encode lighting and borders.
_ROWS, _COLUMNS = (
    np.array(sorted(np.ndindex(20, 20), key=lambda frequency: np.hypot(*np.add(frequency, 1)))[:BIT_COUNT]).T
    + 1
)


class Seen(IntEnum):
    NO = 0
    TRAINING = 1
    VALIDATION = 2  # not trained on, but used for model selection
    SAME_VIDEO = 3  # not recognised itself, unlike other frames of its video


def compute_fingerprint(image: ImageBuffer) -> bytes:
    return _analyze_image(image)[0]


def build_fingerprint_arrays(
    training: Iterable[bytes], validation: Iterable[bytes]
) -> dict[str, NDArray[Any]]:
    """Return an array group for `save_model`, sorted so that it does not reveal the frame order."""
    return {
        _get_array_name(split): np.frombuffer(b"".join(sorted(fingerprints)), np.uint8).reshape(
            -1, BIT_COUNT // 8
        )
        for split, fingerprints in ((Seen.TRAINING, training), (Seen.VALIDATION, validation))
    }


class FingerprintIndex:
    """Nearest-neighbour lookup of fingerprints. Falsy if `arrays` holds none in a supported format."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        stored = {split: arrays.get(_get_array_name(split)) for split in (Seen.TRAINING, Seen.VALIDATION)}
        self._fingerprints = {
            split: np.ascontiguousarray(fingerprints.view(np.uint64).T)
            for split, fingerprints in stored.items()
            if fingerprints is not None
            and fingerprints.size
            and fingerprints.dtype == np.uint8
            and fingerprints.shape[1:] == (BIT_COUNT // 8,)
        }

    def __bool__(self) -> bool:
        return bool(self._fingerprints)

    def find_match(self, image: ImageBuffer) -> Seen:
        bits, texture = _analyze_image(image)
        if texture >= MIN_TEXTURE:
            query = np.frombuffer(bits, np.uint64)[:, None]
            max_distance = MAX_DIFFERING_BITS * min(texture / SUFFICIENT_TEXTURE, 1)
            for split, fingerprints in self._fingerprints.items():
                if np.bitwise_count(fingerprints ^ query).sum(axis=0).min() <= max_distance:
                    return split
        return Seen.NO


def _get_array_name(split: Seen) -> str:
    return f"{split.name.lower()}_v1"  # a different hash algorithm needs a new suffix


def _analyze_image(image: ImageBuffer) -> tuple[bytes, float]:
    """Return the centre's hash and texture level. Borders and text are the same for all patients."""
    _, _, width, height = image.bounds
    left, top, right, bottom = (
        round(edge) for edge in (0.35 * width, 0.2 * height, 0.8 * width, 0.8 * height)
    )
    center_box = Box(left, top, max(right - left, 1), max(bottom - top, 1))
    grey = cv2.cvtColor(image.crop_and_resize(center_box, 4 * _SIDE, 4 * _SIDE), cv2.COLOR_RGB2GRAY)
    small = cv2.resize(grey.astype(np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    detail = small - cv2.GaussianBlur(small, (0, 0), 2)
    # Normalize local contrast, or the strongest edge would determine most of the signs.
    coefficients = cv2.dct(detail / (cv2.GaussianBlur(np.abs(detail), (0, 0), 2) + 2))
    return np.packbits(coefficients[_ROWS, _COLUMNS] > 0).tobytes(), float(np.median(np.abs(detail)))
