import json

import numpy as np
import pytest
import safetensors.numpy
import torch
from safetensors import safe_open

from streamseg import Preprocessing, StreamsegError, UsageError
from streamseg.models import file
from streamseg.models.catalog import list_shipped_models, open_model
from streamseg.models.networks import count_parameters
from streamseg.models.wrapper import InputTransform
from tests.helpers.media import run_capped
from tests.helpers.networks import save_small_model


@pytest.fixture(scope="module")
def reference_model(tmp_path_factory):
    return save_small_model(tmp_path_factory.mktemp("model") / "whole.safetensors", int8=True).path


def write_edited_model(source, path, *, without="", **fields):
    with safe_open(source, "numpy") as stored:
        description = json.loads(stored.metadata()["streamseg"]) | fields
    tensors = {name: array for name, array in safetensors.numpy.load_file(source).items() if name != without}
    safetensors.numpy.save_file(tensors, path, {"streamseg": json.dumps(description)})
    return path


@pytest.mark.parametrize("name", list_shipped_models())
def test_shipped_model_spec_matches_network(name):
    model = open_model(name)
    assert model.spec.name == name
    assert model.spec.parameters == count_parameters(model.build_network())
    assert model.spec.terms and model.spec.training_data


@pytest.mark.parametrize("kept", [0, 5, 200, -1])
def test_open_model_rejects_truncated_file(reference_model, tmp_path, kept):
    (path := tmp_path / "cut.safetensors").write_bytes(reference_model.read_bytes()[:kept])
    with pytest.raises(
        StreamsegError, match=r"cut\.safetensors is not a streamseg model file, or is truncated"
    ):
        open_model(path)


def test_open_model_rejects_pickle(tmp_path):
    torch.save({"weight": torch.ones(3)}, path := tmp_path / "weights.pt")
    with pytest.raises(StreamsegError, match="is a PyTorch checkpoint, which streamseg does not load"):
        open_model(path)


def test_open_model_rejects_foreign_safetensors(tmp_path):
    safetensors.numpy.save_file({"weight": np.ones(3)}, path := tmp_path / "other.safetensors")
    with pytest.raises(StreamsegError, match="a safetensors file, but not a streamseg model"):
        open_model(path)


def test_open_model_suggests_import_for_onnx(tmp_path):
    (path := tmp_path / "mine.onnx").write_bytes(b"\x08\x09")
    with pytest.raises(StreamsegError, match="streamseg import"):
        open_model(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 2}, "format version 2"),
        ({"input_size": 10**6}, "the limit is 4096"),
        ({"input_size": 64.5}, "input_size"),
        ({"input_size": "large"}, "cannot read the model description"),
        ({"threshold": 7}, "must be probabilities"),
        ({"surprise": 1}, "surprise"),
        ({"preprocessing": {"std": [0, 1, 1]}}, "std must be above 0"),
        ({"preprocessing": {"channel_order": "grb"}}, "unknown channel order"),
        ({"arguments": {"pretrained": True}}, "must not contain .pretrained."),
        ({"architecture": "segnet"}, "unknown architecture 'segnet'"),
        ({"arguments": {"width": 16}}, "do not fit its architecture"),
        ({"without": "weights/bridge.mix.weight"}, "do not fit its architecture"),
        ({"architecture": "fpn", "arguments": {"encoder": "local-dir:x", "width": 8}}, "not one of timm's"),
    ],
)
def test_open_model_reports_invalid_metadata(reference_model, tmp_path, fields, message):
    with pytest.raises(StreamsegError, match=message) as caught:
        open_model(write_edited_model(reference_model, tmp_path / "m.safetensors", **fields)).build_network()
    assert not isinstance(caught.value, UsageError)


def test_open_model_rejects_oversized_file(tmp_path):
    with (path := tmp_path / "huge.safetensors").open("wb") as sparse:
        sparse.truncate(file.MAX_FILE_BYTES + 1)
    finished = run_capped("build", "--model", path, "--engine", "cpu")
    assert finished.returncode == 1 and "exceeds the limit" in finished.stderr


def test_open_model_reports_unknown_name_and_missing_file(tmp_path):
    with pytest.raises(UsageError, match="polyp-fast"):
        open_model("polyp-slow")
    with pytest.raises(StreamsegError, match="there is no model file"):
        open_model(tmp_path / "gone.safetensors")


def test_input_transform_applies_mean_and_std_in_channel_order():
    prepare = InputTransform(Preprocessing(mean=(0.2, 0, 0), std=(0.5, 1, 2), channel_order="bgr"))
    seen = prepare(torch.tensor([[[[255, 102, 153]]]], dtype=torch.uint8))
    assert seen.flatten().tolist() == pytest.approx([(0.6 - 0.2) / 0.5, 0.4, 0.5])
