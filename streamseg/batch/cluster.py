"""Runs jobs as Ray tasks. Ray schedules them, and retries one whose worker or node dies."""

import importlib.util
import math
import re
import socket
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager
from typing import Any

from streamseg.batch.allocation import CORES_PER_CPU_WORKER, CPU_ENGINES, WorkerAllocation, allocate_workers
from streamseg.batch.jobs import MAX_ATTEMPTS, Job, JobResult, create_crash_result
from streamseg.batch.ray_patches import disable_failure_signal_handler, restrict_ray_network
from streamseg.batch.worker import process_job
from streamseg.errors import StreamsegError, UsageError, describe_failure, format_install_command
from streamseg.system.hardware import get_core_count
from streamseg.system.logging import logger

_OBJECT_STORE_BYTES = 128 << 20  # tasks pass only names; Ray would reserve a third of the memory


def check_address(address: str) -> None:
    host_and_port = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if address not in ("local", "auto") and not (host_and_port and int(host_and_port[2]) < 1 << 16):
        raise UsageError(f"the Ray address must be local, auto or HOST:PORT, not {address!r}")
    if not importlib.util.find_spec("ray"):
        raise StreamsegError(f"running on Ray needs the ray extra: {format_install_command('ray')}")
    if host_and_port:
        try:  # Ray itself would retry for minutes
            socket.create_connection((host_and_port[1], int(host_and_port[2])), timeout=10).close()
        except OSError as error:
            raise StreamsegError(f"no Ray cluster answers at {address}: {error.strerror or error}") from error


def run_on_ray(jobs: Sequence[Job], workers: int | None, address: str) -> Generator[JobResult, None, None]:
    """Yield results as they complete. Closing the generator disconnects, which cancels the tasks."""
    with restrict_ray_network() as ray, _connect(ray, address):
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        allocation = allocate_nodes(
            nodes, len(jobs), workers, use_gpus=jobs[0].config.engine not in CPU_ENGINES
        )
        # Tasks, since an actor whose node is permanently lost would block its video.
        # Without max_calls=0, Ray starts a new process for each GPU task, which would load the engine again.
        task = ray.remote(
            num_cpus=allocation.core_count,
            num_gpus=allocation.gpu_count,
            max_retries=MAX_ATTEMPTS - 1,
            max_calls=0,
        )(process_job)
        references = [task.remote(job, allocation.core_count) for job in jobs]
        futures = {reference.future(): job for reference, job in zip(references, jobs, strict=True)}
        for future in as_completed(futures):
            try:
                yield future.result()
            except ray.exceptions.RayTaskError as error:
                raise StreamsegError(f"on a Ray worker: {describe_failure(error.cause)}") from error
            except ray.exceptions.RayError:
                yield create_crash_result(futures[future])


def allocate_nodes(
    nodes: Sequence[dict[str, float]], video_count: int, workers: int | None, *, use_gpus: bool
) -> WorkerAllocation:
    """Allocate for the smallest usable node, so that a worker fits on every node."""
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0)) * use_gpus) for node in nodes]
    sizes = [size for size in sizes if size[0]]
    sizes = [size for size in sizes if size[1]] or sizes
    if not sizes:
        logger.warning("The cluster has no cores yet; waiting for nodes to join")
        return WorkerAllocation(1, CORES_PER_CPU_WORKER, 0)
    return allocate_workers(*min(sizes), math.ceil(video_count / len(sizes)), workers)


@contextmanager
def _connect(ray: Any, address: str) -> Iterator[None]:
    if ray.is_initialized():
        raise UsageError("this process is already connected to Ray; call ray.shutdown() first")
    options: dict[str, Any] = {"logging_level": "error", "log_to_driver": False}
    if address == "local":
        options |= {
            "include_dashboard": False,
            "num_cpus": get_core_count(),
            "object_store_memory": _OBJECT_STORE_BYTES,
        }
    try:
        with disable_failure_signal_handler():
            ray.init(address, **options)
    except ConnectionError as error:
        raise StreamsegError(f"cannot join a Ray cluster at {address} from this machine: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()
