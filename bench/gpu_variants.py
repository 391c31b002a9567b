"""Time ways of running the full-width ResUNet++ with TTA on a GPU. They compile in parallel, and run in turn.

    python -m bench.gpu_variants OUTPUT_DIRECTORY [VARIANT...]

A variant is a runner (eager, inductor, tuned, autotune, tensorrt, baseline), then "+NAME" for each rewrite.
"""

import json
import multiprocessing
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path
from threading import BrokenBarrierError

import numpy as np
import torch

from bench import gpu_rewrites
from streamseg.inference import gpu, plans, tensorrt
from streamseg.inference.engine import EngineRequest
from streamseg.inference.verification import create_probe_images, measure_median_ms
from streamseg.models.export import build_inference_module
from streamseg.models.file import ModelFile, export_weights, save_model
from streamseg.models.resunetpp import ResUnetPlusPlus
from streamseg.models.spec import ModelSpec
from streamseg.models.tracing import create_example_input, trace_module
from streamseg.models.wrapper import wrap_network
from tests.helpers.networks import calibrate_norms

COMPILE_TIMEOUT_SECONDS = 110
INDUCTOR_OPTIONS = {
    "inductor": {},
    "tuned": {"coordinate_descent_tuning": True},
    "autotune": {"coordinate_descent_tuning": True, "max_autotune": True, "conv_1x1_as_mm": True},
}


def build_engine(variant, model):
    runner, *rewrite_names = variant.split("+")
    request = EngineRequest(model, tta=True, low_latency=True)
    network = build_inference_module(model, tta=True)
    gpu_rewrites.rewrite_for_gpu(network[1], rewrite_names)
    network.half().requires_grad_(False)
    if runner == "tensorrt":
        return tensorrt._load_plan(
            plans.build_plan_from_onnx(
                trace_module(network, create_example_input(model)).SerializeToString()
            ),
            request,
        )
    if runner == "baseline":
        network = (
            wrap_network(model.build_network(), model.spec.preprocessing, tta=True)
            .half()
            .requires_grad_(False)
        )
    network.to("cuda", memory_format=torch.channels_last)
    if runner == "baseline":
        network = torch.compile(network, mode="max-autotune-no-cudagraphs")
    elif runner != "eager":
        network = torch.compile(network, dynamic=False, options=INDUCTOR_OPTIONS[runner])
    return gpu.GpuEngine("cuda", "fp16", request, lambda: network)


def measure_variant(variant, model_path, expected, output_directory, barrier, lock):
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    started, engine = time.perf_counter(), None
    try:
        engine = build_engine(variant, ModelFile.open(model_path))
    except Exception:
        print(variant, traceback.format_exc()[-900:])
    record = {"variant": variant, "compile_seconds": round(time.perf_counter() - started)}
    with suppress(BrokenBarrierError):
        barrier.wait(max(COMPILE_TIMEOUT_SECONDS - record["compile_seconds"], 1))
    if engine is None:
        return
    image = create_probe_images(256)[:1]
    with lock:
        record["frame_ms"] = round(measure_median_ms(lambda: engine(image), 0.4), 3)
        record["max_error"] = round(float(np.abs(engine(image) - expected).max()), 4)
        print(json.dumps(record))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            engine(image)
        events = sorted(
            (each for each in profile.events() if each.device_time), key=lambda each: each.time_range.start
        )
        record["kernels"] = [(round(each.device_time, 1), each.name[:110]) for each in events]
        with (output_directory / "variants.jsonl").open("a") as file:
            print(json.dumps(record), file=file)


def main():
    output_directory, variants = Path(sys.argv[1]), sys.argv[2:]
    torch.manual_seed(0)
    network = calibrate_norms(ResUnetPlusPlus(32))
    spec = ModelSpec(name="random", architecture="resunetpp", arguments={"width": 32})
    model = save_model(Path(tempfile.mkdtemp()) / "random.safetensors", spec, export_weights(network))
    with torch.no_grad():
        expected = wrap_network(network, spec.preprocessing, tta=True)(
            torch.from_numpy(create_probe_images(256)[:1])
        ).numpy()
    context = multiprocessing.get_context("spawn")
    shared = (model.path, expected, output_directory, context.Barrier(len(variants)), context.Lock())
    processes = [context.Process(target=measure_variant, args=(variant, *shared)) for variant in variants]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


if __name__ == "__main__":
    main()
