"""Whether memory and latency stay flat over 100,000 frames."""

import time
from contextlib import closing

import numpy as np
import psutil
import pytest

import streamseg
from streamseg.models.catalog import open_model
from streamseg.sources import open_source
from streamseg.streaming.processor import FrameProcessor
from tests.helpers.media import needs_ffmpeg, repeat_clip

SOAK_FRAMES = 100_000
INPUT_SIZE = 96  # a short inference time makes growth in the other stages visible
# Without pacing, latency would only measure the queue depth.
PACED = {"realtime": True, "live": False, "fps": 300}


@needs_ffmpeg
@pytest.mark.benchmark(group="soak")
def test_soak(benchmark, render_clip, scale_count, monkeypatch, tmp_path):
    """Write small paced frames to an overlay and a log. Measure each tenth; the first is warm-up.

    The network does the same work on every frame, so its time measures the machine's current speed.
    """
    frames, clip = scale_count(SOAK_FRAMES), render_clip((192, 144), 200)
    with closing(open_source(clip)) as source:
        clip = repeat_clip(clip, frames // source.frame_count, tmp_path)
    segmenter = streamseg.Segmenter(
        open_model("polyp-fast").build_network(), input_size=INPUT_SIZE, engine="cpu"
    )
    latencies, network, memory = np.ones(frames), np.ones(frames), []
    stream, infer, process = segmenter.stream, FrameProcessor.infer, psutil.Process()

    def time_inference(analysis, prepared):
        started = time.thread_time()
        maps = infer(analysis, prepared)
        network[prepared.frame.index] = time.thread_time() - started
        return maps

    def monitor_stream(*arguments, **keywords):
        with closing(stream(*arguments, **keywords)) as results:
            for index, result in enumerate(results):
                yield result
                latencies[index] = time.perf_counter() - result.frame.available_at
                if (index + 1) % (frames // 10) == 0:
                    memory.append(round(process.memory_info().rss / 2**20, 1))

    monkeypatch.setattr(FrameProcessor, "infer", time_inference)
    monkeypatch.setattr(segmenter, "stream", monitor_stream)
    options = {"log": tmp_path / "l.jsonl", "segmenter": segmenter, **PACED}
    summary = benchmark.pedantic(streamseg.run, [clip, tmp_path / "o.mp4"], options)
    latency_ms, network_ms = (
        np.median(1000 * seconds.reshape(10, -1), axis=1) for seconds in (latencies, network)
    )
    benchmark.extra_info |= {
        "frames": frames,
        "findings": len(summary["findings"]),
        "memory_mib": memory,
        "median_latency_ms": latency_ms.round(3).tolist(),
        "median_network_ms": network_ms.round(3).tolist(),
        "latency_over_network": (latency_ms / network_ms).round(3).tolist(),
    }
