"""A vision transformer encoder with a small convolutional decoder."""

from typing import Any

import timm
import torch
from timm.models import is_model_in_modules
from torch import Tensor, nn
from torch.nn import functional

from streamseg.models.encoders import check_drop_path, translate_download_errors
from streamseg.models.fpn import BilinearUpsample
from streamseg.models.spec import MAX_INPUT_SIZE

_TAP_COUNT = 4  # evenly spaced encoder blocks whose outputs the decoder reads


class VitSegmenter(nn.Module):
    """Predicts at four times the resolution of the encoder's patch grid.

    Args:
        encoder: The name of one of timm's plain vision transformers.
        width: The channel count of the decoder's first layers.
        input_size: The side that the position embedding is made for. Other inputs are resized to it.
        pretrained: Whether to download the encoder's weights, or the path of a file that holds them.
        drop_path: The probability that training skips the encoder's deepest block.
    """

    encoder: Any

    def __init__(
        self,
        encoder: str,
        width: int,
        input_size: int,
        pretrained: bool | str = False,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        check_drop_path(drop_path)
        # A "hf-hub:" or "local-dir:" name would let a model file make timm access the network or the disk.
        if ":" in encoder or not is_model_in_modules(encoder, ["vision_transformer"]):
            raise ValueError(f"encoder must be one of timm's plain vision transformers, not {encoder!r}")
        if width < 4 or not 0 < input_size <= MAX_INPUT_SIZE:
            raise ValueError(
                f"width must be at least 4 and input_size from 1 to {MAX_INPUT_SIZE}, "
                f"not {width} and {input_size}"
            )
        with translate_download_errors(encoder, "; pretrained can name a file of them instead"):
            self.encoder = timm.create_model(
                encoder,
                pretrained=bool(pretrained),
                pretrained_cfg_overlay={"file": pretrained} if isinstance(pretrained, str) else None,
                img_size=input_size,
                num_classes=0,
                drop_path_rate=drop_path,
            )
        if input_size % (patch_size := self.encoder.patch_embed.patch_size[0]):
            raise ValueError(
                f"input_size must be a multiple of the patch size {patch_size}, not {input_size}"
            )
        self.input_size = input_size
        depth = len(self.encoder.blocks)
        self._block_indices = [(tap + 1) * depth // _TAP_COUNT - 1 for tap in range(_TAP_COUNT)]
        self.decoder = nn.Sequential(
            *_add_norm_relu(nn.Conv2d(_TAP_COUNT * self.encoder.embed_dim, width, 1, bias=False)),
            *_add_norm_relu(nn.Conv2d(width, width, 3, padding=1, bias=False)),
            *_add_norm_relu(nn.ConvTranspose2d(width, width // 2, 2, 2, bias=False)),
            *_add_norm_relu(nn.Conv2d(width // 2, width // 2, 3, padding=1, bias=False)),
            *_add_norm_relu(nn.ConvTranspose2d(width // 2, width // 4, 2, 2, bias=False)),
            nn.Conv2d(width // 4, 1, 3, padding=1),
        )
        self.enlarge = BilinearUpsample()

    def forward(self, images: Tensor) -> Tensor:
        return self.decode(self.encode(images), images.shape[2:])

    def encode(self, images: Tensor) -> list[Tensor]:
        """Return the tapped blocks' outputs as NCHW maps, the deepest last."""
        if images.shape[2:] != (self.input_size, self.input_size):
            images = functional.interpolate(images, (self.input_size, self.input_size), mode="bilinear")
        features: list[Tensor] = self.encoder.forward_intermediates(
            images, indices=self._block_indices, norm=True, intermediates_only=True
        )
        return features

    def decode(self, features: list[Tensor], size: torch.Size) -> Tensor:
        logits: Tensor = self.enlarge(self.decoder(torch.cat(features, 1)), size)
        return logits


def _add_norm_relu(convolution: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU(inplace=True)]
