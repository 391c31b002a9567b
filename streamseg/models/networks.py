"""The architectures, by the name that recipes and model files give them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from streamseg.errors import StreamsegError, check_keys
from streamseg.models.baselines import ResUnet, Unet
from streamseg.models.fpn import Fpn
from streamseg.models.resunetpp import ResUnetPlusPlus
from streamseg.models.spec import ENSEMBLE, MAX_MEMBERS
from streamseg.models.vit import VitSegmenter


class Ensemble(nn.Module):
    """The logit of its members' mean probability. Each member is an architecture and its arguments."""

    def __init__(self, members: Sequence[Mapping[str, Any]]) -> None:
        super().__init__()
        if not 1 <= len(members) <= MAX_MEMBERS:
            raise ValueError(f"members must have from 1 to {MAX_MEMBERS} entries, not {len(members)}")
        # Opening a model must never download or read anything else.
        if any(
            member["architecture"] == ENSEMBLE or "pretrained" in member["arguments"] for member in members
        ):
            raise ValueError("a member must not be an ensemble or have a 'pretrained' argument")
        self.members = nn.ModuleList(build_network(**member) for member in members)

    def forward(self, images: Tensor) -> Tensor:
        logits = torch.stack([member(images) for member in self.members]).float().clamp(-30, 30)
        # Both classes are summed, because 1 - probability would round to zero for a confident prediction.
        return logits.sigmoid().sum(0).log() - (-logits).sigmoid().sum(0).log()


# Each takes normalised NCHW images and returns N×1×H×W logits of the same size.
ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "fpn": Fpn,
    "resunetpp": ResUnetPlusPlus,
    "vit": VitSegmenter,
    "unet": Unet,
    "resunet": ResUnet,
    ENSEMBLE: Ensemble,
}


def build_network(architecture: str, arguments: Mapping[str, Any]) -> nn.Module:
    if architecture not in ARCHITECTURES:
        raise StreamsegError(f"unknown architecture {architecture!r}; known: {', '.join(ARCHITECTURES)}")
    try:
        check_keys(arguments, inspect.signature(ARCHITECTURES[architecture]).parameters)
        return ARCHITECTURES[architecture](**arguments)
    except (KeyError, TypeError, ValueError) as error:
        raise StreamsegError(f"cannot build the {architecture} network: {error}") from error


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
