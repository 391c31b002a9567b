"""The `cuda` engine: the rewritten network in FP16 and channels-last, replayed as a CUDA graph."""

import torch

from streamseg.inference.cache import load_or_build_engine
from streamseg.inference.engine import EngineRequest
from streamseg.inference.gpu import GpuEngine, describe_gpu
from streamseg.inference.verification import check_against_reference
from streamseg.models.export import build_inference_module


def create_engine(request: EngineRequest) -> GpuEngine:
    network = build_inference_module(request.model, tta=request.tta, half=True)
    network.to("cuda", memory_format=torch.channels_last)  # type: ignore[call-overload]
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        engine = GpuEngine("cuda", "fp16", request, lambda: network)

    def check_engine() -> bytes:
        check_against_reference(engine, request)
        return b"agrees with the reference engine"

    # A graph cannot be stored, so the cache holds only the check's result.
    load_or_build_engine("cuda", request, f"torch {torch.__version__} {describe_gpu()}", check_engine)
    return engine
