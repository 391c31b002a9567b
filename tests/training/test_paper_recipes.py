"""Both papers' recipes, narrowed: each trains, saves, loads and compiles. Then their splits and schedules."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from streamseg.inference.engine import EngineRequest, load_engine
from streamseg.inference.openvino_runtime import load_fp32
from streamseg.inference.verification import create_probe_images
from streamseg.models.catalog import SHIPPED_DIRECTORY
from streamseg.models.file import ModelFile
from streamseg.models.networks import build_network, count_parameters
from streamseg.training.examples import Example, Split, load_splits, select_fold
from streamseg.training.initialization import initialize_network
from streamseg.training.recipe import DataSet, Recipe
from streamseg.training.recipe_files import find_recipe
from streamseg.training.schedule import compute_cyclic_factor, get_restart_steps
from tests.helpers.training_data import write_dataset

BRIEF = ["optimisation.steps=3", "optimisation.batch_size=2", "model.input_size=64"]
# DPN-92 is too large to compile here; test_inplace_abn.py has a smaller DPN.
NARROW_ENSEMBLE = [
    "model.arguments.encoder_width=2",
    "model.arguments.width=8",
    'ensemble.networks=[{ architecture = "unet", arguments = { width = 2 } }]',
    "ensemble.folds=2",
    "ensemble.snapshots=1",
]


@pytest.fixture(scope="module")
def stills(tmp_path_factory):
    root = tmp_path_factory.mktemp("stills")
    write_dataset(root / "images", root / "masks", range(20))
    return root


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED_DIRECTORY.glob("papers/*.toml")))
def test_paper_recipe_trains_saves_loads_and_compiles(name, cli, stills, tmp_path):
    overrides = BRIEF + (NARROW_ENSEMBLE if name == "skin-paper" else ["model.arguments.width=8"])
    output = tmp_path / "m.safetensors"
    status, _, notes = cli(
        "train", name, "--data", stills, "-o", output, *(f"--set={each}" for each in overrides)
    )
    assert status == 0, notes
    model, images = ModelFile.open(output), create_probe_images(64)[:2]
    assert model.spec.parameters == count_parameters(model.build_network())
    request = EngineRequest(model, model.spec.tta)
    np.testing.assert_allclose(
        load_fp32(request)(images), load_engine("reference", request)(images), atol=1e-3
    )
    if name == "skin-paper":
        members = [member["architecture"] for member in model.spec.arguments["members"]]
        assert members == ["fpn", "fpn", "unet", "unet"]
        pixels = np.array([Image.open(path) for path in (stills / "images").iterdir()]) / 255
        np.testing.assert_allclose(model.spec.preprocessing.mean, pixels.mean((0, 1, 2)), atol=0.01)
        np.testing.assert_allclose(model.spec.preprocessing.std, pixels.std((0, 1, 2)), atol=0.01)


def test_paper_tables_runs_every_experiment(tmp_path, monkeypatch, capsys):
    for name in ("Kvasir-SEG", "CVC-ClinicDB"):
        for part, names in {"train": range(10), "test": (10, 11)}.items():
            write_dataset(*(tmp_path / name / part / kind for kind in ("images", "masks")), names)
    (tmp_path / "Kvasir-SEG" / "sessile.txt").write_text("\n".join(map(str, range(4, 11))))
    options = ["--recipes", "unet-paper", "--narrow", "16", "--engine", "reference", "--set", *BRIEF]
    monkeypatch.setattr("sys.argv", ["tool", str(tmp_path), "-o", str(tmp_path / "runs"), *options])
    runpy.run_path(str(Path(__file__).parents[2] / "tools" / "paper_tables.py"), run_name="__main__")
    rows = [line.split(" | ")[2:4] for line in capsys.readouterr().out.splitlines()[2:]]
    assert rows == [
        [trained, tested]
        for trained in ("CVC-ClinicDB", "Kvasir-SEG", "Kvasir-SEG+CVC-ClinicDB", "Kvasir-SEG.sessile")
        for tested in ("CVC-ClinicDB", "Kvasir-SEG", "its 1 sessile polyps")
    ]
    sessile = ModelFile.open(tmp_path / "runs" / "unet-paper.Kvasir-SEG.sessile.safetensors")
    assert sessile.spec.training_data == ("Kvasir-SEG (5 images)",)


def test_baseline_recipes_match_resunetpp_settings():
    names = ("resunetpp-paper", "unet-paper", "resunet-paper")
    first, *others = (Recipe.load(find_recipe(name)) for name in names)
    for other in others:
        assert other.model_dump(exclude={"model"}) == first.model_dump(exclude={"model"})
    assert count_parameters(build_network("resunet", others[1].model.arguments)) == pytest.approx(
        8_221_121, 1e-3
    )


def test_paper_recipe_splits_80_10_10(stills):
    (split,) = load_splits(Recipe.load(find_recipe("resunetpp-paper"), BRIEF), [stills])
    assert (len(split.training), len(split.validation)) == (16, 2)


@pytest.mark.parametrize("seed", range(5))
def test_select_fold_stratifies_whole_videos_by_lesion_size(seed):
    levels = np.random.default_rng(seed).permutation(50)
    examples = [Example(None, np.full((2, 2), level), f"video{level}") for level in levels for _ in range(2)]
    folds = [select_fold(Split("set", DataSet(), examples), index, 5) for index in range(5)]
    validation_groups = [{example.group for example in each.validation} for each in folds]
    assert len(set.union(*validation_groups)) == sum(map(len, validation_groups)) == 50
    for each, groups in zip(folds, validation_groups, strict=True):
        assert len(each.training) == 80 and not groups & {example.group for example in each.training}
        assert np.bincount([example.mask.max() // 10 for example in each.validation]).tolist() == [4] * 5


def test_cyclic_schedule_lengthens_cycles_and_decays_peak():
    optimization_config = Recipe.load(
        find_recipe("resunetpp-paper"), ["optimisation.steps=10000"]
    ).optimisation
    starts = np.array([0, *get_restart_steps(optimization_config), optimization_config.steps])
    np.testing.assert_allclose(np.diff(starts)[1:] / np.diff(starts)[:-1], 1.5, rtol=0.01)
    np.testing.assert_allclose(
        [compute_cyclic_factor(step, optimization_config) for step in starts[:-1]], 0.9 ** np.arange(8)
    )
    np.testing.assert_allclose(
        [compute_cyclic_factor(step - 1, optimization_config) for step in starts[1:]], 0.1, rtol=0.01
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["skin"], "one of: polyp-accurate, polyp-fast, polyp-fast-distilled, resunetpp,"),
        (["skin-unet", "--set", "steps=3"], "TABLE.KEY=VALUE"),
    ],
)
def test_train_rejects_invalid_recipe_name_or_override(arguments, cause, cli, stills, tmp_path):
    status, _, message = cli("train", *arguments, "--data", stills, "-o", tmp_path / "m.safetensors")
    assert status == 2 and cause in message


def test_paper_recipe_initialises_weights_as_keras():
    network = initialize_network(Recipe.load(find_recipe("resunetpp-paper")).model)
    convolution, linear = network.gates[0].gate[-1], network.ups[0].residual.excite.squeeze
    glorot_limit = (6 / (2 * 512 * 9)) ** 0.5
    assert convolution.weight.abs().max().item() == pytest.approx(glorot_limit, rel=0.01)
    assert not convolution.bias.any()
    assert linear.weight.std().item() == pytest.approx((2 / 256) ** 0.5, rel=0.05)
