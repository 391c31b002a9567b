"""Conversion of probability maps to detections."""

import cv2
import numpy as np
import pytest

from streamseg import StreamsegError
from streamseg.postprocess.regions import find_detections
from streamseg.types import Box
from tests.helpers.media import compute_mask_dice
from tests.helpers.noise import create_smooth_noise


@pytest.mark.parametrize("seed", range(25))
def test_detections_equal_thresholded_upsampled_map(seed):
    rng = np.random.default_rng(seed)
    probability = create_smooth_noise(rng, 64, 64)
    region = Box(*rng.integers(0, 50, 2).tolist(), *rng.integers(30, 700, 2).tolist())
    expected, actual = np.zeros((2, 800, 800), bool)
    expected[region.slices] = cv2.resize(probability, region[2:]) > 0.6
    for detection in find_detections(probability, 0.6, probability, region, 0):
        actual[detection.box.slices] |= detection.patch
        assert detection.patch[[0, -1]].any(axis=1).all() and detection.patch[:, [0, -1]].any(axis=0).all()
    assert compute_mask_dice(actual, expected) > 0.998


def test_find_detections_drops_low_confidence_regions():
    probability = np.zeros((32, 32), np.float32)
    probability[2:8, 2:8], probability[20:28, 20:28], probability[24, 24] = 0.7, 0.6, 0.95
    (detection,) = find_detections(probability, 0.5, probability, Box(0, 0, 32, 32), 0.9)
    assert (detection.box, detection.confidence) == ((20, 20, 8, 8), pytest.approx(0.95))


def test_find_detections_rejects_nan():
    probability = np.full((8, 8), np.nan, np.float32)
    with pytest.raises(StreamsegError, match="NaN"):
        find_detections(probability, 0.5, probability, Box(0, 0, 8, 8), 0.5)
