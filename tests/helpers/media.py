"""Making and reading small videos for the tests."""

import json
import resource
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache

import av
import numpy as np
import pytest
from PIL import Image

from streamseg.video.synthetic import SyntheticColon

STREAMSEG = [sys.executable, "-m", "streamseg"]
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")

get_synthetic_colon = cache(SyntheticColon)


def write_clip(path, frames=12, size=(320, 256), rate=25, codec="libx264", **container_options):
    """The synthetic polyp, nearly lossless, in BT.601."""
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate, {"crf": "10", "preset": "ultrafast", "g": "10"})
        stream.cctx.width, stream.cctx.height = size
        for index in range(frames):
            rgb, _ = get_synthetic_colon(*size).render(1 + index / 25)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode(None))
    return path


def run_ffmpeg(*arguments):
    command = ["ffmpeg", "-v", "error", "-nostdin", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def read_video(path):
    """(seconds, RGB) for each frame."""
    with av.open(str(path)) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def read_masks(directory):
    return [np.asarray(Image.open(path)) > 0 for path in sorted(directory.glob("*.png"))]


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def compute_mask_dice(first, second):
    first, second = np.asarray(first), np.asarray(second)
    assert first.shape == second.shape
    assert first.any(), "an empty mask proves nothing"
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return outcome


@contextmanager
def start_process(*command, **keywords):
    with subprocess.Popen(list(map(str, command)), **keywords) as process:
        try:
            yield process
        finally:
            process.kill()


def run_capped(*arguments):
    """The command line, with 1 GiB of memory."""
    return subprocess.run(
        [*STREAMSEG, *arguments],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30)),
    )


def repeat_clip(clip, times, directory):
    run_ffmpeg("-stream_loop", times - 1, "-i", clip, "-c", "copy", directory / "repeated.mp4")
    return directory / "repeated.mp4"
