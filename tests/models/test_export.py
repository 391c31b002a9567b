"""`export` in each input format, run in ONNX Runtime and imported again."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from streamseg.inference.engine import EngineRequest, load_engine
from streamseg.inference.openvino_runtime import load_fp32
from streamseg.inference.verification import create_probe_images
from streamseg.models.catalog import open_model
from streamseg.models.file import export_weights, save_model
from tests.helpers.networks import SIZE, save_small_model

IMAGES = create_probe_images(SIZE)[:1]
FLOAT_IMAGES = IMAGES * np.float32(1 / 255)
INPUTS = {"uint8-nhwc": IMAGES, "float-nhwc": FLOAT_IMAGES, "float-nchw": FLOAT_IMAGES.transpose(0, 3, 1, 2)}
SETTINGS = {"threshold": 0.4, "min_confidence": 0.8, "terms": "research", "endoscopic": False}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    model = save_small_model(tmp_path_factory.mktemp("model") / "small.safetensors")
    return save_model(model.path, replace(model.spec, **SETTINGS), export_weights(model.build_network()))


def run_in_onnx_runtime(path, input_format):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(["probability"], {"pictures": INPUTS[input_format]})[0]


@pytest.mark.parametrize("input_format", INPUTS)
def test_export_and_import_keep_output_and_settings(model, cli, tmp_path, input_format):
    graph_path, imported_path = tmp_path / "small.onnx", tmp_path / "imported.safetensors"
    expected = load_engine("reference", EngineRequest(model))(IMAGES)
    assert cli("export", "--model", model.path, "--input-format", input_format, "-o", graph_path)[0] == 0
    actual = run_in_onnx_runtime(graph_path, input_format)
    assert actual.shape == ((1, SIZE, SIZE) if input_format == "uint8-nhwc" else (1, 1, SIZE, SIZE))
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, atol=2e-4)
    if input_format == "float-nhwc":  # it is imported as the other two are
        return

    status, _, errors = cli("import", graph_path, "-o", imported_path, "--mean", 0)
    assert status == 2 and "contains its normalisation" in errors
    assert cli("import", graph_path, "-o", imported_path)[0] == 0
    imported = open_model(imported_path)
    assert {key: getattr(imported.spec, key) for key in SETTINGS} == SETTINGS
    np.testing.assert_allclose(load_fp32(EngineRequest(imported))(IMAGES), expected, atol=2e-4)

    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text(f"[model]\nstart_from = '{imported_path}'\n")
    status, _, errors = cli("train", recipe_path, "--data", tmp_path, "-o", tmp_path / "tuned.safetensors")
    assert status == 1 and "import it again" in errors


def test_export_writes_triton_model_directory(model, cli, tmp_path):
    arguments = ("export", "--model", model.path, "--triton", "-o", tmp_path / "models" / "polyp")
    assert cli(*arguments)[0] == 0
    assert (tmp_path / "models/polyp/config.pbtxt").read_text().splitlines() == [
        'backend: "onnxruntime"',
        "max_batch_size: 0",
        f'input [ {{ name: "pictures" data_type: TYPE_UINT8 dims: [1, {SIZE}, {SIZE}, 3] }} ]',
        f'output [ {{ name: "probability" data_type: TYPE_FP32 dims: [1, {SIZE}, {SIZE}] }} ]',
    ]
    assert run_in_onnx_runtime(tmp_path / "models/polyp/1/model.onnx", "uint8-nhwc").shape == (1, SIZE, SIZE)
    status, _, errors = cli(*arguments)
    assert status == 1 and "--force" in errors


@pytest.mark.parametrize("command", [("import",), ("export", "--model")])
def test_torch_checkpoint_error_gives_instructions(cli, tmp_path, command):
    torch.save(torch.nn.Conv2d(3, 1, 1).state_dict(), tmp_path / "weights.pth")
    status, _, errors = cli(*command, tmp_path / "weights.pth", "-o", tmp_path / "output")
    assert status == 1 and "torch.onnx.export" in errors
