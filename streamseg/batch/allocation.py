"""Divides one machine's cores and GPUs among workers."""

import ctypes
import math
import os
import sys
from typing import NamedTuple

CPU_ENGINES = ("cpu", "reference")
CORES_PER_CPU_WORKER = 2
CORES_PER_GPU_WORKER = 4  # decoding and encoding stay on the CPU, so one worker cannot saturate a GPU
MAX_WORKERS_PER_GPU = 4  # each holds a context and a copy of the engine in its memory


class WorkerAllocation(NamedTuple):
    worker_count: int
    core_count: int  # per worker
    gpu_count: float  # per worker: at most one


def allocate_workers(
    core_count: int, gpu_count: int, video_count: int, worker_count: int | None = None
) -> WorkerAllocation:
    """Choose the number of workers and their resources.

    With few videos, each worker gets more cores. Two cores get two workers, so that one computes while the
    other waits.
    """
    if worker_count is None and gpu_count:
        worker_count = gpu_count * min(
            max(core_count // gpu_count // CORES_PER_GPU_WORKER, 1), MAX_WORKERS_PER_GPU
        )
    elif worker_count is None:
        worker_count = max(core_count // CORES_PER_CPU_WORKER, min(core_count, 2))
    worker_count = min(worker_count, video_count)
    return WorkerAllocation(
        worker_count,
        max(core_count // worker_count, 1),
        1 / math.ceil(worker_count / gpu_count) if gpu_count else 0,
    )


def get_visible_gpus() -> list[str]:
    """Return the CUDA_VISIBLE_DEVICES value that selects each GPU available to this process."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int(0)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (
        visible_devices.split(",")[: count.value] if visible_devices else list(map(str, range(count.value)))
    )
