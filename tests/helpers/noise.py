"""Seeded random images."""

import cv2
import numpy as np


def create_smooth_noise(rng, width, height, channels=1):
    return cv2.resize(
        rng.random((6, 6, channels), np.float32), (width, height), interpolation=cv2.INTER_CUBIC
    )
