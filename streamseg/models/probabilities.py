"""Networks that end in a sigmoid or a softmax, whose outputs the wrapper must not activate again."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn


def is_probability_range(outputs: "Tensor | NDArray[Any]") -> bool:
    """Return whether `outputs` lie in 0..1. Read as logits, they would make every pixel foreground."""
    return bool(outputs.min() > -1e-3 and outputs.max() < 1 + 1e-3)


class ProbabilityToLogits(nn.Module):
    def forward(self, probability: Tensor) -> Tensor:
        probability = probability.float().clamp(1e-7, 1 - 1e-7)
        return torch.log(probability / (1 - probability))
