"""Candidate rewrites for tensor cores, which gpu_variants.py times. They rely on operator fusion."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamseg.models.resunetpp import DILATIONS, ResUnetPlusPlus, SqueezeExcite

_REACH = max(DILATIONS)
_CHANNEL_MULTIPLE = 8  # tensor cores read FP16 channels in groups of this size


def rewrite_for_gpu(
    network: nn.Module, names: Collection[str] = ("head", "bridge", "phase", "small")
) -> nn.Module:
    """Apply the rewrites in `names` to `network`, which `rewrites.rewrite` returned, and return it."""
    resunetpp: Any
    for resunetpp in [module for module in network.modules() if isinstance(module, ResUnetPlusPlus)]:
        if "head" in names:
            resunetpp.head = TapHead(resunetpp.head)
        if "bridge" in names:
            resunetpp.bridge = GatheredAspp(resunetpp.bridge)
        if "phase" in names:
            for up in resunetpp.ups:
                up.from_coarse[-1] = PhaseConvolution(up.from_coarse[-1])
        if "small" in names:
            for layers in (resunetpp.stem.branch, resunetpp.stem.shortcut):
                layers[0] = PaddedConvolution(layers[0])
            block: Any
            for block in [module for module in resunetpp.modules() if isinstance(module, SqueezeExcite)]:
                block.squeeze, block.expand = map(BroadcastLinear, (block.squeeze, block.expand))
    return network


def _collect_taps(aspp: Any) -> tuple[list[tuple[int, int]], Tensor]:
    """Return a FoldedAspp's distinct (row, column) offsets, and their taps × outputs × inputs weights."""
    taps: dict[tuple[int, int], Tensor] = {}
    for branch, dilation in zip(aspp.branches, DILATIONS, strict=True):
        for row in range(3):
            for column in range(3):
                offset = ((row - 1) * dilation, (column - 1) * dilation)
                taps[offset] = taps.get(offset, 0) + branch.weight[:, :, row, column].detach()
    return list(taps), torch.stack(list(taps.values()))


def _shift(padded: Tensor, offset: tuple[int, int]) -> Tensor:
    row, column = (_REACH + each for each in offset)
    return padded[
        ..., row : row + padded.shape[-2] - 2 * _REACH, column : column + padded.shape[-1] - 2 * _REACH
    ]


class TapHead(nn.Module):
    """A one-channel FoldedAspp as a matrix product to one map for each tap, and a sum of shifted maps."""

    def __init__(self, aspp: Any) -> None:
        super().__init__()
        self.offsets, weights = _collect_taps(aspp)
        self.weight = nn.Parameter(
            functional.pad(weights[:, 0], (0, 0, 0, -len(weights) % _CHANNEL_MULTIPLE))
        )
        self.bias = aspp.branches[0].bias

    def forward(self, features: Tensor) -> Tensor:
        count, channels, height, width = features.shape
        maps = (self.weight @ features.permute(0, 2, 3, 1).reshape(-1, channels).T).view(
            -1, count, 1, height, width
        )
        padded = functional.pad(maps, (_REACH,) * 4)
        logits: Tensor = sum(
            (_shift(padded[index], offset).float() for index, offset in enumerate(self.offsets)),
            self.bias.float(),
        )
        return logits


class GatheredAspp(nn.Module):
    """A FoldedAspp as one 1×1 convolution of the input's shifted copies."""

    offsets: Tensor

    def __init__(self, aspp: Any) -> None:
        super().__init__()
        offsets, weights = _collect_taps(aspp)
        self.register_buffer("offsets", torch.tensor(offsets) + _REACH)
        self.weight = nn.Parameter(weights.transpose(0, 1).flatten(1))
        self.bias = aspp.branches[0].bias

    def forward(self, features: Tensor) -> Tensor:
        height, width = features.shape[2:]
        padded = functional.pad(features.permute(0, 2, 3, 1), (0, 0, *(_REACH,) * 4))
        offsets = self.offsets
        rows = torch.arange(height, device=features.device)[:, None, None] + offsets[:, 0]
        columns = torch.arange(width, device=features.device)[None, :, None] + offsets[:, 1]
        gathered = padded[:, rows, columns].flatten(3)
        return functional.linear(gathered, self.weight, self.bias).permute(0, 3, 1, 2)


class PhaseConvolution(nn.Module):
    """A 4×4 stride-2 transposed convolution as one 2×2 convolution to its four output phases."""

    def __init__(self, transposed: nn.ConvTranspose2d) -> None:
        super().__init__()
        weight = transposed.weight.detach().transpose(0, 1).flip(2, 3)
        phases = [weight[:, :, row::2, column::2] for row in (1, 0) for column in (1, 0)]
        self.weight = nn.Parameter(torch.cat(phases))

    def forward(self, features: Tensor) -> Tensor:
        phases = functional.conv2d(features, self.weight, padding=1).permute(0, 2, 3, 1)
        count, height, width, _ = phases.shape
        interleaved = (
            phases.reshape(count, height, width, 2, 2, -1)
            .transpose(2, 3)
            .reshape(count, 2 * height, 2 * width, -1)
        )
        return interleaved[:, 1:-1, 1:-1].permute(0, 3, 1, 2)


class PaddedConvolution(nn.Module):
    """A convolution of three channels, padded with zero channels so that it runs on tensor cores."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.padding = (0, 0, 0, 0, 0, -convolution.in_channels % _CHANNEL_MULTIPLE)
        convolution.weight = nn.Parameter(functional.pad(convolution.weight, self.padding))
        self.convolution = convolution

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.convolution(functional.pad(images, self.padding))
        return features


class BroadcastLinear(nn.Module):
    """A small linear layer as a product and a sum, which fuse with their neighbours."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = linear.weight

    def forward(self, features: Tensor) -> Tensor:
        return (features[:, None].float() * self.weight.float()).sum(2).to(features.dtype)
