"""Small networks, real frames and GPU gating, for the tests of models and engines."""

import os

import numpy as np
import pytest
import torch
from torch import nn

from streamseg.inference.availability import find_tensorrt_package, get_unavailable_reason
from streamseg.inference.verification import create_probe_images
from streamseg.models.file import export_weights, save_model
from streamseg.models.networks import build_network, count_parameters
from streamseg.models.spec import ModelSpec, Preprocessing
from streamseg.models.wrapper import InputTransform
from streamseg.video.images import list_images, read_rgb
from streamseg.video.scaling import resize_image

SIZE = 64
_WIDE = {
    "encoder": "wide_resnet38",
    "encoder_width": 2,
    "width": 8,
    "hypercolumns": True,
    "inplace_abn": True,
}
SMALL = {
    "fpn": {"encoder": "mobilenetv3_small_050", "width": 8},
    "resunetpp": {"width": 8},
    "vit": {"encoder": "test_vit", "width": 32, "input_size": SIZE},
    "unet": {"width": 4},
    "resunet": {"width": 4},
    "ensemble": {
        "members": [
            {"architecture": "fpn", "arguments": _WIDE},
            {"architecture": "unet", "arguments": {"width": 2, "batch_norm": False}},
        ]
    },
}


@torch.no_grad()
def calibrate_norms(network, size=SIZE):
    """Give a new network norms that are all different and fit its activations. Its map is flat otherwise."""
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = None
            norm.weight.uniform_(0.5, 1.2)
            norm.bias.normal_(0, 0.3)
    network.train()(InputTransform(Preprocessing())(torch.from_numpy(create_probe_images(size))))
    return network.eval()


def build_small_network(architecture, seed=0):
    torch.manual_seed(seed)
    return calibrate_norms(build_network(architecture, SMALL[architecture]))


def save_small_model(path, architecture="resunetpp", *, seed=0, int8=False, network=None):
    network = network or build_small_network(architecture, seed)
    spec = ModelSpec(
        name="small",
        architecture=architecture,
        arguments=SMALL[architecture],
        input_size=SIZE,
        parameters=count_parameters(network),
    )
    return save_model(path, spec, export_weights(network, int8=int8))


def load_real_frames(data, spec, count=12):
    """Images of the kind that the model is for, at its input size."""
    paths = list_images(data / ("kvasir-seg" if spec.endoscopic else "isic-2017") / "train" / "images")
    return np.stack(
        [resize_image(read_rgb(path), spec.input_size, spec.input_size) for path in paths[:count]]
    )


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("STREAMSEG_REQUIRE_GPU") == "1" else pytest.skip)(reason)


def require_engine(name):
    if missing := get_unavailable_reason(name):
        skip_or_fail(f"the {name} engine cannot run here: {missing}")


needs_plan_builder = pytest.mark.skipif(
    find_tensorrt_package() != "tensorrt_rtx" and get_unavailable_reason("tensorrt") is not None,
    reason="building a plan needs tensorrt-rtx, or tensorrt and a GPU",
)


@torch.no_grad()
def save_high_gain_model(path, gain):
    """The same function for any `gain`, which multiplies the first gate and is undone just after it."""
    network = build_small_network("resunetpp")
    up, coarse = network.ups[0].residual, slice(network.ups[0].coarse_channels)
    for parameter in network.gates[0].gate[-1].parameters():
        parameter *= gain
    up.branch[0].running_mean[coarse] *= gain
    up.branch[0].weight[coarse] /= gain
    up.shortcut[0].weight[:, coarse] /= gain
    return save_small_model(path, network=network)
