from functools import cache

import pytest

from streamseg.benchmark.clips import write_clip

SIZES = {"288p": (384, 288), "576p": (720, 576), "1080p": (1920, 1080), "4K": (3840, 2160)}


@pytest.fixture(scope="session")
def scale_count(request):
    """Return a function that reduces a frame count under --benchmark-disable (a smoke test)."""
    return lambda frames: max(frames // 50, 4) if request.config.getoption("benchmark_disable") else frames


@pytest.fixture(params=SIZES)
def size(request):
    return SIZES[request.param]


@pytest.fixture(scope="session")
def render_clip(tmp_path_factory, scale_count, segmenter):
    """Compile the engine, and return a function that writes a synthetic clip of a size and frame count."""
    segmenter.engine()
    directory = tmp_path_factory.mktemp("clips")
    return cache(
        lambda size, frames: write_clip(directory / f"{size}-{frames}.mp4", None, *size, scale_count(frames))
    )
