"""Encoders that return their last four scales: Wide ResNet-38, or any of timm's."""

import logging
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import timm
from safetensors import SafetensorError
from timm.layers.format import Format
from timm.models import load_state_dict
from torch import Tensor, nn

from streamseg.errors import StreamsegError
from streamseg.models.wide_resnet import FULL_WIDTH, WideResNet38

WIDE_RESNET = "wide_resnet38"


def build_encoder(
    name: str, pretrained: bool | str, width: int | None, drop_path: float = 0.0
) -> tuple[nn.Module, list[int]]:
    """Return the encoder and each scale's channel count. `pretrained` may be a weights file's path."""
    check_drop_path(drop_path)
    if name == WIDE_RESNET:
        if drop_path:
            raise ValueError(f"{name} takes no drop_path; got {drop_path}")
        if pretrained is True:
            raise ValueError(f"{name} has no weights to download; set pretrained to a weights file")
    elif width is not None:
        raise ValueError(f"only {WIDE_RESNET} takes an encoder_width; got {width} for {name}")
    # A "hf-hub:" or "local-dir:" name would let a model file make timm access the network or the disk.
    elif ":" in name or not timm.is_model(name):
        raise ValueError(f"{name!r} is not one of timm's encoders, nor {WIDE_RESNET}")
    if not isinstance(pretrained, str):
        with translate_download_errors(name, "; set pretrained to a weights file"):
            return _create_encoder(name, pretrained, None, width, drop_path)
    if not Path(pretrained).is_file():
        raise StreamsegError(f"the pretrained weights file {pretrained} does not exist")
    try:
        return _create_encoder(name, True, pretrained, width, drop_path)
    except (RuntimeError, EOFError, pickle.UnpicklingError, SafetensorError) as error:
        raise StreamsegError(f"{pretrained} does not contain weights for {name}") from error


def check_drop_path(drop_path: object) -> None:
    if not (isinstance(drop_path, int | float) and 0 <= drop_path < 1):
        raise ValueError(f"drop_path must be at least 0 and below 1, not {drop_path!r}")


def to_channels_first(encoder: nn.Module, scales: list[Tensor]) -> list[Tensor]:
    """Convert `scales` to NCHW. Some encoders, such as Swin, return NHWC."""
    if getattr(encoder, "output_fmt", None) == Format.NHWC:
        return [scale.permute(0, 3, 1, 2) for scale in scales]
    return scales


@contextmanager
def translate_download_errors(name: str, hint: str = "") -> Iterator[None]:
    logging.getLogger("timm").setLevel(logging.ERROR)  # timm warns about the omitted classifier
    try:
        yield
    except OSError as error:
        raise StreamsegError(f"cannot download the weights of {name} from huggingface.co{hint}") from error


def _create_encoder(
    name: str, pretrained: bool, file: str | None, width: int | None, drop_path: float
) -> tuple[nn.Module, list[int]]:
    if name == WIDE_RESNET:
        encoder = WideResNet38(FULL_WIDTH if width is None else width)
        if file:
            _load_weights(encoder, file)
        return encoder, encoder.channels
    if file:  # without a classifier, timm would ignore missing weights
        _load_weights(timm.create_model(name, num_classes=0), file)
    try:
        features = timm.create_model(
            name,
            pretrained=pretrained,
            pretrained_cfg_overlay={"file": file} if file else None,
            features_only=True,
            out_indices=(-4, -3, -2, -1),
            drop_path_rate=drop_path or None,  # timm drops a None
        )
    except TypeError as error:
        if "drop_path_rate" in str(error):
            raise ValueError(f"{name} takes no drop_path; got {drop_path}") from error
        raise
    return features, features.feature_info.channels()  # type: ignore[operator, union-attr]


def _load_weights(network: nn.Module, file: str) -> None:
    if network.load_state_dict(load_state_dict(file), strict=False).missing_keys:
        raise RuntimeError("some layers have no weights")
