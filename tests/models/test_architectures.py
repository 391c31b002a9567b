"""One suite that every architecture passes, then what is particular to ResUNet++."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from streamseg import StreamsegError
from streamseg.inference.engine import EngineRequest, load_engine
from streamseg.inference.openvino_runtime import load_fp32
from streamseg.inference.verification import create_probe_images
from streamseg.models.catalog import SHIPPED_DIRECTORY
from streamseg.models.folding import Affine, fold_norms
from streamseg.models.networks import ARCHITECTURES, build_network, count_parameters
from streamseg.models.resunetpp import Aspp, Residual, ResUnetPlusPlus, SqueezeExcite, Up
from streamseg.models.rewrites import FoldedAspp, SplitUp, rewrite_network
from streamseg.training.distillation import Teacher
from streamseg.training.recipe import Recipe
from tests.helpers.networks import SIZE, SMALL, build_small_network, calibrate_norms, save_small_model

every_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)


def assert_same(actual, expected):
    assert expected.std() > 0.01
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


def randomize_norms(module):
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in (norm.weight, norm.bias, norm.running_mean):
                nn.init.normal_(values)
            nn.init.uniform_(norm.running_var, 0.5, 2)
    return module.eval()


@every_architecture
def test_network_returns_logits_of_input_size(architecture):
    assert build_small_network(architecture)(torch.randn(2, 3, 64, 96)).shape == (2, 1, 64, 96)


@every_architecture
def test_every_parameter_receives_gradient(architecture):
    network = build_small_network(architecture).train().to(memory_format=torch.channels_last)
    network(torch.randn(4, 96, 96, 3).permute(0, 3, 1, 2)).square().mean().backward()
    unused = [name for name, parameter in network.named_parameters() if parameter.grad is None]
    # timm keeps the encoder's last layer although the pyramid does not read it.
    assert all(name.startswith("encoder.") for name in unused)
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)


@every_architecture
def test_save_model_round_trips_exactly(architecture, tmp_path):
    network, images = build_small_network(architecture), torch.randn(1, 3, SIZE, SIZE)
    model = save_small_model(tmp_path / "m.safetensors", architecture, network=network)
    assert torch.equal(model.build_network()(images), network(images))


@every_architecture
def test_int8_storage_error_is_within_half_step(architecture, tmp_path):
    network = build_small_network(architecture)
    model = save_small_model(tmp_path / "m.safetensors", architecture, network=network, int8=True)
    steps, stored = model.read_arrays("steps"), model.build_network().state_dict()
    assert steps
    for name, tensor in network.state_dict().items():
        assert ((stored[name] - tensor).abs().numpy() <= steps.get(name, 0) * 0.501).all()


@every_architecture
def test_rewrite_network_preserves_output_and_removes_norms(architecture):
    network, images = build_small_network(architecture), torch.randn(2, 3, 64, 96)
    rewritten = rewrite_network(copy.deepcopy(network))
    assert_same(rewritten(images), network(images))
    assert not any(isinstance(module, nn.BatchNorm2d) for module in rewritten.modules())


@every_architecture
def test_compiled_tta_equals_three_passes(architecture, tmp_path):
    model, images = save_small_model(tmp_path / "m.safetensors", architecture), create_probe_images(SIZE)[:2]
    plain = load_engine("reference", EngineRequest(model))
    passes = [np.flip(plain(np.flip(images, axes).copy()), axes) for axes in ((), (2,), (1,))]
    assert np.abs(passes[0] - passes[1]).max() > 0.05
    request = EngineRequest(model, tta=True)
    for engine in (load_engine("reference", request), load_fp32(request)):
        np.testing.assert_allclose(engine(images), np.mean(passes, 0), atol=2e-4)


@pytest.mark.parametrize("encoder", ["resnet10t", "test_efficientnet", "dpn48b"])
def test_fold_norms_supports_other_encoders(encoder):
    torch.manual_seed(0)
    network = calibrate_norms(build_network("fpn", SMALL["fpn"] | {"encoder": encoder}))
    images = torch.randn(1, 3, SIZE, SIZE)
    assert_same(rewrite_network(copy.deepcopy(network))(images), network(images))


def test_fold_norms_skips_convolution_with_two_consumers():
    class Shared(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)

        def forward(self, images):
            features = self.conv(images)
            return self.norm(features) + features

    network, images = randomize_norms(Shared()), torch.randn(1, 3, 8, 8)
    expected = network(images)
    fold_norms(network)
    assert isinstance(network.norm, Affine)
    assert_same(network(images), expected)


def test_fold_norms_handles_variance_beyond_fp16():
    norm = nn.BatchNorm2d(3).eval()
    norm.running_var.fill_(1e6)
    network = nn.Sequential(norm)
    fold_norms(network)
    assert network.half()(torch.full((1, 3, 2, 2), 2000.0).half()).mean().item() == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(("width", "parameters"), [(32, 16_228_001), (16, 4_062_993)])
def test_resunetpp_matches_paper_parameter_count(width, parameters):
    with torch.device("meta"):
        assert count_parameters(ResUnetPlusPlus(width)) == parameters


def test_rewrite_network_reduces_flops_by_a_fifth():
    def count_gigamacs(network):
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            network.to("meta")(torch.empty(1, 3, 256, 256, device="meta"))
        return round(counter.get_total_flops() / 2e9, 1)

    assert count_gigamacs(ResUnetPlusPlus().eval()) == 62.6
    assert count_gigamacs(rewrite_network(ResUnetPlusPlus().eval())) == 48.3


def test_strided_block_pads_bottom_and_right():
    strided = Residual(8, 8, stride=2).branch[2:4]
    create_lesion_example = torch.zeros(1, 8, 8, 8)
    create_lesion_example[..., 1, 1] = 1
    # With padding on all sides, row 1 would reach output rows 0 and 1.
    assert (strided(create_lesion_example) != strided(0 * create_lesion_example)).any(1)[
        0
    ].nonzero().tolist() == [[0, 0]]


def test_squeeze_excite_pools_large_fp16_map():
    block, features = SqueezeExcite(8), torch.full((1, 8, 256, 256), 3.0)
    expected = block(features)
    torch.testing.assert_close(block.half()(features.half()).float(), expected, rtol=0, atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_folded_aspp_matches_original(seed):
    torch.manual_seed(seed)
    plain, features = (
        randomize_norms(nn.Sequential(Aspp(3, 6), nn.Conv2d(6, 1, 1))),
        torch.randn(2, 3, 40, 23),
    )
    bridge, head = plain[0](features), plain(features)
    fold_norms(plain)
    assert_same(FoldedAspp(plain[0])(features), bridge)
    assert_same(FoldedAspp(*plain)(features), head)


@pytest.mark.parametrize("seed", range(3))
def test_split_up_matches_original(seed):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = Up(2, 3, 8)

        def forward(self, images):
            return self.up(images[:, :2, ::2, ::2] * 2, images)

    torch.manual_seed(seed)
    block, images = randomize_norms(Block()), torch.randn(2, 3, 2 + 4 * seed, 14)
    expected = block(images)
    fold_norms(block)
    block.up = SplitUp(block.up)
    assert_same(block(images), expected)


@pytest.mark.parametrize("arguments", [{"width": 4}, {"width": 10**6}, {"depth": 3}])
def test_build_network_rejects_invalid_arguments(arguments):
    with pytest.raises(StreamsegError, match="cannot build the resunetpp network"):
        build_network("resunetpp", arguments)


@pytest.mark.parametrize(
    "path", sorted(SHIPPED_DIRECTORY.glob("resunetpp/*.toml")), ids=lambda path: Path(path).stem
)
def test_resunetpp_recipes_specify_width(path):
    model = Recipe.load(path).model
    assert f" {model.arguments['width']}" in model.description


def test_distillation_loss_is_minimal_at_teacher_logits(tmp_path):
    model, images = save_small_model(tmp_path / "m.safetensors"), create_probe_images(SIZE)[:2]
    own = torch.from_numpy(load_engine("reference", EngineRequest(model))(images)).logit()[:, None]
    teacher, images = (
        Teacher(model.build_network(), model.spec.preprocessing, SIZE),
        torch.from_numpy(images),
    )
    assert all(
        teacher.compute_loss(own, images) < teacher.compute_loss(own + shift, images) for shift in (-0.3, 0.3)
    )
    assert teacher.compute_loss(own[..., ::2, ::2], images[:, ::2, ::2]).isfinite()
