"""Local worker processes. Each has its own pool, so a crash affects no other video."""

import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait

from streamseg.batch.allocation import CPU_ENGINES, allocate_workers, get_visible_gpus
from streamseg.batch.jobs import MAX_ATTEMPTS, Job, JobResult, create_crash_result
from streamseg.batch.worker import process_job
from streamseg.system.hardware import get_core_count

_SPAWN = multiprocessing.get_context("spawn")  # neither CUDA nor the CPU runtime survives a fork


def run_locally(jobs: Sequence[Job], workers: int | None) -> Generator[JobResult, None, None]:
    """Yield results as they complete. Closing the generator terminates the workers."""
    gpus = [] if jobs[0].config.engine in CPU_ENGINES else get_visible_gpus()
    allocation = allocate_workers(get_core_count(), len(gpus), len(jobs), workers)
    idle_workers: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def process_on_idle_worker(job: Job) -> JobResult:
        worker = idle_workers.get()
        try:
            return worker.process(job, allocation.core_count)
        finally:
            idle_workers.put(worker)

    with ExitStack() as stack:
        shutdown_reader, shutdown_writer = _SPAWN.Pipe(duplex=False)
        stack.callback(shutdown_reader.close)
        for index in range(allocation.worker_count):
            worker = _Worker(shutdown_reader, gpus[index % len(gpus)] if gpus else None)
            stack.callback(worker.close)
            idle_workers.put(worker)
        threads = stack.enter_context(ThreadPoolExecutor(allocation.worker_count, "streamseg-batch"))
        stack.callback(shutdown_writer.close)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        for future in as_completed([threads.submit(process_on_idle_worker, job) for job in jobs]):
            yield future.result()


class _Worker:
    def __init__(self, shutdown_reader: Connection, gpu: str | None) -> None:
        self._shutdown_reader, self._gpu = shutdown_reader, gpu
        self._pool = self._create_pool()

    def process(self, job: Job, core_count: int) -> JobResult:
        for _ in range(MAX_ATTEMPTS):
            try:
                return self._pool.submit(process_job, job, core_count).result()
            except BrokenProcessPool:
                if self._shutdown_reader.poll():
                    raise
                self.close()
                self._pool = self._create_pool()
        return create_crash_result(job)

    def close(self) -> None:
        self._pool.shutdown()

    def _create_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, _SPAWN, _initialize_worker, (self._shutdown_reader, self._gpu))


def _initialize_worker(shutdown_reader: Connection, gpu: str | None) -> None:
    def exit_on_shutdown() -> None:
        wait([shutdown_reader])  # its other end closes however the batch ends, even if it is killed
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_on_shutdown, daemon=True).start()
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
