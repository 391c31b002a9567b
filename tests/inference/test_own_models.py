"""A user's own network, as ONNX or as a torch module, against its own output."""

import copy
import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

from streamseg import Preprocessing, Segmenter, StreamsegError
from streamseg.inference.engine import EngineRequest, load_engine
from streamseg.inference.openvino_runtime import load_fp32
from streamseg.inference.plans import build_plan_from_onnx
from streamseg.inference.verification import create_probe_images, find_mismatch
from streamseg.models.catalog import open_model
from streamseg.models.export import export_onnx
from streamseg.models.file import save_model
from tests.helpers.media import compute_mask_dice
from tests.helpers.networks import SIZE, calibrate_norms, needs_plan_builder, require_engine

IMAGES = create_probe_images(SIZE)[:2]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Applying(nn.Module):
    """A small convolution inside any function of it and the input."""

    def __init__(self, function, classes=1):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.function = nn.Conv2d(3, classes, 3, padding=1), function

    def forward(self, batch):
        return self.function(self.conv, batch)


def normalised(images, mean=IMAGENET[0], std=IMAGENET[1]):
    return torch.tensor((images / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)


def own_output(network, images, *, tta):
    flips = ((), (2,), (1,)) if tta else ((),)
    with torch.no_grad():
        maps = [network(normalised(np.flip(images, axes)))[:, 0].sigmoid().numpy() for axes in flips]
    return np.mean([np.flip(each, axes) for each, axes in zip(maps, flips, strict=True)], 0)


def write_onnx(path, network, shape=(1, 3, SIZE, SIZE), dtype=torch.float32, **options):
    """With the older exporter, as most ONNX files in use were written."""
    with warnings.catch_warnings(action="ignore"):
        options = {"dynamo": False, "opset_version": 11, "input_names": ["image"]} | options
        torch.onnx.export(network.eval(), (torch.zeros(shape, dtype=dtype),), path, **options)
    return path


@pytest.fixture(scope="module")
def unet():
    smp = pytest.importorskip("segmentation_models_pytorch")
    torch.manual_seed(0)
    network = smp.Unet("tu-mobilenetv3_small_050", encoder_weights=None, decoder_channels=(16, 16, 8, 8, 8))
    return calibrate_norms(network)


@pytest.fixture
def imported(cli, tmp_path):
    def call(source, *options):
        status, _, errors = cli("import", source, "-o", tmp_path / "mine.safetensors", *options)
        assert status == 0, errors
        return open_model(tmp_path / "mine.safetensors")

    return call


@pytest.fixture(scope="module")
def unet_file(unet, tmp_path_factory):
    """For one image only, with its weights in a second file, as torch exports by default."""
    return write_onnx(tmp_path_factory.mktemp("onnx") / "unet.onnx", unet, dynamo=True, opset_version=None)


def test_an_imported_smp_network_gives_its_own_output(unet, unet_file, imported):
    model = imported(unet_file)
    for tta in (False, True):
        expected = own_output(unet, IMAGES, tta=tta)
        assert expected.std() > 0.03
        np.testing.assert_allclose(load_fp32(EngineRequest(model, tta))(IMAGES), expected, atol=2e-4)
    result = Segmenter(model.path, engine="cpu", crop="none")(IMAGES[0])
    assert compute_mask_dice(own_output(unet, IMAGES, tta=False)[0] > 0.5, result.mask) > 0.97
    with pytest.raises(StreamsegError, match="runs on cpu and tensorrt only"):
        Segmenter(model.path, engine="reference")(IMAGES[0])


@needs_plan_builder
def test_an_imported_network_builds_a_tensorrt_plan_with_tta(unet_file, imported):
    graph = export_onnx(imported(unet_file), tta=True, half=True)
    onnx.checker.check_model(graph, full_check=True)
    assert len(build_plan_from_onnx(graph)) > len(graph) / 2


def test_an_imported_network_runs_on_tensorrt(unet_file, imported):
    require_engine("tensorrt")
    request = EngineRequest(imported(unet_file), tta=True)
    assert find_mismatch(load_engine("tensorrt", request), request) is None


@pytest.mark.parametrize(("engine", "tolerance"), [("reference", 1e-5), ("cpu", 0.1)])
def test_a_torch_module_gives_its_own_output_and_is_left_alone(unet, engine, tolerance):
    mine = copy.deepcopy(unet).train()
    result = Segmenter(mine, input_size=SIZE, engine=engine, tta=True, crf=True, crop="none")(IMAGES[0])
    difference = np.abs(result.probability - own_output(unet, IMAGES, tta=True)[0])
    assert np.quantile(difference, 0.99) < tolerance
    assert mine.training and all(parameter.requires_grad for parameter in mine.parameters())


def test_a_keras_style_network(imported, tmp_path):
    """Channels last, BGR from 0 to 1, a sigmoid at the end, and every size left free."""
    network = Applying(lambda conv, batch: conv(batch.permute(0, 3, 1, 2) * 4).sigmoid().permute(0, 2, 3, 1))
    free = {"image": {0: "n", 1: "h", 2: "w"}}
    source = write_onnx(tmp_path / "keras.onnx", network, (1, SIZE, SIZE, 3), dynamic_axes=free)
    model = imported(source, "--input-size", SIZE, "--mean", 0, "--std", 1, "--channel-order", "bgr")
    maps = [
        np.flip(
            network(torch.tensor(np.flip(IMAGES, (*axes, 3)) / 255).float()).detach()[..., 0].numpy(), axes
        )
        for axes in ((), (1,), (2,))
    ]
    np.testing.assert_allclose(load_fp32(EngineRequest(model, True))(IMAGES), np.mean(maps, 0), atol=1e-4)


def test_one_class_of_a_second_coarse_output_of_an_oblong_network(imported, tmp_path):
    network = Applying(lambda conv, batch: (batch.mean((2, 3)), conv(batch)[..., ::4, ::4] * 3), classes=4)
    source = write_onnx(tmp_path / "m.onnx", network, (1, 3, 48, SIZE), output_names=["label", "map"])
    model = imported(source, "--output-name", "map", "--class-index", 2)
    coarse = network(functional.interpolate(normalised(IMAGES), (48, SIZE), mode="bilinear"))[1].detach()
    expected = functional.interpolate(coarse, (SIZE, SIZE), mode="bilinear").softmax(1)[:, 2]
    np.testing.assert_allclose(load_fp32(EngineRequest(model))(IMAGES), expected, atol=1e-4)


def test_an_fp16_network_with_no_channel_axis(imported, tmp_path):
    network = Applying(lambda conv, batch: conv(batch)[:, 0])
    expected = network(normalised(IMAGES)).sigmoid().detach()
    model = imported(write_onnx(tmp_path / "m.onnx", network.half(), dtype=torch.float16, opset_version=17))
    assert model.spec.arguments["precision"] == "fp16"
    np.testing.assert_allclose(load_fp32(EngineRequest(model))(IMAGES), expected, atol=5e-3)


@pytest.mark.parametrize(
    ("network", "export", "options", "status", "message"),
    [
        (nn.Conv2d(3, 1, 1), {"dynamic_axes": {"image": [2, 3]}}, [], 2, "give --input-size"),
        (nn.Conv2d(3, 1, 1), {}, ["--input-size", 96], 2, "cannot be 96"),
        (nn.Conv2d(3, 1, 1), {}, ["--output-name", "mask"], 2, "unknown output 'mask'"),
        (nn.Conv2d(3, 1, 1), {}, ["--std", "1,2"], 2, "three numbers"),
        (nn.Conv2d(3, 1, 1), {}, ["--mean", "grey"], 2, "one number or three"),
        (nn.Conv2d(3, 1, 1), {"shape": (4, 3, SIZE, SIZE)}, [], 1, "export it for one image"),
        (nn.Conv2d(1, 1, 1), {"shape": (1, 1, SIZE, SIZE)}, [], 1, "N×3×H×W"),
        (nn.Conv2d(3, 5, 1), {}, [], 2, "5 classes"),
        (nn.Conv2d(3, 2, 1), {}, ["--class-index", 2], 2, "from 0 to 1"),
        (Applying(lambda conv, x: conv(x) * 9), {}, ["--output-kind", "probability"], 2, "not probabilities"),
        (nn.AdaptiveAvgPool2d(1), {}, [], 1, "no map"),
    ],
)
def test_a_wrong_import_writes_nothing(cli, tmp_path, network, export, options, status, message):
    source = write_onnx(tmp_path / "m.onnx", network, **export)
    found, _, errors = cli("import", source, "-o", tmp_path / "m.safetensors", *options)
    assert (found, list(tmp_path.iterdir())) == (status, [source])
    assert message in errors


@pytest.mark.parametrize("content", [b"", b"not a network"])
def test_a_file_that_is_not_onnx(cli, tmp_path, content):
    (source := tmp_path / "m.onnx").write_bytes(content)
    status, _, errors = cli("import", source, "-o", tmp_path / "m.safetensors")
    assert status == 1 and "as an ONNX network" in errors


def test_a_model_file_may_not_refer_to_other_files(imported, tmp_path, monkeypatch):
    model = imported(write_onnx(tmp_path / "m.onnx", nn.Conv2d(3, 1, 1)), "--output-kind", "logits")
    graph = onnx.load_from_string(model.read_arrays("onnx")["graph"].tobytes())
    onnx.save(graph, tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    split = np.fromfile(tmp_path / "split.onnx", np.uint8)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StreamsegError, match="no whole ONNX graph"):
        export_onnx(save_model(tmp_path / "split.safetensors", model.spec, {"onnx": {"graph": split}}))


def test_a_module_gets_the_preprocessing_that_is_asked_for():
    network, plain = Applying(lambda conv, batch: conv(batch)), Preprocessing(mean=(0, 0, 0), std=(1, 1, 1))
    segmenter = Segmenter(network, input_size=SIZE, preprocessing=plain, engine="reference", crop="none")
    expected = network(normalised(IMAGES, 0, 1))[0, 0].sigmoid().detach()
    np.testing.assert_allclose(segmenter(IMAGES[0]).probability, expected, atol=1e-5)


def test_a_module_that_cannot_be_exported_is_pointed_to_reference():
    branching = Applying(lambda conv, batch: conv(batch) if batch.sum() > 0 else -conv(batch))
    with pytest.raises(StreamsegError, match="the reference engine runs it"):
        Segmenter(branching, input_size=SIZE, engine="cpu")(IMAGES[0])
    assert Segmenter(branching, input_size=SIZE, engine="reference")(IMAGES[0]).probability.std() > 0


def test_import_refuses_to_choose_among_several_maps(cli, imported, tmp_path):
    network = Applying(lambda conv, batch: (-conv(batch), conv(batch)))
    source = write_onnx(tmp_path / "m.onnx", network, output_names=["side", "final"])
    status, _, errors = cli("import", source, "-o", tmp_path / "m.safetensors")
    assert status == 2 and "--output-name" in errors and "side (1×1×" in errors and "final (1×1×" in errors
    expected = own_output(network.conv, IMAGES, tta=False)
    model = imported(source, "--output-name", "final")
    np.testing.assert_allclose(load_fp32(EngineRequest(model))(IMAGES), expected, atol=2e-4)


def test_import_takes_only_map_among_class_scores(imported, tmp_path):
    network = Applying(lambda conv, batch: (conv(batch).mean((2, 3)), conv(batch)))
    model = imported(write_onnx(tmp_path / "m.onnx", network))
    assert tuple(model.spec.arguments["output_shape"]) == (1, SIZE, SIZE)


@pytest.mark.parametrize(("engine", "tolerance"), [("reference", 1e-5), ("cpu", 0.05)])
def test_module_ending_in_sigmoid_is_not_activated_twice(engine, tolerance):
    network = Applying(lambda conv, batch: conv(batch).sigmoid())
    result = Segmenter(network, input_size=SIZE, engine=engine, crop="none")(IMAGES[0])
    expected = own_output(network.conv, IMAGES, tta=False)[0]
    np.testing.assert_allclose(result.probability, expected, atol=tolerance)
