"""Compare cheaper ways of computing `--blank-outside`'s mask, by CPU time and by the text that they leak.

    python bench/redaction_cost.py VIDEO

A name is drawn over the view from the third frame on. The time is the mask's alone, on one thread.
"""

import sys
import time
from contextlib import closing
from functools import lru_cache
from itertools import islice
from unittest.mock import patch

import cv2
import numpy as np

from streamseg.preprocess import view_mask
from streamseg.preprocess.view_finder import ViewFinder
from streamseg.sources import open_source
from streamseg.video.images import RgbImage
from streamseg.video.yuv import YuvImage

FRAME_COUNT, FIRST_TEXT_FRAME, REFERENCE_INTERVAL = 40, 2, 5


def load_frames(path):
    """Return the frames, the view and the name's pixels inside the view."""
    with closing(open_source(path)) as source:
        frames = [frame.picture.to_rgb() for frame in islice(source.frames(), FRAME_COUNT)]
    view = ViewFinder()(RgbImage(frames[0]))
    text = np.zeros(frames[0].shape[:2], np.uint8)
    origin = (view.x + view.width // 3, view.y + view.height // 5)
    cv2.putText(text, "DOE, JANE 1961-04-02", origin, cv2.FONT_HERSHEY_SIMPLEX, len(text) / 1500, 255, 2)
    for frame in frames[FIRST_TEXT_FRAME:]:
        frame[text > 127] = 255
    return [YuvImage.from_image(RgbImage(frame)) for frame in frames], view, text[view.slices] > 127


def measure_variant(name, images, view, text, reuse_count=1):
    seconds, leak_count = 0.0, 0
    for index, image in enumerate(images):
        if index % reuse_count == 0:
            started = time.thread_time()
            reference = images[max(index // REFERENCE_INTERVAL - 1, 0) * REFERENCE_INTERVAL]
            mask = view_mask.compute_view_mask(image, view, reference)
            seconds += time.thread_time() - started
        visible = cv2.resize(mask.view(np.uint8), view[2:], interpolation=cv2.INTER_NEAREST)[text]
        leak_count += index >= FIRST_TEXT_FRAME and visible.mean() > 0.05
    print(f"{name}: {1000 * seconds / len(images):.1f} ms a frame, text visible in {leak_count} frames")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    inputs = load_frames(sys.argv[1])
    measure_variant("shipped", *inputs)
    with patch.object(YuvImage, "crop_and_resize", lru_cache(2)(YuvImage.crop_and_resize)):
        measure_variant("cached reference", *inputs)
    with patch.object(view_mask, "MAX_HEIGHT", view_mask.MAX_HEIGHT // 2):
        measure_variant("half resolution", *inputs)
    measure_variant("one mask for 10 frames", *inputs, reuse_count=10)
