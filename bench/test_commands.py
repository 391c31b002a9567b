"""Whole jobs through the command line, start-up included, and through the Python API."""

import subprocess
import sys
from contextlib import closing

import pytest
import torch
from PIL import Image

import streamseg
from streamseg.models.catalog import open_model
from streamseg.models.tracing import trace_module
from streamseg.sources import open_source
from tests.helpers.media import STREAMSEG
from tests.helpers.training_data import write_dataset

SHORT, LONG, SD = 20, 1000, (720, 576)
both_interfaces = pytest.mark.parametrize("interface", ["cli", "api"])


def time_command(benchmark, *arguments, rounds=3):
    options = {"check": True, "capture_output": True}
    benchmark.pedantic(subprocess.run, [list(map(str, arguments))], options, rounds=rounds)


def time_job(benchmark, interface, arguments, call, rounds=3):
    if interface == "cli":
        time_command(benchmark, *STREAMSEG, *arguments, rounds=rounds)
    else:
        benchmark.pedantic(call, rounds=rounds)


def time_run(benchmark, interface, clip, option, path, rounds=3):
    with closing(open_source(clip)) as source:
        benchmark.extra_info["frames"] = source.frame_count
    arguments = ["run", clip, f"--{option}", path, "--force"]
    time_job(
        benchmark, interface, arguments, lambda: streamseg.run(clip, **{option: path}, force=True), rounds
    )


@both_interfaces
@pytest.mark.benchmark(group="run: short")
def test_run_short(benchmark, interface, size, render_clip, tmp_path):
    time_run(benchmark, interface, render_clip(size, SHORT), "output", tmp_path / "o.mp4")


@both_interfaces
@pytest.mark.benchmark(group="run: long, 576p")
@pytest.mark.parametrize(("option", "name"), [("output", "o.mp4"), ("masks", "m"), ("log", "l.jsonl")])
def test_run_long(benchmark, interface, option, name, render_clip, tmp_path):
    time_run(benchmark, interface, render_clip(SD, LONG), option, tmp_path / name, rounds=1)


@both_interfaces
@pytest.mark.benchmark(group="eval")
@pytest.mark.parametrize("frames", [SHORT, 200])
def test_eval(benchmark, interface, frames, render_clip, segmenter, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "masks").mkdir()
    for result in segmenter.stream(render_clip(SD, frames)):
        Image.fromarray(result.frame.picture.to_rgb()).save(tmp_path / "images" / f"{result.frame.name}.jpg")
        Image.fromarray(result.mask).save(tmp_path / "masks" / f"{result.frame.name}.png")
    benchmark.extra_info["frames"] = result.frame.index + 1
    time_job(benchmark, interface, ["eval", tmp_path], lambda: streamseg.evaluate(tmp_path), rounds=1)


@both_interfaces
@pytest.mark.benchmark(group="batch")
def test_batch(benchmark, interface, render_clip, tmp_path):
    clips = [render_clip(SD, SHORT), render_clip((1920, 1080), SHORT)]
    arguments = ["batch", *clips, "-o", tmp_path]
    time_job(benchmark, interface, arguments, lambda: streamseg.run_batch(clips, tmp_path), rounds=1)


@both_interfaces
@pytest.mark.benchmark(group="bench")
def test_bench(benchmark, interface, render_clip):
    clip = render_clip(SD, SHORT)
    time_job(benchmark, interface, ["bench", clip], lambda: streamseg.bench(clip), rounds=1)


@pytest.mark.benchmark(group="other commands")
@pytest.mark.parametrize(
    "command", ["--help", "models", "cameras", "doctor", "demo", "build", "export", "compare"]
)
def test_other_commands(benchmark, command, data, render_clip, tmp_path):
    scores = tmp_path / "scores.json"
    if command == "compare":
        subprocess.run([*STREAMSEG, "eval", data / "cvc-clinicdb" / "test", "--json", scores], check=True)
    more = {
        "demo": ["-o", tmp_path / "demo.mp4"],
        "build": ["--engine", "cpu"],
        "export": ["-o", tmp_path / "model.onnx"],
        "compare": [scores, scores],
    }
    time_command(benchmark, *STREAMSEG, command, *more.get(command, ()), rounds=1)


@pytest.mark.benchmark(group="import")
def test_import(benchmark, tmp_path):
    source, output = tmp_path / "network.onnx", tmp_path / "model.safetensors"
    network = open_model("polyp-fast").build_network()
    source.write_bytes(trace_module(network, torch.zeros(1, 3, 256, 256)).SerializeToString())
    time_command(benchmark, *STREAMSEG, "import", source, "-o", output, rounds=1)


@pytest.mark.benchmark(group="train")
@pytest.mark.parametrize("steps", [5, 50])
def test_fine_tune(benchmark, steps, scale_count, tmp_path):
    write_dataset(tmp_path / "set" / "images", tmp_path / "set" / "masks", range(20))
    steps = scale_count(steps)
    benchmark.extra_info["frames"] = 16 * steps
    arguments = ["--data", tmp_path / "set", "-o", tmp_path / "m", f"--set=optimisation.steps={steps}"]
    time_command(benchmark, *STREAMSEG, "train", "polyp-fast", "--fine-tune", *arguments, rounds=1)


@pytest.mark.benchmark(group="warm start")
@pytest.mark.parametrize("what", ["first frame", "import torch, timm"])
def test_warm_start(benchmark, what, render_clip, tmp_path):
    if what == "first frame":
        clip = render_clip((1920, 1080), SHORT)
        time_command(
            benchmark, *STREAMSEG, "run", clip, "-o", tmp_path / "o.mp4", "--force", "--duration", 0.01
        )
    else:
        time_command(benchmark, sys.executable, "-c", what)
