"""Benchmark phases. Each runs in a new process, so that start-up time and memory are realistic."""

import json
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from streamseg.benchmark.memory import monitor_memory
from streamseg.errors import StreamsegError, describe_failure
from streamseg.inference.cache import get_cache_directory
from streamseg.runner.run import run
from streamseg.segmenter import Segmenter

Metrics = dict[str, Any]


def run_in_subprocess(phase: str, **arguments: Any) -> Metrics:
    request = json.dumps({"phase": phase, "launched": time.time(), **arguments}, default=str)
    finished = subprocess.run(
        [sys.executable, "-m", __name__], input=request, stdout=subprocess.PIPE, text=True
    )
    if finished.returncode:
        raise StreamsegError(f"the benchmark's {phase} phase ended with status {finished.returncode}")
    metrics: Metrics = json.loads(finished.stdout.splitlines()[-1])
    if "failure" in metrics:
        raise StreamsegError(metrics["failure"])
    return metrics


def _measure_compilation(options: Metrics, **_: Any) -> Metrics:
    def list_cache_entries() -> set[Path]:
        return set(get_cache_directory().glob("*"))

    before, started, segmenter = list_cache_entries(), time.perf_counter(), Segmenter(**options)
    for low_latency in (False, True):
        segmenter.engine(low_latency=low_latency)
    return {
        "compile_seconds": round(time.perf_counter() - started, 2) if list_cache_entries() - before else None
    }


def _measure_pipeline(
    options: Metrics,
    clip: str,
    output: str,
    seconds: float,
    rounds: int,
    launched: float,
    source_options: Metrics,
) -> Metrics:
    with monitor_memory() as peak_mib:
        segmenter = Segmenter(**options)
        with closing(segmenter.stream(clip, **source_options)) as results:
            next(results)
            startup_seconds = time.time() - launched

        def time_run(**run_options: Any) -> Metrics:
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            summary = run(
                clip,
                output,
                segmenter=segmenter,
                duration_seconds=seconds,
                force=True,
                **source_options,
                **run_options,
            )
            return summary | {
                "cores_busy": round((time.process_time() - cpu_start) / (time.perf_counter() - wall_start), 2)
            }

        unpaced = select_median_run([time_run() for _ in range(rounds)])
        peak_memory_mib = peak_mib()
    paced = time_run(realtime=True)
    stages = unpaced["stages"]
    copied_keys = ("model", "parameters", "engine", "precision", "settings", "fps", "stages", "cores_busy")
    return {name: unpaced[name] for name in copied_keys} | {
        "frames": unpaced["frames_written"],
        "latency_ms": paced["latency_ms"],
        "paced_analysed_share": round(paced["frames_analysed"] / paced["frames_read"], 4),
        "bottleneck": max(stages, key=lambda name: stages[name]["ms_per_frame"] / stages[name]["workers"]),
        "startup_seconds": round(startup_seconds, 3),
        "peak_memory_mib": peak_memory_mib,
    }


def _measure_baseline(
    options: Metrics, clip: str, output: str, frames: int, device: str, rounds: int, launched: float
) -> Metrics:
    with monitor_memory() as peak_mib:
        from streamseg.benchmark.plain_loop import create_eager_predictor, run_plain_loop

        predict = create_eager_predictor(Segmenter(**options), device)
        startup_seconds = time.time() - launched
        metrics = select_median_run(
            [run_plain_loop(Path(clip), Path(output), predict, frames) for _ in range(rounds)]
        )
        return metrics | {"startup_seconds": round(startup_seconds, 3), "peak_memory_mib": peak_mib()}


def select_median_run(runs: list[Metrics]) -> Metrics:
    return sorted(runs, key=lambda metrics: metrics["fps"])[len(runs) // 2]


def _handle_request() -> None:
    request = json.load(sys.stdin)
    phases: dict[str, Any] = {
        "compile": _measure_compilation,
        "pipeline": _measure_pipeline,
        "baseline": _measure_baseline,
    }
    try:
        metrics = phases[request.pop("phase")](**request)
    except Exception as error:
        metrics = {"failure": describe_failure(error)}
    print(json.dumps(metrics))


if __name__ == "__main__":
    _handle_request()
