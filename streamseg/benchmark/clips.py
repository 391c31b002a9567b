"""Clips of a chosen size and length, compressed as a recorder would."""

from contextlib import closing
from fractions import Fraction
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from streamseg.sources import open_source
from streamseg.video.acceleration import Encoder
from streamseg.video.images import RgbImage
from streamseg.video.synthetic_source import SyntheticSource
from streamseg.video.writer import VideoWriter

# High profile with B-frames, which costs a decoder what real recordings do.
_RECORDER = Encoder("libx264", {"preset": "superfast", "crf": "22"})


def write_clip(path: Path, source: Path | None, width: int, height: int, frames: int) -> Path:
    """Encode the start of `source`, or of a synthetic video if it is None, at the given size."""
    opened = open_source(source) if source else SyntheticSource(frames, width, height, Fraction(30))
    opened.audio = None
    # A noise-free render is much cheaper to encode than camera video.
    noise = np.random.default_rng(0).integers(7, size=(height + 64, width, 3), dtype=np.uint8)
    with closing(opened), VideoWriter(path, opened, _RECORDER) as writer:
        for frame in islice(opened.frames(), frames):
            rgb = frame.picture.crop_and_resize(frame.picture.bounds, width, height)
            if source is None:
                rgb = cv2.add(rgb, noise[frame.index * 23 % 64 :][:height])
            writer.write(RgbImage(rgb), frame.pts)
    return path
