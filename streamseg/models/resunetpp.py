"""ResUNet++ (Jha et al., 2021), layer for layer. Width 32 is the paper's: 16,228,001 parameters."""

import torch
from torch import Tensor, nn
from torch.nn import functional

DILATIONS = (6, 12, 18, 1)
MAX_WIDTH = 128
_SQUEEZE_RATIO = 8


class ResUnetPlusPlus(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        if not _SQUEEZE_RATIO <= width <= MAX_WIDTH:
            raise ValueError(f"width must be from {_SQUEEZE_RATIO} to {MAX_WIDTH}, not {width}")
        skips = (width, 2 * width, 4 * width)
        self.stem = Residual(3, width, stem=True)
        self.downs = nn.ModuleList(Residual(skip, 2 * skip, stride=2) for skip in skips)
        self.bridge: nn.Module = Aspp(8 * width, 16 * width)
        self.gates = nn.ModuleList(Attention(skip, 4 * skip) for skip in reversed(skips))
        self.ups = nn.ModuleList(Up(4 * skip, skip, 2 * skip) for skip in reversed(skips))
        self.head: nn.Module = nn.Sequential(Aspp(2 * width, width), nn.Conv2d(width, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.compute_decoder_features(images)[-1])
        return logits

    def compute_decoder_features(self, images: Tensor) -> list[Tensor]:
        """Return the bridge's output and each decoder block's, the finest last."""
        skips = [self.stem(images)]
        for down in self.downs:
            skips.append(down(skips[-1]))
        features = [self.bridge(skips.pop())]
        for gate, up, skip in zip(self.gates, self.ups, reversed(skips), strict=True):
            features.append(up(gate(features[-1], skip), skip))
        return features


class Residual(nn.Module):
    """Two pre-activated convolutions and a projection shortcut, then squeeze-and-excitation."""

    def __init__(
        self, inputs: int, outputs: int, *, stride: int = 1, stem: bool = False, excite: bool = True
    ) -> None:
        super().__init__()
        first = [_build_conv(inputs, outputs)] if stem else _build_activated_conv(inputs, outputs, stride)
        self.branch = nn.Sequential(*first, *_build_activated_conv(outputs, outputs))
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1), _build_norm(outputs))
        self.stride = stride
        self.excite = SqueezeExcite(outputs) if excite else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        # Sliced, because oneDNN corrupts the heap in training a narrow 1×1 convolution that has a stride.
        sampled = features if self.stride == 1 else features[..., :: self.stride, :: self.stride]
        excited: Tensor = self.excite(self.branch(features) + self.shortcut(sampled))
        return excited


class Up(nn.Module):
    def __init__(self, coarse: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.coarse_channels = coarse
        self.residual = Residual(coarse + skip, outputs)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        merged: Tensor = self.residual(torch.cat([upsample(coarse), skip], 1))
        return merged


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(channels, channels // _SQUEEZE_RATIO, bias=False)
        self.expand = nn.Linear(channels // _SQUEEZE_RATIO, channels, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        # A 256×256 map has more elements than FP16's largest number. torch-tensorrt ignores mean's dtype.
        means = features.float().mean((2, 3)).to(features.dtype)
        gains: Tensor = self.expand(self.squeeze(means).relu()).sigmoid()
        return features * gains[:, :, None, None]


class Aspp(nn.Module):
    """Atrous spatial pyramid pooling. It has no activation, so it is linear."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(_build_conv(inputs, outputs, dilation), _build_norm(outputs))
            for dilation in DILATIONS
        )
        self.mix = nn.Conv2d(outputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        first, *others = (branch(features) for branch in self.branches)
        mixed: Tensor = self.mix(sum(others, first))
        return mixed


class Attention(nn.Module):
    """Multiplies the decoder's features by a gate, which has no sigmoid."""

    def __init__(self, skip: int, channels: int) -> None:
        super().__init__()
        self.from_skip = nn.Sequential(*_build_activated_conv(skip, channels), nn.MaxPool2d(2))
        self.from_decoder = nn.Sequential(*_build_activated_conv(channels, channels))
        self.gate = nn.Sequential(*_build_activated_conv(channels, channels))
        # Initialise to identity: three random gates in series would corrupt the decoder's input.
        nn.init.ones_(self.gate.get_parameter("2.bias"))

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        gate: Tensor = self.gate(self.from_skip(skip) + self.from_decoder(features))
        return gate * features


def upsample(features: Tensor) -> Tensor:
    doubled: Tensor = functional.interpolate(features, scale_factor=2.0, mode="nearest")
    return doubled


def _build_activated_conv(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    activation = [_build_norm(inputs), nn.ReLU(inplace=True)]
    if stride == 1:
        return [*activation, _build_conv(inputs, outputs)]
    # Keras pads a strided convolution at the bottom and right only.
    return [*activation, nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(inputs, outputs, 3, stride)]


def _build_conv(inputs: int, outputs: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation)


def _build_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.01)
