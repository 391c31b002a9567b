"""The papers' baselines: U-Net (Ronneberger et al., 2015) and ResUNet (Zhang et al., 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamseg.models.resunetpp import MAX_WIDTH, Residual, upsample


class Unet(nn.Module):
    def __init__(self, width: int = 64, batch_norm: bool = True) -> None:
        super().__init__()
        skips = _get_level_widths(width, 4)
        self.stem = _build_double_conv(3, width, batch_norm)
        self.downs = nn.ModuleList(_build_double_conv(skip, 2 * skip, batch_norm) for skip in skips)
        self.doublings = nn.ModuleList(nn.ConvTranspose2d(2 * skip, skip, 2, 2) for skip in reversed(skips))
        self.ups = nn.ModuleList(_build_double_conv(2 * skip, skip, batch_norm) for skip in reversed(skips))
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        skips = [self.stem(images)]
        for down in self.downs:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for double, up in zip(self.doublings, self.ups, strict=True):
            features = up(torch.cat([double(features), skips.pop()], 1))
        logits: Tensor = self.head(features)
        return logits


class ResUnet(nn.Module):
    """ResUNet++ without its squeeze-and-excitation, ASPP and attention."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        skips = _get_level_widths(width, 3)
        self.stem = Residual(3, width, stem=True, excite=False)
        self.downs = nn.ModuleList(Residual(skip, 2 * skip, stride=2, excite=False) for skip in skips)
        self.ups = nn.ModuleList(Residual(3 * skip, skip, excite=False) for skip in reversed(skips))
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        skips = [self.stem(images)]
        for down in self.downs:
            skips.append(down(skips[-1]))
        features = skips.pop()
        for up in self.ups:
            features = up(torch.cat([upsample(features), skips.pop()], 1))
        logits: Tensor = self.head(features)
        return logits


def _get_level_widths(width: int, levels: int) -> list[int]:
    if not 1 <= width <= MAX_WIDTH:
        raise ValueError(f"width must be from 1 to {MAX_WIDTH}, not {width}")
    return [width << level for level in range(levels)]


def _build_double_conv(inputs: int, outputs: int, batch_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=not batch_norm)
        # With torch's default initialisation, activations vanish at this depth without batch norm.
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        layers += [convolution, *[nn.BatchNorm2d(outputs)] * batch_norm, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)
