"""Wide ResNet-38 (Wu et al., 2016). Its layers are named as in InPlace-ABN's ImageNet checkpoint."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from streamseg.models.inplace_abn import LeakyNorm

# For each stage: the block count, and each convolution's channels in stem widths (three in a bottleneck).
_STAGES = ((3, (2, 2)), (3, (4, 4)), (6, (8, 8)), (3, (8, 16)), (1, (8, 16, 32)), (1, (16, 32, 64)))
FULL_WIDTH = 64


class WideResNet38(nn.Module):
    """Returns features at 1/4, 1/8, 1/16 and 1/32 of the image's size."""

    def __init__(self, width: int = FULL_WIDTH) -> None:
        super().__init__()
        if not 1 <= width <= FULL_WIDTH:
            raise ValueError(f"encoder_width must be from 1 to {FULL_WIDTH}, not {width}")
        self.channels = [width * _STAGES[stage][1][-1] for stage in (1, 2, 3, 5)]
        self.mod1 = nn.Sequential(OrderedDict(conv1=_build_conv(3, width, 3)))
        inputs = width
        for number, (blocks, multiples) in enumerate(_STAGES, start=2):
            stage = nn.Sequential()
            for block in range(1, blocks + 1):
                stage.add_module(f"block{block}", Block(inputs, [width * each for each in multiples]))
                inputs = width * multiples[-1]
            self.add_module(f"mod{number}", stage)
        self.bn_out = LeakyNorm(inputs)

    def forward(self, images: Tensor) -> list[Tensor]:
        _, first, *stages, last, norm = self.children()
        features, scales = first(self._run_checkpointed(self._run_stem, images)), []
        for stage in stages:
            features = stage(self._run_checkpointed(_downsample, features))
            scales.append(features)
        return [*scales[:3], norm(last(features))]

    def _run_checkpointed(self, step: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        """Run `step` with activation checkpointing: its outputs are large and cheap to recompute."""
        return checkpoint(step, features, use_reentrant=False) if self.training else step(features)

    def _run_stem(self, images: Tensor) -> Tensor:
        return _downsample(self.mod1(images))


class Block(nn.Module):
    """A pre-activated residual block."""

    def __init__(self, inputs: int, channels: list[int]) -> None:
        super().__init__()
        kernels = (3, 3) if len(channels) == 2 else (1, 3, 1)
        self.bn1 = LeakyNorm(inputs)
        self.convs = nn.Sequential()
        for number, (before, after) in enumerate(pairwise([inputs, *channels]), start=1):
            if number > 1:
                self.convs.add_module(f"bn{number}", LeakyNorm(before))
            self.convs.add_module(f"conv{number}", _build_conv(before, after, kernels[number - 1]))
        self.proj_conv = _build_conv(inputs, channels[-1], 1) if inputs != channels[-1] else None

    def forward(self, features: Tensor) -> Tensor:
        activated = self.bn1(features)
        total: Tensor = self.convs(activated) + (self.proj_conv(activated) if self.proj_conv else features)
        return total


def _downsample(features: Tensor) -> Tensor:
    halved: Tensor = functional.max_pool2d(features, 3, 2, 1)
    return halved


def _build_conv(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
