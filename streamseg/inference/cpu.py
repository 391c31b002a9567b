"""The `cpu` engine: OpenVINO, in BF16 if the CPU supports it and the model passes its check, else in FP32."""

import io
from functools import cache, partial
from typing import Any

from streamseg.errors import StreamsegError
from streamseg.inference.cache import load_or_build_engine
from streamseg.inference.engine import EngineRequest
from streamseg.inference.openvino_runtime import CpuEngine, import_openvino
from streamseg.system.hardware import get_core_count

MAX_STREAM_COUNT = 8


def create_engine(request: EngineRequest) -> CpuEngine:
    openvino = import_openvino()
    core, core_count = openvino.Core(), get_core_count()
    device = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    platform = f"{openvino.__version__} {device}"
    entry = load_or_build_engine("cpu", request, platform, lambda: _build_cache_entry(core, request))
    precision, _, blob = entry.partition(b"\n")
    # One frame for each core is more efficient than one frame split across cores.
    stream_count = 1 if request.low_latency else min(core_count, MAX_STREAM_COUNT)
    config = {
        # An exported model does not store its precision, and the default is the CPU's lowest.
        "INFERENCE_PRECISION_HINT": precision.decode(),
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": core_count // stream_count,
        "ENABLE_CPU_PINNING": False,  # pinned threads would occupy the cores that the codecs need
    }
    return CpuEngine(lambda: core.import_model(io.BytesIO(blob), "CPU", config), stream_count)


def _build_cache_entry(core: Any, request: EngineRequest) -> bytes:
    """Return a line with the first precision that passes the check, then the model compiled at it."""
    from streamseg.inference.verification import find_mismatch
    from streamseg.models.export import export_onnx

    graph = core.read_model(export_onnx(request.model, tta=request.tta))
    has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    for precision in ("bf16", "f32") if has_bf16 else ("f32",):
        config = {"INFERENCE_PRECISION_HINT": precision}
        compile_model = cache(partial(core.compile_model, graph, "CPU", config))
        if not (mismatch := find_mismatch(CpuEngine(compile_model), request)):
            blob = io.BytesIO()
            compile_model().export_model(blob)
            return f"{precision}\n".encode() + blob.getvalue()
    raise StreamsegError(f"the cpu engine cannot run {request.model.spec.name}: {mismatch}")
