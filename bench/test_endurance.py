"""Throughput on live video, and peak memory on a video ten times as long."""

import subprocess
import time

import psutil
import pytest

import streamseg
from streamseg.models.resunetpp import ResUnetPlusPlus
from tests.helpers.media import STREAMSEG, needs_ffmpeg, repeat_clip


@pytest.mark.benchmark(group="1080p paced at 30 a second, recording")
@pytest.mark.parametrize("model", ["polyp-fast", "resunetpp", "full-width ResUNet++"])
def test_live(benchmark, model, data, scale_count, tmp_path):
    if model.startswith("full"):  # untrained: it tests inference that is slower than real time
        segmenter = streamseg.Segmenter(ResUnetPlusPlus(), input_size=256, engine="reference")
    else:
        segmenter = streamseg.Segmenter(model, engine="cpu")
    options = {"segmenter": segmenter, "realtime": True, "duration_seconds": scale_count(250) / 30}
    summary = benchmark.pedantic(
        streamseg.run, [data / "clips" / "polyp-1080p.mp4", tmp_path / "o.mp4"], options
    )
    benchmark.extra_info |= {
        name: summary[name] for name in ("frames_read", "frames_analysed", "frames_written", "latency_ms")
    }


@needs_ffmpeg
@pytest.mark.benchmark(group="peak memory, 1080p")
@pytest.mark.parametrize("times", [1, 10])
def test_memory(benchmark, times, data, scale_count, segmenter, tmp_path):
    segmenter.engine()
    clip = repeat_clip(data / "clips" / "polyp-1080p.mp4", times, tmp_path)

    def measure_peak_mib():
        arguments = ["run", clip, "-o", tmp_path / "o.mp4", "--duration", str(times * scale_count(250) / 30)]
        process, peak = psutil.Popen([*STREAMSEG, *arguments], stderr=subprocess.DEVNULL), 0
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        assert process.returncode == 0
        return round(peak / 2**20, 1)

    benchmark.extra_info["peak_mib"] = benchmark.pedantic(measure_peak_mib)
