"""Mathematically equivalent network rewrites that reduce inference cost."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamseg.models.folding import Affine, fold_norms
from streamseg.models.fpn import BilinearUpsample, Fpn
from streamseg.models.networks import Ensemble
from streamseg.models.resunetpp import DILATIONS, ResUnetPlusPlus, upsample

# A 3-tap kernel on a 2× upsampled signal equals this 4-tap kernel of a stride-2 transposed convolution.
_DOUBLED_TAPS = ((0.0, 0.0, 1.0), (0.0, 1.0, 1.0), (1.0, 1.0, 0.0), (1.0, 0.0, 0.0))
# The weights, in eighths, of the previous, current and next input sample in 4× bilinear upsampling.
_QUADRUPLED_TAPS = ((3.0, 5.0, 0.0), (1.0, 7.0, 0.0), (0.0, 7.0, 1.0), (0.0, 5.0, 3.0))
# A trained gate's product is about 30 times larger than any other activation, and overflows FP16 first.
_GATE_SHRINK = 64


def rewrite_network(network: nn.Module) -> nn.Module:
    """Rewrite `network` in place and return it. It must be in FP32 and in eval mode."""
    if isinstance(network, Ensemble):
        network.members = nn.ModuleList(map(rewrite_network, network.members))
        return network.eval()
    fold_norms(network)
    if isinstance(network, Fpn):
        network.enlarge = ConvolutionalUpsample()
    if isinstance(network, ResUnetPlusPlus):
        network.bridge = FoldedAspp(network.bridge)
        network.head = FoldedAspp(*network.head.children())
        for gate, up in zip(network.gates, network.ups, strict=True):
            _rescale_gate(gate, up)
        network.ups = nn.ModuleList(map(SplitUp, network.ups))
    return network.eval()


@torch.no_grad()
def _rescale_gate(attention: Any, up: Any) -> None:
    """Scale a gate down and its two consumers up, by a power of two so that no rounding occurs."""
    for parameter in attention.gate[-1].parameters():
        parameter /= _GATE_SHRINK
    up.residual.branch[0].gain[:, : up.coarse_channels] *= _GATE_SHRINK
    up.residual.shortcut[0].weight[:, : up.coarse_channels] *= _GATE_SHRINK


class ConvolutionalUpsample(BilinearUpsample):
    """Upsampling as a convolution: faster on one channel, as runtimes vectorise a resize over channels."""

    def __init__(self) -> None:
        super().__init__()
        taps = torch.tensor(_QUADRUPLED_TAPS) / 8
        self.phases = nn.Conv2d(1, 16, 3, bias=False)
        self.phases.weight = nn.Parameter(torch.einsum("ay,bx->abyx", taps, taps).reshape(16, 1, 3, 3))

    def forward(self, logits: Tensor, size: torch.Size) -> Tensor:
        if tuple(size) != (4 * logits.shape[2], 4 * logits.shape[3]):
            return super().forward(logits, size)
        for axis in (2, 3):  # replicate padding, with operators that every runtime supports
            logits = torch.cat([logits.narrow(axis, 0, 1), logits, logits.narrow(axis, -1, 1)], axis)
        return functional.pixel_shuffle(self.phases(logits), 4)


class FoldedAspp(nn.Module):
    """An ASPP with its 1×1 convolution, and any that follow, multiplied into its branches."""

    @torch.no_grad()
    def __init__(self, aspp: Any, *following: Any) -> None:
        super().__init__()
        weights = torch.stack([branch[0].weight for branch in aspp.branches])
        bias = torch.stack([branch[0].bias for branch in aspp.branches]).sum(0)
        for pointwise in (aspp.mix, *following):
            matrix = pointwise.weight.flatten(1)
            weights, bias = torch.einsum("om,bmiyx->boiyx", matrix, weights), matrix @ bias + pointwise.bias
        self.branches = nn.ModuleList(
            _build_conv(weight, None if index else bias, dilation)
            for index, (weight, dilation) in enumerate(zip(weights, DILATIONS, strict=True))
        )

    def forward(self, features: Tensor) -> Tensor:
        first, *others = (branch(features) for branch in self.branches)
        total: Tensor = sum(others, first)
        return total


class SplitUp(nn.Module):
    """A decoder block that convolves its coarse input before upsampling it, with no concatenation."""

    @torch.no_grad()
    def __init__(self, up: Any) -> None:
        super().__init__()
        norm, _, first, *rest = up.residual.branch
        shortcut = up.residual.shortcut[0]
        coarse, skip = slice(up.coarse_channels), slice(up.coarse_channels, None)
        taps = torch.tensor(_DOUBLED_TAPS)
        doubling = nn.ConvTranspose2d(up.coarse_channels, first.out_channels, 4, 2, 1, bias=False)
        doubling.weight.copy_(torch.einsum("ay,bx,oiyx->ioab", taps, taps, first.weight[:, coarse]))

        def activation(part: slice) -> list[nn.Module]:
            return [Affine(norm.gain[:, part].clone(), norm.offset[:, part].clone()), nn.ReLU(inplace=True)]

        self.from_coarse = nn.Sequential(*activation(coarse), doubling)
        self.from_skip = nn.Sequential(*activation(skip), _build_conv(first.weight[:, skip], first.bias))
        self.rest = nn.Sequential(*rest)
        self.coarse_shortcut = _build_conv(shortcut.weight[:, coarse], shortcut.bias)
        self.skip_shortcut = _build_conv(shortcut.weight[:, skip], None)
        self.excite: nn.Module = up.residual.excite

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        branch = self.rest(self.from_coarse(coarse) + self.from_skip(skip))
        merged: Tensor = self.excite(
            branch + self.skip_shortcut(skip) + upsample(self.coarse_shortcut(coarse))
        )
        return merged


def _build_conv(weight: Tensor, bias: Tensor | None, dilation: int = 1) -> nn.Conv2d:
    outputs, inputs, kernel, _ = weight.shape
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation)
    convolution.weight = nn.Parameter(weight.clone(memory_format=torch.contiguous_format))
    convolution.bias = None if bias is None else nn.Parameter(bias.clone())
    return convolution
