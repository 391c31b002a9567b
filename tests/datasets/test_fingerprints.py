import io
from itertools import islice

import cv2
import numpy as np
import pytest
from PIL import Image

from streamseg.datasets.fingerprints import (
    FingerprintIndex,
    Seen,
    build_fingerprint_arrays,
    compute_fingerprint,
)
from streamseg.datasets.layouts import open_dataset
from streamseg.video.images import RgbImage
from tests.helpers.standins import create_textured_frame


def build_index(images):
    return FingerprintIndex(
        build_fingerprint_arrays([compute_fingerprint(RgbImage(rgb)) for rgb in images], [])
    )


def recompress(rgb, size, quality):
    Image.fromarray(rgb).resize(size).save(file := io.BytesIO(), "JPEG", quality=quality)
    return RgbImage(np.asarray(Image.open(file)))


def add_monitor_layout(rgb):
    """Add a constant side panel, and an inset that overlaps the fingerprinted region."""
    screen = np.zeros((360, 640, 3), np.uint8)
    screen[:, 210:] = cv2.resize(rgb, (430, 360))
    screen[240:, :260] = 0, 200, 160
    return screen


def test_find_match_survives_resizing_and_recompression():
    images = [create_textured_frame(seed) for seed in range(20)]
    fingerprint_index = build_index(images)
    for size, quality in (((256, 256), 75), ((160, 120), 60), ((1000, 750), 90)):
        assert {fingerprint_index.find_match(recompress(rgb, size, quality)) for rgb in images} == {
            Seen.TRAINING
        }


@pytest.mark.parametrize(
    "degrade",
    [
        lambda rgb: rgb,
        lambda rgb: rgb // 25,
        lambda rgb: rgb * 0,
        lambda rgb: np.full_like(rgb, (200, 60, 40)),
        lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 12),
        add_monitor_layout,
        lambda rgb: add_monitor_layout(rgb // 25),
        lambda rgb: add_monitor_layout(cv2.GaussianBlur(rgb, (0, 0), 12)),
    ],
    ids=["clear", "dark", "black", "red-out", "blurred", "monitor", "dark monitor", "blurred monitor"],
)
def test_find_match_rejects_unrelated_frames(degrade):
    fingerprint_index = build_index(degrade(create_textured_frame(seed)) for seed in range(20))
    assert not any(
        fingerprint_index.find_match(RgbImage(degrade(create_textured_frame(seed)))) for seed in range(20, 40)
    )


def test_find_match_distinguishes_real_videos(data):
    videos = [
        [rgb for _, rgb, _ in islice(sequence.iterate_labelled_images(), 8)]
        for sequence in open_dataset(data / "polypgen/train").sequences
    ]
    training_images, others = ([rgb for video in videos[start::2] for rgb in video] for start in (0, 1))
    fingerprint_index = build_index(training_images)
    assert (
        np.mean(
            [bool(fingerprint_index.find_match(recompress(rgb, (352, 352), 80))) for rgb in training_images]
        )
        > 0.97
    )
    assert not any(fingerprint_index.find_match(RgbImage(rgb)) for rgb in others)
