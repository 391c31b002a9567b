"""A feature pyramid on any encoder, with or without hypercolumns."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamseg.models.encoders import build_encoder, to_channels_first
from streamseg.models.inplace_abn import InPlaceAbn, use_inplace_abn


class Fpn(nn.Module):
    """Merges the encoder's last four scales from coarse to fine, and predicts at the finest.

    With `hypercolumns` the prediction reads every merged scale, stacked, and not only the finest.
    `drop_path` is how often training skips the encoder's deepest residual block; earlier ones less often.
    """

    def __init__(
        self,
        encoder: str,
        width: int,
        pretrained: bool | str = False,
        hypercolumns: bool = False,
        inplace_abn: bool = False,
        encoder_width: int | None = None,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        self.encoder, channels = build_encoder(encoder, pretrained, encoder_width, drop_path)
        if inplace_abn and not use_inplace_abn(self.encoder):
            raise ValueError(f"{encoder} has no fused batch norm and ReLU for InPlace-ABN to replace")
        self.laterals = nn.ModuleList(_build_conv_bn(count, width, 1) for count in reversed(channels))
        # Global context, which helps to distinguish a mucosal fold from a polyp.
        self.context = nn.Conv2d(channels[-1], width, 1)
        self.merges = nn.ModuleList(_build_activated_conv(width, width, inplace_abn) for _ in channels)
        self.columns = (
            _build_activated_conv(len(channels) * width, width, inplace_abn) if hypercolumns else None
        )
        self.head = nn.Conv2d(width, 1, 1)
        self.enlarge = BilinearUpsample()

    def forward(self, images: Tensor) -> Tensor:
        return self.decode(self.encode(images), images.shape[2:])

    def encode(self, images: Tensor) -> list[Tensor]:
        """Return the encoder's last four scales as NCHW maps, the deepest last."""
        return to_channels_first(self.encoder, self.encoder(images))

    def decode(self, features: list[Tensor], size: torch.Size) -> Tensor:
        scales = features[::-1]
        merged, coarser = self.context(scales[0].mean((2, 3), keepdim=True)), []
        for level, (lateral, merge) in enumerate(zip(self.laterals, self.merges, strict=True)):
            if level:
                coarser.append(merged)
                merged = functional.interpolate(merged, scales[level].shape[2:], mode="nearest")
            merged = merge(merged + lateral(scales[level]))
        if self.columns:
            enlarged = [functional.interpolate(each, merged.shape[2:], mode="bilinear") for each in coarser]
            merged = self.columns(torch.cat([*enlarged, merged], 1))
        logits: Tensor = self.enlarge(self.head(merged), size)
        return logits


class BilinearUpsample(nn.Module):
    """Bilinear upsampling as a module, so that a rewrite can replace it."""

    def forward(self, logits: Tensor, size: torch.Size) -> Tensor:
        return functional.interpolate(logits, size, mode="bilinear")


def _build_activated_conv(inputs: int, outputs: int, inplace_abn: bool) -> nn.Sequential:
    convolution, norm = _build_conv_bn(inputs, outputs, 3)
    activation = [InPlaceAbn(outputs)] if inplace_abn else [norm, nn.ReLU(inplace=True)]
    return nn.Sequential(convolution, *activation)


def _build_conv_bn(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))
