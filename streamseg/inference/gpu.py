"""The pinned buffers, CUDA streams and CUDA graphs that the `tensorrt` and `cuda` engines share.

Each runner takes one image from host to host on its own CUDA stream. With several runners, called from
separate threads, one image's copies overlap another's computation, and no frame waits for a batch to fill.
"""

import platform
import queue
import threading
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from streamseg.inference.engine import EngineRequest
from streamseg.models.tracing import create_example_input
from streamseg.types import FloatMap, Pixels

STREAM_COUNT = 3  # one copying in, one computing, one copying out
_WARM_UP_COUNT = 3  # libraries select kernels and allocate on first use, which a graph capture forbids
_capture_lock = threading.Lock()

# Enqueues the computation from a 1×H×W×3 GPU image to 1×H×W probabilities on the current stream.
Forward = Callable[[Tensor], Tensor]


def describe_gpu() -> str:
    major, minor = torch.cuda.get_device_capability()
    return f"{torch.cuda.get_device_name()} (sm_{major}{minor}, {platform.system()} {platform.machine()})"


class GpuEngine:
    """A pool of CUDA graph runners. `create_forward` is called once for each runner."""

    def __init__(
        self, name: str, precision: str, request: EngineRequest, create_forward: Callable[[], Forward]
    ) -> None:
        self.name, self.precision = name, precision
        self.stream_count = 1 if request.low_latency else STREAM_COUNT
        self._idle_runners: queue.SimpleQueue[_CudaGraphRunner] = queue.SimpleQueue()
        with _capture_lock, torch.inference_mode(False), torch.no_grad():
            for _ in range(self.stream_count):
                runner = _CudaGraphRunner(create_forward(), create_example_input(request.model))
                self._idle_runners.put(runner)

    def __call__(self, images: Pixels) -> FloatMap:
        probability_maps = np.empty(images.shape[:3], np.float32)
        runner = self._idle_runners.get()
        try:
            for index, image in enumerate(images):
                probability_maps[index] = runner(image)
        finally:
            self._idle_runners.put(runner)
        return probability_maps


class _CudaGraphRunner:
    def __init__(self, forward: Forward, example_input: Tensor) -> None:
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._forward = forward  # the graph holds only the addresses of its weights
        self._host_input, self._device_input = example_input.pin_memory(), example_input.cuda()
        self._host_output = torch.empty(example_input.shape[:3], dtype=torch.float32, pin_memory=True)
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UP_COUNT):
                forward(self._device_input)
        # "thread_local", because another engine's runners may be running during the capture.
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            self._device_output = forward(self._device_input)

    def __call__(self, image: Pixels) -> FloatMap:
        """Return a view of the runner's output buffer, which the next call overwrites."""
        self._host_input.numpy()[0] = image
        with torch.cuda.stream(self._stream):
            self._device_input.copy_(self._host_input, non_blocking=True)
            self._graph.replay()
            self._host_output.copy_(self._device_output, non_blocking=True)
        self._stream.synchronize()
        probability_map: FloatMap = self._host_output.numpy()[0]
        return probability_map
