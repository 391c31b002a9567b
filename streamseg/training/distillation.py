"""Knowledge distillation from a teacher's soft probability maps."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamseg.models.spec import Preprocessing
from streamseg.models.wrapper import InputTransform

TEMPERATURE = 2.0


class Teacher(nn.Module):
    def __init__(self, network: nn.Module, preprocessing: Preprocessing, input_size: int) -> None:
        super().__init__()
        self._size = input_size
        self._predict = nn.Sequential(InputTransform(preprocessing), network).eval()

    def compute_loss(self, logits: Tensor, images: Tensor) -> Tensor:
        """Return the cross-entropy of N×1×H×W student `logits` against the teacher's for N×H×W×3 `images`."""
        with torch.no_grad():
            # The teacher runs at its own input size, which may differ from the student's.
            resized = _resize(images.permute(0, 3, 1, 2).float(), self._size).permute(0, 2, 3, 1)
            teacher_logits = _resize(self._predict(resized).float(), logits.shape[2])
        return functional.binary_cross_entropy_with_logits(
            logits.float() / TEMPERATURE, (teacher_logits / TEMPERATURE).sigmoid()
        )


def _resize(batch: Tensor, size: int) -> Tensor:
    resized: Tensor = functional.interpolate(batch, (size, size), mode="bilinear")
    return resized
