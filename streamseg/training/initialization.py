"""Initialisation and layer freezing of a recipe's network."""

from collections.abc import Sequence

import torch
from torch import nn

from streamseg.errors import StreamsegError
from streamseg.models.catalog import open_model
from streamseg.models.networks import build_network
from streamseg.models.resunetpp import SqueezeExcite
from streamseg.training.features import StudentModel
from streamseg.training.recipe import Network, Recipe

_TRUNCATED_NORMAL_DEVIATION = 0.87962566


def initialize_network(network_config: Network) -> nn.Module:
    """Build a network with random weights, a pretrained encoder, or the weights of `start_from`."""
    if network_config.start_from is None:
        pretrained = {"pretrained": network_config.pretrained} if network_config.pretrained else {}
        network = build_network(network_config.architecture, network_config.arguments | pretrained)
        if network_config.initialisation == "keras":
            _initialize_as_keras(network)
        return network
    network = build_network(network_config.architecture, network_config.arguments)
    try:
        network.load_state_dict(open_model(network_config.start_from).build_network().state_dict())
    except RuntimeError as error:
        raise StreamsegError(f"{network_config.start_from} has another network than the recipe's") from error
    return network


def _initialize_as_keras(network: nn.Module) -> None:
    """Set Glorot-uniform kernels, zero biases, and He-normal weights in squeeze-and-excite blocks."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        elif isinstance(layer, SqueezeExcite):
            for linear in (layer.squeeze, layer.expand):
                # Keras truncates at two deviations, and widens the distribution to keep its variance.
                deviation = (2 / linear.in_features) ** 0.5 / _TRUNCATED_NORMAL_DEVIATION
                nn.init.trunc_normal_(linear.weight, std=deviation, a=-2 * deviation, b=2 * deviation)


def freeze_layers(network: nn.Module, names: Sequence[str]) -> list[nn.Module]:
    layers = dict(network.named_modules())
    for name in names:
        if name not in layers:
            parent = name.rpartition(".")[0]
            sibling_names = [
                candidate for candidate in layers if candidate and candidate.rpartition(".")[0] == parent
            ]
            valid_names = ", ".join(sibling_names or dict(network.named_children()))
            raise StreamsegError(
                f"{type(network).__name__} has no layer {name!r} to freeze; it has {valid_names}"
            )
    frozen = [layers[name].requires_grad_(False) for name in names]
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise StreamsegError("every layer is frozen, so there is nothing to train")
    return frozen


@torch.no_grad()
def check_network(network_config: Network, recipe: Recipe) -> None:
    """Raise the errors that training would, such as for a timm encoder with another fixed input size."""
    network = initialize_network(network_config).eval()
    for size in {recipe.model.input_size, recipe.optimisation.early_size or recipe.model.input_size}:
        try:
            network(torch.zeros(1, 3, size, size))
        except (AssertionError, RuntimeError) as error:
            raise StreamsegError(f"the network cannot take {size}×{size} images: {error}") from error
    freeze_layers(network, recipe.optimisation.frozen)
    if recipe.optimisation.feature_teacher:
        StudentModel(network, recipe.model.input_size)
