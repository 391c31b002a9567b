"""A session with its overlay against a plain eager PyTorch and OpenCV loop, on 1080p BGR arrays."""

import time
from statistics import median
from timeit import timeit

import cv2
import numpy as np
import pytest

from streamseg.benchmark.plain_loop import blend_mask, create_eager_predictor

ROUND_COUNT = 5


@pytest.mark.benchmark(group="1080p BGR arrays to overlay arrays")
def test_session_against_plain_loop(benchmark, data, segmenter, scale_count):
    capture = cv2.VideoCapture(str(data / "clips" / "polyp-1080p.mp4"))
    frames = [capture.read()[1] for _ in range(scale_count(60))]
    predict, tint = create_eager_predictor(segmenter), np.full_like(frames[0], (0, 255, 0))
    plain_timings, session_timings = [], []

    def run_plain_loop():
        for frame in frames:
            blend_mask(frame, predict(frame), tint)

    def run_session():
        session = segmenter.create_session(fps=30, color_order="bgr")
        for frame in frames:
            session.process_frame(frame).draw_overlay()

    def measure_seconds(function):
        cpu_start = time.process_time()
        return timeit(function, number=1), time.process_time() - cpu_start

    run_session()  # compiles the engine
    # The two loops alternate, so that a change in the machine's load affects both.
    benchmark.pedantic(
        lambda: session_timings.append(measure_seconds(run_session)),
        setup=lambda: plain_timings.append(measure_seconds(run_plain_loop)),
        rounds=ROUND_COUNT,
    )
    ratios = np.divide(plain_timings, session_timings)
    benchmark.extra_info |= {
        "frames": len(frames),
        "plain_loop_fps": round(len(frames) / median(seconds for seconds, _ in plain_timings), 1),
        "speedup": round(median(ratios[:, 0]), 2),
        "cpu_time_ratio": round(median(ratios[:, 1]), 2),
    }
