"""Mixed precision, where it is faster."""

from functools import partial

import torch
from torch import Tensor, nn


def use_bfloat16(network: nn.Module, device: torch.device) -> bool:
    """Return whether `device` has native BF16. If so, prepare `network` in place for autocast."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if not torch.cpu._is_avx512_bf16_supported():  # emulated BF16 is slower than FP32
        return False
    for layer in network.modules():
        # oneDNN has no BF16 depthwise kernel for these gradients, and its fallback is far slower.
        if (
            isinstance(layer, nn.Conv2d)
            and layer.groups > 1
            and (layer.stride, layer.kernel_size) != ((1, 1), (3, 3))
        ):
            layer.forward = partial(_forward_in_float32, layer)  # type: ignore[method-assign]
    return True


def _forward_in_float32(layer: nn.Conv2d, features: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return type(layer).forward(layer, features.float()).to(features.dtype)
