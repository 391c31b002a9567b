"""The inputs of tests/fixtures/format-1. The formats are uncompressed, so the bytes are reproducible."""

import os

import numpy as np
from PIL import Image

SIZE = 64
MODIFIED_NS = 1_700_000_000 * 10**9


def render_frame(index):
    rows, columns = np.mgrid[:SIZE, :SIZE]
    mask = (columns - 16 - 2 * index) ** 2 + (rows - 44 + index) ** 2 < 100
    tissue = np.dstack([160 + rows, 60 + columns, 40 + rows * (index + 1) % 50])
    return np.where(mask[..., None], (40, 60, 220), tissue).astype(np.uint8), mask.astype(np.uint8) * 255


def write_inputs(directory):
    """Write `exams/`, a data set of five videos in one directory, and the video `exam.y4m`."""
    video = f"YUV4MPEG2 W{SIZE} H{SIZE} F25:1 Ip A1:1 C444\n".encode()
    for index in range(15):
        rgb, mask = render_frame(index)
        video += b"FRAME\n" + rgb.transpose(2, 0, 1).tobytes()
        for kind, pixels in {"images": rgb, "masks": mask}.items():
            path = directory / "exams" / kind / f"case{index // 3}_frame{120 + index % 3}.bmp"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    (directory / "exam.y4m").write_bytes(video)
    os.utime(directory / "exam.y4m", ns=(MODIFIED_NS, MODIFIED_NS))
