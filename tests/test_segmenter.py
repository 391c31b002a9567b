"""The `Segmenter` on single images."""

import numpy as np
import pytest

from streamseg import Segmenter, StreamsegError, UsageError


def test_segmenter_detects_nothing_in_black_frame(segmenter):
    result = segmenter(np.zeros((100, 120, 3), np.uint8))
    assert result.detections == () and result.mask.shape == (100, 120) and not result.mask.any()


def test_segmenter_rejects_invalid_arrays_and_crops(segmenter):
    for array in (np.zeros((8, 8), np.uint8), np.zeros((8, 8, 3)), np.zeros((0, 8, 3), np.uint8)):
        with pytest.raises(UsageError, match="uint8 RGB"):
            segmenter(array)
    with pytest.raises(StreamsegError, match="does not fit"):
        Segmenter(crop=(0, 0, 50, 50))(np.zeros((40, 60, 3), np.uint8))
