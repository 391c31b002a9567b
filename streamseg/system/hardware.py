"""CPU cores and thread pools."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def get_core_count() -> int:
    """Return the number of usable cores, or STREAMSEG_THREADS, which batch workers set."""
    if thread_count := os.environ.get("STREAMSEG_THREADS"):
        return max(int(thread_count), 1)
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def disable_opencv_threads() -> Iterator[None]:
    """Disable OpenCV's thread pool in the block. It would spin on the cores that the stages need."""
    import cv2

    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(previous_count)
