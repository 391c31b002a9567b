"""The `reference` engine: plain FP32 PyTorch, against which every other engine is checked."""

import torch

from streamseg.inference.engine import EngineRequest
from streamseg.models.wrapper import wrap_network
from streamseg.types import FloatMap, Pixels


class ReferenceEngine:
    name = "reference"
    precision = "fp32"
    stream_count = 1

    def __init__(self, request: EngineRequest) -> None:
        self._wrapped = wrap_network(
            request.model.build_network(), request.model.spec.preprocessing, tta=request.tta
        )

    def __call__(self, images: Pixels) -> FloatMap:
        with torch.inference_mode():
            probability: FloatMap = self._wrapped(torch.tensor(images)).numpy()
        return probability


create_engine = ReferenceEngine
