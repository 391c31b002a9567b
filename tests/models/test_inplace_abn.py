"""InPlace-ABN against batch norm and leaky ReLU, and the encoders that use it."""

import copy

import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from streamseg import StreamsegError
from streamseg.models.inplace_abn import ActivatedNorm, InPlaceAbn, LeakyNorm
from streamseg.models.networks import build_network, count_parameters
from streamseg.models.rewrites import rewrite_network
from streamseg.models.wide_resnet import WideResNet38
from tests.helpers.networks import calibrate_norms

SCALES = (1.0, -0.7, 0.05, 1e-4, -1e-9, 0.0)
NARROW = {"encoder": "wide_resnet38", "encoder_width": 4, "width": 8}


def test_activated_norm_passes_gradcheck():
    torch.manual_seed(0)
    given = [torch.randn(3, 6, 3, 2), torch.tensor(SCALES), torch.rand(6) + 0.1]
    assert torch.autograd.gradcheck(
        lambda *parts: ActivatedNorm.apply(*parts, None, None, 0.1, 1e-5),
        [part.double().requires_grad_() for part in given],
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_inplace_abn_matches_batch_norm_at_any_scale(dtype, tolerance, layout):
    torch.manual_seed(0)
    ours, plain = InPlaceAbn(6), nn.BatchNorm2d(6)
    plain.weight.data, plain.bias.data = torch.tensor(SCALES), torch.randn(6)
    ours.load_state_dict(plain.state_dict())
    features, gradient = (3 * torch.randn(2, 8, 6, 5, 5) + 1).to(dtype)
    actual = []
    for norm, layer in ((ours, ours), (plain, nn.Sequential(plain, nn.LeakyReLU(0.01)))):
        given = features.clone(memory_format=layout).requires_grad_()
        (output := layer(given)).backward(gradient)
        learnt = [given.grad, norm.weight.grad, norm.bias.grad, *norm.buffers()]
        actual.append([output, *learnt, layer.eval()(given)])
    for got, expected in zip(*actual, strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=tolerance * expected.abs().max().item())


def test_inplace_abn_reduces_saved_activations():
    def measure_saved_bytes(**options):
        network, kept = build_network("fpn", NARROW | options), {}

        def count(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            network(torch.randn(8, 3, 96, 96))
        return sum(tensor.untyped_storage().nbytes() for tensor in kept.values())

    assert measure_saved_bytes(inplace_abn=True) < 0.7 * measure_saved_bytes()


def test_inplace_abn_trains_and_folds_in_dpn():
    torch.manual_seed(0)
    arguments = {"encoder": "dpn48b", "width": 8, "inplace_abn": True, "hypercolumns": True}
    network, images = calibrate_norms(build_network("fpn", arguments)), torch.randn(1, 3, 64, 64)
    network.train()(torch.randn(4, 3, 64, 64)).square().mean().backward()
    assert next(network.eval().encoder.parameters()).grad.abs().sum() > 0
    rewritten = rewrite_network(copy.deepcopy(network))
    norms = [sum(isinstance(each, LeakyNorm) for each in net.modules()) for net in (network, rewritten)]
    assert norms[0] > 40 and norms[1] == 0
    torch.testing.assert_close(rewritten(images), network(images), rtol=1e-3, atol=1e-3)


def test_wide_resnet_has_38_layers_and_105_million_parameters():
    with torch.device("meta"):
        encoder = WideResNet38()
    layers = [name for name, _ in encoder.named_modules() if name.endswith(("conv1", "conv2", "conv3"))]
    assert len(layers) + 1 == 38  # with the classifier, which an encoder lacks
    assert round(count_parameters(encoder) / 1e6) == 105


def test_build_network_loads_pretrained_file(tmp_path):
    wide, other = WideResNet38(4).state_dict(), timm.create_model("test_efficientnet").state_dict()
    stored = {f"module.{name}": value for name, value in wide.items()} | {
        "module.classifier.fc.bias": torch.ones(9)
    }
    torch.save({"state_dict": stored}, tar := str(tmp_path / "wide.pth.tar"))
    safetensors.torch.save_file(other, safe := str(tmp_path / "other.safetensors"))
    for arguments, right, wrong, weights in (
        (NARROW, tar, safe, wide),
        ({"encoder": "test_efficientnet", "width": 8}, safe, tar, other),
    ):
        loaded = build_network("fpn", arguments | {"pretrained": right}).encoder.state_dict()
        assert all(torch.equal(value, weights[name]) for name, value in loaded.items())
        with pytest.raises(StreamsegError, match="does not contain weights for"):
            build_network("fpn", arguments | {"pretrained": wrong})


@pytest.mark.parametrize(
    ("architecture", "arguments", "cause"),
    [
        ("fpn", NARROW | {"pretrained": True}, "no weights to download"),
        ("fpn", NARROW | {"pretrained": "absent.pth"}, "absent.pth does not exist"),
        ("fpn", {"encoder": "test_convnext", "width": 8, "inplace_abn": True}, "no fused batch norm"),
        ("ensemble", {"members": [{"architecture": "fpn", "arguments": {"pretrained": True}}]}, "pretrained"),
        ("ensemble", {"members": []}, "from 1 to 64"),
    ],
)
def test_build_network_error_names_cause(architecture, arguments, cause):
    with pytest.raises(StreamsegError, match=cause):
        build_network(architecture, arguments)
