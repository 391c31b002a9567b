"""The image-aware dense CRF. pydensecrf2 never releases the GIL, so it runs in worker processes.

The workers are plain subprocesses: multiprocessing would run the user's own script again in each one.
"""

import atexit
import importlib.util
import pickle
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np

from streamseg.errors import StreamsegError, format_install_command
from streamseg.types import FloatMap, Pixels

_WORKER_PATH = Path(__file__).with_name("crf_worker.py")
_idle_workers: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()


def apply_dense_crf(probability: FloatMap, threshold: float, rgb: Pixels) -> FloatMap:
    """Run the CRF in a worker, blocking only the calling thread. Each concurrent caller has a worker."""
    if not importlib.util.find_spec("pydensecrf"):
        raise StreamsegError(f"the dense CRF needs pydensecrf2: {format_install_command('crf')}")
    if not (probability > threshold).any():
        return np.zeros_like(probability)
    try:
        worker = _idle_workers.get_nowait()
    except queue.Empty:
        # A new session does not receive Ctrl-C. The worker exits when its stdin closes.
        worker = subprocess.Popen(
            [sys.executable, "-P", _WORKER_PATH],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
    assert worker.stdin and worker.stdout
    try:
        pickle.dump((probability, threshold, rgb), worker.stdin)
        worker.stdin.flush()
        probability_map: FloatMap = pickle.load(worker.stdout)
    except (BrokenPipeError, EOFError, pickle.UnpicklingError) as error:
        worker.communicate()
        raise StreamsegError(f"the dense CRF's worker ended with status {worker.returncode}") from error
    _idle_workers.put(worker)
    return probability_map


@atexit.register
def stop_workers() -> None:
    while not _idle_workers.empty():
        _idle_workers.get().communicate()
