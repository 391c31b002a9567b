"""In-Place Activated Batch Normalization (Rota Bulò et al., 2018), in plain PyTorch.

A batch norm keeps its input for the backward pass, and the next layer keeps the activated output. A leaky
ReLU can be undone, so this layer keeps only that output, and the input's memory is free once it returns.
"""

from typing import Any

import torch
from timm.layers.norm_act import BatchNormAct2d
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

SLOPE = 0.01


class LeakyNorm(BatchNormAct2d):
    """Batch norm, then leaky ReLU: the same function as InPlaceAbn, without the memory saving."""

    def __init__(self, channels: int, eps: float = 1e-5, momentum: Any = 0.1) -> None:
        super().__init__(
            channels, eps, momentum, act_layer=nn.LeakyReLU, act_kwargs={"negative_slope": SLOPE}
        )


class InPlaceAbn(LeakyNorm):
    def forward(self, features: Tensor) -> Tensor:
        activated: Tensor
        if self.training:
            assert self.num_batches_tracked is not None
            self.num_batches_tracked.add_(1)
            momentum = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
            statistics = self.running_mean, self.running_var
            activated = ActivatedNorm.apply(features, self.weight, self.bias, *statistics, momentum, self.eps)
        else:
            activated = super().forward(features)  # type: ignore[no-untyped-call]
        return activated


class ActivatedNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        scale: Tensor,
        shift: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        momentum: float,
        eps: float,
    ) -> Tensor:
        output, mean, inverse_std = torch.native_batch_norm(
            features, scale, shift, running_mean, running_var, True, momentum, eps
        )
        functional.leaky_relu_(output, SLOPE)
        # Channels whose scale is tiny relative to the shift cannot be inverted, so their input is saved.
        faint = (scale.abs() < 1e-3 + shift.abs() / 32).nonzero()[:, 0]
        ctx.save_for_backward(output, scale, shift, mean, inverse_std, faint, features[:, faint])
        ctx.eps = eps
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        output, scale, shift, mean, inverse_std, faint, kept = ctx.saved_tensors
        gradient = torch.ops.aten.leaky_relu_backward(gradient, output, SLOPE, True)
        # The inverted activation has mean `shift` and deviation `scale`. Batch norm's backward kernel runs
        # with those statistics, and the gain restores the factor of the original input.
        values = functional.leaky_relu(output, 1 / SLOPE)
        values[:, faint] = kept
        centre, spread, gain = shift.clone(), 1 / scale, scale.square() * inverse_std
        centre[faint], spread[faint], gain[faint] = mean[faint], inverse_std[faint], scale[faint]
        gradients = torch.ops.aten.native_batch_norm_backward(
            gradient, values, gain, None, None, centre, spread, True, ctx.eps, [True] * 3
        )
        return *gradients, None, None, None, None


def use_inplace_abn(network: nn.Module) -> int:
    """Replace each fused norm and ReLU, keeping its weights, and return the count. ReLU becomes leaky."""
    norms = [
        (name, norm)
        for name, norm in network.named_modules()
        if isinstance(norm, BatchNormAct2d) and type(norm.act) in (nn.ReLU, nn.LeakyReLU)
    ]
    for name, norm in norms:
        replacement = InPlaceAbn(norm.num_features, norm.eps, norm.momentum)
        replacement.load_state_dict(norm.state_dict())
        network.set_submodule(name, replacement)
    return len(norms)
