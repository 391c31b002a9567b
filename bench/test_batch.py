"""A batch's per-video overhead: twenty 2-second clips against the same frames as one video."""

import itertools
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from streamseg.sources import open_source
from streamseg.video.writer import VideoWriter

CLIPS, FRAMES = 20, 50


@pytest.fixture(scope="module")
def videos(data, scale_count, segmenter, tmp_path_factory):
    segmenter.engine()  # compiled before timing starts
    directory = tmp_path_factory.mktemp("videos")
    with closing(open_source(data / "clips" / "polyp-576p.mp4")) as source:
        images = [frame.picture for frame in source.frames()]

        def write(path, start, count):
            path.parent.mkdir(exist_ok=True)
            with VideoWriter(path, source) as writer:
                for index, image in enumerate(
                    itertools.islice(itertools.cycle(images), start, start + count)
                ):
                    writer.write(image, index / source.rate)

        write(directory / "whole.mp4", 0, CLIPS * scale_count(FRAMES))
        for number in range(CLIPS):
            write(directory / "clips" / f"{number}.mp4", number * scale_count(FRAMES), scale_count(FRAMES))
    return directory


def time_command(benchmark, *arguments):
    """A whole command, start-up included."""
    command = [sys.executable, "-m", "streamseg", *arguments, "--engine", "cpu", "--force"]
    benchmark.extra_info["frames"] = CLIPS * FRAMES
    benchmark.pedantic(subprocess.run, [command], {"check": True, "cwd": Path(__file__).parents[1]}, rounds=5)


@pytest.mark.benchmark(group="twenty clips against one video")
def test_batch_of_twenty_clips(benchmark, videos, tmp_path):
    time_command(benchmark, "batch", videos / "clips", "-o", tmp_path)


@pytest.mark.benchmark(group="twenty clips against one video")
def test_batch_of_one_video(benchmark, videos, tmp_path):
    time_command(benchmark, "batch", videos / "whole.mp4", "-o", tmp_path)


@pytest.mark.benchmark(group="twenty clips against one video")
def test_run_of_one_video(benchmark, videos, tmp_path):
    outputs = {"-o": "a.mp4", "--log": "a.jsonl", "--summary": "a.json", "--report": "a.html"}
    options = [part for option, name in outputs.items() for part in (option, tmp_path / name)]
    time_command(benchmark, "run", videos / "whole.mp4", *options)
