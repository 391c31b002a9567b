"""Measure the paper's system (ResUNet++, TTA, CRF) on each engine, and write the metrics as JSON.

python -m tools.gpu_measure --data DIR --json FILE [--model FILE] [--engines tensorrt cuda]
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch

import streamseg
from streamseg.errors import describe_failure
from streamseg.inference.engine import EngineRequest, load_engine
from streamseg.inference.gpu import describe_gpu
from streamseg.inference.verification import create_probe_images, measure_median_ms
from streamseg.models.catalog import open_model
from streamseg.models.wrapper import wrap_network
from streamseg.system.files import write_json
from streamseg.system.hardware import get_core_count
from streamseg.video.images import list_images, read_rgb
from streamseg.video.scaling import resize_image

CLIP = "clips/polyp-1080p.mp4"
CLIP_REPEAT_COUNT = 6  # 1,500 frames, so that opening the file is a small part of a run
PARITY_FRAME_COUNT = 16
RUN_COUNT = 3


def measure_frame_ms(segmenter: streamseg.Segmenter, data: Path) -> float:
    image = create_probe_images(segmenter.settings.input_size)[:1]
    return measure_median_ms(partial(segmenter.engine(low_latency=True), image))


def measure_parity(segmenter: streamseg.Segmenter, data: Path) -> dict[str, float]:
    size, paths = segmenter.settings.input_size, list_images(data / "kvasir-seg/train/images")
    frames = np.stack([resize_image(read_rgb(path), size, size) for path in paths[:PARITY_FRAME_COUNT]])
    engine, reference = segmenter.engine(), load_engine("reference", EngineRequest(segmenter.model, tta=True))
    predicted, expected = engine(frames) > 0.5, reference(frames) > 0.5
    return {
        "dice": 2 * int((predicted & expected).sum()) / int(predicted.sum() + expected.sum()),
        "finite_on_black_white_noise": bool(np.isfinite(engine(create_probe_images(size))).all()),
    }


def measure_kvasir_test_dice(segmenter: streamseg.Segmenter, data: Path) -> float:
    return streamseg.evaluate(data / "kvasir-seg/test", segmenter=segmenter)["dice"]


def measure_file_to_log(segmenter: streamseg.Segmenter, data: Path) -> dict[str, object]:
    """Return the median run's rate and stage times."""
    with tempfile.TemporaryDirectory() as directory:
        repeat_clip(data / CLIP, clip := Path(directory) / "clip.mp4")
        run = partial(streamseg.run, clip, segmenter=segmenter, log=Path(directory) / "log.jsonl", force=True)
        summaries = sorted((run() for _ in range(RUN_COUNT)), key=lambda summary: summary["fps"])
    return {key: summaries[RUN_COUNT // 2][key] for key in ("fps", "frames_analysed", "stages")}


def measure_paced_overlay_at_60(segmenter: streamseg.Segmenter, data: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        repeat_clip(data / CLIP, clip := Path(directory) / "clip.mp4", 3)
        summary = streamseg.run(
            clip, Path(directory) / "overlay.mp4", segmenter=segmenter, fps=60, realtime=True
        )
    return {key: summary[key] for key in ("frames_read", "frames_analysed", "latency_ms")}


MEASUREMENTS = {
    "frame_ms": measure_frame_ms,
    "parity": measure_parity,
    "kvasir_test_dice": measure_kvasir_test_dice,
    "file_to_log": measure_file_to_log,
    "paced_overlay_at_60": measure_paced_overlay_at_60,
}


def repeat_clip(source_path: Path, target_path: Path, repeat_count: int = CLIP_REPEAT_COUNT) -> None:
    with av.open(target_path, "w") as target:
        for index in range(repeat_count):
            with av.open(source_path) as source:
                stream = source.streams.video[0]
                if index == 0:
                    target_stream = target.add_stream_from_template(stream)
                for packet in source.demux(stream):
                    if packet.dts is not None:
                        packet.pts += index * stream.duration
                        packet.dts += index * stream.duration
                        packet.stream = target_stream
                        target.mux(packet)


@torch.no_grad()
def measure_torch_compile_frame_ms(name: str) -> float:
    """Time the plain network on the same three views, in FP16 and channels-last, from host to host."""
    model = open_model(name)
    plain = wrap_network(model.build_network(), model.spec.preprocessing, tta=True)
    compiled = torch.compile(
        plain.to("cuda", torch.float16, memory_format=torch.channels_last), mode="max-autotune"
    )
    image = torch.from_numpy(create_probe_images(model.spec.input_size)[:1]).pin_memory()
    probability = torch.empty(image.shape[:3], pin_memory=True)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return measure_median_ms(lambda: probability.copy_(compiled(image.cuda(non_blocking=True))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the directory that holds the data sets")
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--model", default="resunetpp")
    parser.add_argument("--engines", nargs="+", default=["tensorrt", "cuda"])
    parser.add_argument(
        "--only", nargs="+", choices=[*MEASUREMENTS, "baseline"], default=[*MEASUREMENTS, "baseline"]
    )
    options = parser.parse_args()

    model, has_gpu = open_model(options.model), torch.cuda.is_available()
    metrics = {"format_version": 1, "gpu": describe_gpu() if has_gpu else None, "cpu_cores": get_core_count()}
    metrics |= {"torch": torch.__version__, "model": model.spec.name, "model_sha256": model.digest}
    metrics |= {"input_size": model.spec.input_size, **model.spec.arguments}
    failed_keys = []

    def record_metric(key: str, measure: Callable[[], object]) -> object:
        """Each metric is saved at once, because the run may be killed."""
        try:
            value = metrics[key] = measure()
        except Exception as error:
            value, metrics[key] = None, f"failed: {describe_failure(error)}"
            failed_keys.append(key)
        print(f"{key}: {metrics[key]}")
        write_json(options.json, metrics)
        return value

    for engine in options.engines:
        segmenter = streamseg.Segmenter(options.model, engine=engine, tta=True, crf=True, body_filter=False)
        if record_metric(f"{engine}.precision", lambda segmenter=segmenter: segmenter.engine().precision):
            for name in filter(options.only.__contains__, MEASUREMENTS):
                record_metric(f"{engine}.{name}", partial(MEASUREMENTS[name], segmenter, options.data))
    # Last, because its tuning takes minutes.
    if has_gpu and "baseline" in options.only:
        baseline = record_metric(
            "torch_compile.frame_ms", partial(measure_torch_compile_frame_ms, options.model)
        )
        for engine in options.engines:
            if baseline and isinstance(frame_ms := metrics.get(f"{engine}.frame_ms"), float):
                record_metric(
                    f"{engine}.speed_over_torch_compile", lambda frame_ms=frame_ms: baseline / frame_ms
                )
    if failed_keys:
        sys.exit(f"failed: {', '.join(failed_keys)}")


if __name__ == "__main__":
    main()
