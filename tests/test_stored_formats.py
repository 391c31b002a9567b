"""Files written by an earlier release still load. See fixtures/format-1/README.md."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from streamseg import Segmenter, StreamsegError
from streamseg.models.file import ModelFile
from streamseg.reports.speed_chart import write_speed_chart
from streamseg.training.checkpoints import FORMAT_VERSION
from streamseg.training.orchestration import train
from streamseg.training.recipe import Recipe
from tests.helpers.format_inputs import render_frame, write_inputs

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
MODEL = FIXTURES / "model.safetensors"
MODEL_OPTIONS = ("--model", MODEL, "--engine", "reference")
CHECKPOINT = Path("m.safetensors.checkpoint")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)


def train_fixture_recipe():
    return train(Recipe.load(FIXTURES / "recipe.toml"), [Path("exams")], Path("m.safetensors"), force=True)


def test_model_file_loads_and_runs():
    rgb, mask = render_frame(0)
    assert ModelFile.open(MODEL).spec.training_data == ("exams (15 pictures)",)
    assert Segmenter(MODEL, engine="reference")(rgb).mask.shape == mask.shape


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("recipes/*.toml")), ids=lambda path: path.stem)
def test_recipe_loads(path):
    overrides = [f"model.start_from='{MODEL}'"] if "\nstart_from" in path.read_text() else []
    assert Recipe.load(path, overrides).model.name


def test_checkpoint_resumes_with_its_original_split(caplog):
    shutil.copy(FIXTURES / "checkpoint.pt", CHECKPOINT)
    expected = ModelFile.open(MODEL)
    for step in (2, 4):  # the second run reads the checkpoint that the first one wrote
        with caplog.at_level("INFO", "streamseg"):
            model = train_fixture_recipe()
        assert f"Resuming from step {step}" in caplog.text
        assert model.spec.training_data == ("exams (15 images)",)
        for name, weights in expected.read_arrays("weights").items():
            np.testing.assert_allclose(model.read_arrays("weights")[name], weights, atol=1e-4)


def test_new_run_splits_by_video_and_stores_format_version():
    assert train_fixture_recipe().spec.training_data == ("exams (12 images)",)
    assert torch.load(CHECKPOINT)["format_version"] == FORMAT_VERSION


def test_resumed_run_loads_checkpoint_once(monkeypatch):
    shutil.copy(FIXTURES / "checkpoint.pt", CHECKPOINT)
    load, loaded_paths = torch.load, []
    monkeypatch.setattr(
        torch, "load", lambda path, **options: loaded_paths.append(path) or load(path, **options)
    )
    train_fixture_recipe()
    assert loaded_paths == [CHECKPOINT]


def test_newer_checkpoint_is_rejected_and_preserved():
    torch.save({"format_version": FORMAT_VERSION + 1}, CHECKPOINT)
    content = CHECKPOINT.read_bytes()
    with pytest.raises(StreamsegError, match=f"format version {FORMAT_VERSION + 1}.*Upgrade streamseg"):
        train_fixture_recipe()
    assert CHECKPOINT.read_bytes() == content


def test_compare_reads_evaluation_result(cli):
    # The earlier release read this directory as still images.
    assert cli("eval", "exams", "--stills", "--json", "new.json", *MODEL_OPTIONS)[0] == 0
    status, output, error = cli("compare", FIXTURES / "eval.json", "new.json")
    assert status == 0, error
    assert "Dice" in output


def test_write_chart_reads_benchmark_result():
    write_speed_chart(Path("chart.svg"), json.loads((FIXTURES / "bench.json").read_text()))
    assert "tiny" in Path("chart.svg").read_text()


def test_batch_skips_finished_video(cli):
    output_directory = shutil.copytree(FIXTURES / "batch", Path("batch"))
    sizes = json.loads((output_directory / ".streamseg" / "exam.y4m.json").read_text())["sizes"]
    overlay = output_directory / "exam.y4m.overlay.mp4"
    overlay.write_bytes(bytes(sizes["output"]))
    (output_directory / "exam.y4m.report.html").write_bytes(bytes(sizes["report"]))
    status, output, error = cli("batch", "exam.y4m", "-o", output_directory, *MODEL_OPTIONS)
    assert status == 0 and "1 unchanged" in output + error
    assert overlay.read_bytes() == bytes(sizes["output"])
