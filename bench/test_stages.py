"""Each stage alone, on 20 frames, from 384×288 to 4K."""

from contextlib import closing

import pytest

from streamseg.overlay.drawing import Style, draw_overlay
from streamseg.sources import open_source
from streamseg.streaming.processor import FrameProcessor
from streamseg.video.sinks import open_log_sink, open_mask_sink, open_video_sink

FRAMES = 20


def read_frames(clip):
    with closing(open_source(clip)) as source:
        return source, list(source.frames())


@pytest.mark.parametrize(
    "stage", ["decode", "prepare", "infer", "detect", "track", "draw", "encode", "masks", "log"]
)
def test_stage(benchmark, stage, size, render_clip, segmenter, tmp_path):
    clip = render_clip(size, FRAMES)
    source, frames = read_frames(clip)
    analysis = FrameProcessor(segmenter.settings, segmenter.engine(), stills=False)
    prepared = list(map(analysis.prepare, frames))
    inferred = list(map(analysis.infer, prepared))
    results = list(map(analysis.detect, inferred))

    def write(sink):
        with sink as put:
            for result in results:
                vars(result).pop("mask", None)  # clear the cached mask, so that every round computes it
                put(result, result.frame.picture)

    work = {
        "decode": lambda: read_frames(clip),
        "prepare": lambda: list(map(analysis.prepare, frames)),
        "infer": lambda: list(map(analysis.infer, prepared)),
        "detect": lambda: list(map(analysis.detect, inferred)),
        "track": lambda: list(map(analysis.track, results)),
        "draw": lambda: all(draw_overlay(result, Style()) for result in results),
        "encode": lambda: write(open_video_sink(tmp_path / "o.mp4", source)),
        "masks": lambda: write(open_mask_sink(tmp_path / "masks", source)),
        "log": lambda: write(open_log_sink(tmp_path / "l.jsonl", source)),
    }
    benchmark.group = f"stages at {size[0]}×{size[1]}"
    benchmark.extra_info["frames"] = len(frames)
    benchmark.pedantic(work[stage], rounds=3)
