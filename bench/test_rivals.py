"""The chain on real clips against the plain loop, and against the library calls that it cannot avoid."""

import time
from contextlib import closing
from itertools import islice

import av
import cv2
import numpy as np
import pytest

import streamseg
from streamseg.benchmark.plain_loop import create_eager_predictor, run_plain_loop
from streamseg.sources import open_source
from streamseg.system.hardware import get_core_count
from streamseg.video.acceleration import get_x264_encoder

CLIPS = ["polyp-1080p", "polyp-576p", "clean-1080p"]
ROUNDS = 3


def time_unpipelined_stages(clip, output, engine, size, frames):
    """Return the CPU time of decoding, scaling, inference and encoding in sequence on one core."""
    started = time.process_time()
    scaler = av.video.reformatter.VideoReformatter()
    with av.open(clip) as source, av.open(output, "w") as target:
        video = source.streams.video[0]
        name, options = get_x264_encoder(video.cctx.height)
        encoder = target.add_stream(name, video.average_rate, options)
        encoder.cctx.width, encoder.cctx.height = video.cctx.width, video.cctx.height
        video.cctx.thread_count = encoder.cctx.thread_count = 1
        for frame in islice(source.decode(video), frames):
            engine(scaler.reformat(frame, size, size, "rgb24", threads=1).to_ndarray()[None])
            frame.pict_type = 0
            target.mux(encoder.encode(frame))
        target.mux(encoder.encode(None))
    return time.process_time() - started


def create_networkless_predictor(predict, first, segmenter):
    """Return a predictor that performs both resizes but reuses the first frame's probability map."""
    size = (segmenter.settings.input_size,) * 2
    fixed = cv2.resize(predict(first), size)

    def scale_only(bgr):
        cv2.cvtColor(cv2.resize(bgr, size), cv2.COLOR_BGR2RGB)
        return cv2.resize(fixed, bgr.shape[1::-1])

    return scale_only


def compute_background_luma_psnr(clip, output, segmenter):
    errors = []
    with closing(segmenter.stream(clip)) as results, av.open(output) as written:
        for overlay_frame, result in zip(written.decode(video=0), results, strict=False):
            original, outside = result.frame.picture.frame, np.ones(result.mask.shape, np.uint8)
            for detection in result.detections:
                outside[detection.box.expand(8).intersection(result.frame.picture.bounds).slices] = 0
            lumas = [frame.to_ndarray()[: original.height] for frame in (original, overlay_frame)]
            errors.append((cv2.norm(*lumas, cv2.NORM_L2SQR, outside), np.count_nonzero(outside)))
    squared_error, pixels = np.sum(errors, axis=0)
    return 10 * np.log10(255**2 * pixels / squared_error)


@pytest.fixture(params=CLIPS)
def clip(request, benchmark, data, scale_count):
    path = data / "clips" / f"{request.param}.mp4"
    with closing(open_source(path)) as source:
        frames = scale_count(source.frame_count)
    benchmark.group, benchmark.extra_info["frames"] = request.param, frames
    return path, frames, float((frames - 0.5) / source.rate)


@pytest.mark.parametrize("rival", ["streamseg", "plain loop", "plain loop, no network", "bare calls"])
def test_file_to_overlay(benchmark, rival, clip, segmenter, tmp_path):
    (path, frames, seconds), output = clip, tmp_path / "o.mp4"
    engine = segmenter.engine()
    if rival == "streamseg":
        options = {"segmenter": segmenter, "force": True, "duration_seconds": seconds}
        benchmark.pedantic(streamseg.run, [path, output], options, rounds=ROUNDS)
        benchmark.extra_info["luma_psnr_db"] = round(compute_background_luma_psnr(path, output, segmenter), 2)
    elif rival == "bare calls":
        cpu_seconds, size = [], segmenter.settings.input_size
        benchmark.pedantic(
            lambda: cpu_seconds.append(time_unpipelined_stages(path, output, engine, size, frames)),
            rounds=ROUNDS,
        )
        benchmark.extra_info["ceiling_fps"] = round(get_core_count() * frames / np.median(cpu_seconds), 1)
    else:
        predict = create_eager_predictor(segmenter)
        if rival == "plain loop, no network":
            predict = create_networkless_predictor(predict, cv2.VideoCapture(str(path)).read()[1], segmenter)
        benchmark.pedantic(run_plain_loop, [path, output, predict, frames], rounds=ROUNDS)
    benchmark.extra_info["file_mb"] = round(output.stat().st_size / 1e6, 2)


@pytest.mark.benchmark(group="one 1080p array to a full-size mask")
@pytest.mark.parametrize("rival", ["streamseg", "eager"])
def test_one_call(benchmark, rival, data, segmenter):
    capture = cv2.VideoCapture(str(data / "clips" / "polyp-1080p.mp4"))
    images = [capture.read()[1] for _ in range(20)]
    benchmark.extra_info["frames"] = len(images)
    if rival == "streamseg":
        images = [cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB) for bgr in images]
        benchmark.pedantic(lambda: [segmenter(rgb).mask.any() for rgb in images], rounds=5, warmup_rounds=1)
    else:
        predict = create_eager_predictor(segmenter)
        benchmark.pedantic(lambda: [(predict(bgr) > 0.5).any() for bgr in images], rounds=5, warmup_rounds=1)
