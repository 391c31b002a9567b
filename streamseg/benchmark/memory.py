"""Peak memory measurement of the current process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil


@contextmanager
def monitor_memory() -> Iterator[Callable[[], float]]:
    """Yield a function that returns the peak resident size in MiB, sampled at 20 Hz."""
    process, finished = psutil.Process(), threading.Event()
    peak = process.memory_info().rss

    def sample_memory() -> None:
        nonlocal peak
        while not finished.wait(0.05):
            peak = max(peak, process.memory_info().rss)

    thread = threading.Thread(target=sample_memory, name="streamseg-memory")
    thread.start()
    try:
        yield lambda: round(peak / 2**20, 1)
    finally:
        finished.set()
        thread.join()
