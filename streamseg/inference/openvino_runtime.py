"""Runs a compiled OpenVINO model, for the `cpu` engine and as the reference of an imported network."""

import importlib
import sys
from collections.abc import Callable
from timeit import timeit
from typing import Any

import numpy as np

from streamseg.inference.engine import EngineRequest
from streamseg.types import FloatMap, Pixels

FAST_INFERENCE_SECONDS = 0.0045


def import_openvino() -> Any:
    """Import OpenVINO without its model converter, whose import sends a telemetry event."""
    converter = "openvino.tools.ovc"
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    sys.modules[converter] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    finally:
        del sys.modules[converter]


class CpuEngine:
    """Gives each concurrent caller a compiled model of its own, which OpenVINO runs on the calling thread.

    Args:
        compile_model: Returns a compiled model.
        stream_count: The largest useful number of concurrent calls.
    """

    name = "cpu"

    def __init__(self, compile_model: Callable[[], Any], stream_count: int = 1) -> None:
        self._compile_model, self.stream_count = compile_model, stream_count
        compiled = compile_model()
        precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.precision: str = precision.replace("f32", "fp32")
        self._idle_requests = [compiled.create_infer_request()]
        # Two concurrent first calls can deadlock in OpenVINO's bindings, so the first call is made here.
        zeros = np.zeros(tuple(compiled.input().shape), np.uint8)
        first_call_seconds = timeit(lambda: self(zeros), number=1)
        # A network this fast is not the bottleneck, and more streams would only preempt the codecs.
        if (
            stream_count > 1
            and first_call_seconds < 20 * FAST_INFERENCE_SECONDS
            and timeit(lambda: self(zeros), number=1) < FAST_INFERENCE_SECONDS
        ):
            self.stream_count = stream_count // 2

    def __call__(self, images: Pixels) -> FloatMap:
        try:
            request = self._idle_requests.pop()  # the most recently used, which is still in the CPU cache
        except IndexError:
            request = self._compile_model().create_infer_request()
        try:
            return np.concatenate([request.infer(image[None])[0] for image in images])
        finally:
            self._idle_requests.append(request)


def load_fp32(request: EngineRequest) -> CpuEngine:
    """Compile the model in FP32, without the cache or the reference check."""
    from streamseg.models.export import export_onnx

    core = import_openvino().Core()
    graph = core.read_model(export_onnx(request.model, tta=request.tta))
    return CpuEngine(lambda: core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}))
