"""Batch norm folding for a trained network. It runs in FP32, because a variance can overflow FP16."""

from collections import Counter
from typing import Any

import torch
from timm.layers.norm_act import BatchNormAct2d
from torch import Tensor, nn

from streamseg.models.inplace_abn import InPlaceAbn, LeakyNorm

_PROBE_SIZE = 64


class Affine(nn.Module):
    """A per-channel gain and offset, equivalent to a batch norm in eval mode."""

    gain: Tensor
    offset: Tensor

    def __init__(self, gain: Tensor, offset: Tensor) -> None:
        super().__init__()
        self.register_buffer("gain", gain.view(1, -1, 1, 1))
        self.register_buffer("offset", offset.view(1, -1, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        return torch.addcmul(self.offset, features, self.gain)


def fold_norms(network: nn.Module) -> None:
    """Fold each batch norm that is a convolution's only consumer, and replace the others with `Affine`."""
    foldable_convolutions = _find_foldable_convolutions(network)
    for name, norm in list(network.named_modules()):
        if not _is_plain_norm(norm):
            continue
        assert (
            isinstance(norm, nn.BatchNorm2d)
            and norm.running_mean is not None
            and norm.running_var is not None
        )
        with torch.no_grad():
            gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
            offset = norm.bias - gain * norm.running_mean
            if convolution := foldable_convolutions.get(norm):
                convolution.weight *= gain.view(-1, 1, 1, 1)
                bias = offset if convolution.bias is None else offset + gain * convolution.bias
                convolution.bias = nn.Parameter(bias)
        scaling = nn.Identity() if convolution else Affine(gain, offset)
        has_activation = isinstance(norm, BatchNormAct2d)
        network.set_submodule(
            name, nn.Sequential(scaling, norm.get_submodule("act")) if has_activation else scaling
        )


def _is_plain_norm(module: nn.Module) -> bool:
    return type(module) in (nn.BatchNorm2d, BatchNormAct2d, LeakyNorm, InPlaceAbn)


def _find_foldable_convolutions(network: nn.Module) -> dict[nn.Module, nn.Conv2d]:
    """Map each norm to the convolution that it alone consumes, using the autograd graph of one pass."""
    convolution_by_node: dict[Any, nn.Conv2d] = {}
    input_node_by_norm: dict[nn.Module, Any] = {}

    def record_call(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            convolution_by_node[output.grad_fn] = module
        elif _is_plain_norm(module):
            input_node_by_norm[module] = inputs[0].grad_fn

    hooks = [module.register_forward_hook(record_call) for module in network.modules()]
    with torch.enable_grad():
        pending = [network(torch.zeros(1, 3, _PROBE_SIZE, _PROBE_SIZE, requires_grad=True)).grad_fn]
    for hook in hooks:
        hook.remove()

    consumer_counts: Counter[Any] = Counter()
    while pending:
        for node, _ in pending.pop().next_functions:
            consumer_counts[node] += 1
            if node is not None and consumer_counts[node] == 1:
                pending.append(node)
    return {
        norm: convolution_by_node[node]
        for norm, node in input_node_by_norm.items()
        if node in convolution_by_node and consumer_counts[node] == 1
    }
