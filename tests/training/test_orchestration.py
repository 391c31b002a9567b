"""Whole training runs, on a narrow network and rendered images."""

import shutil

import pytest
import torch
from PIL import Image

from streamseg import Segmenter, StreamsegError
from streamseg.models.catalog import open_model
from streamseg.models.file import ModelFile
from streamseg.training.examples import load_splits
from streamseg.training.orchestration import train
from streamseg.training.recipe import Recipe
from streamseg.training.trainer import Trainer
from tests.helpers.media import compute_mask_dice, get_synthetic_colon
from tests.helpers.training_data import randomize_weights, write_recipe


def test_train_writes_model_that_segments_polyp(cli, videos, tmp_path):
    model, checkpoint_interval = tmp_path / "tiny.safetensors", "--set=optimisation.checkpoint_every=80"
    code, _, progress = cli(
        "train", write_recipe(tmp_path, 160), "--data", videos, "-o", model, checkpoint_interval
    )
    assert code == 0 and "Step 160/160" in progress
    rgb, target_mask = get_synthetic_colon(320, 256).render(2.3)
    assert compute_mask_dice(Segmenter(model, engine="reference")(rgb).mask, target_mask) > 0.6
    assert cli("train", tmp_path / "recipe.toml", "--data", videos, "-o", model)[0] == 1


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["optimisation.feature_teacher=test_convnext.r160_in1k"],
        [
            "model.arguments.drop_path=0.5",
            "model.arguments.encoder=test_convnext",
            'optimisation.frozen=["encoder.stem_0"]',
        ],
    ],
)
def test_train_resumes_to_identical_weights(overrides, videos, tmp_path, monkeypatch):
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda model, **_: randomize_weights(model))
    recipe = Recipe.load(write_recipe(tmp_path), overrides)
    reference_model = train(recipe, [videos], tmp_path / "whole.safetensors")
    train_step, steps = Trainer.train_step, []

    def step_until_interrupted(trainer, *batch):
        steps.append(trainer.step)
        if len(steps) == 7:
            raise KeyboardInterrupt
        return train_step(trainer, *batch)

    monkeypatch.setattr(Trainer, "train_step", step_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(recipe, [videos], tmp_path / "resumed.safetensors")
    train(recipe, [videos], tmp_path / "resumed.safetensors")
    assert steps == [*range(7), *range(4, 8)]
    assert ModelFile.open(tmp_path / "resumed.safetensors").digest == reference_model.digest

    with pytest.raises(StreamsegError, match="another recipe"):
        train(Recipe.load(write_recipe(tmp_path, 9)), [videos], tmp_path / "resumed.safetensors", force=True)


def test_fine_tune_inherits_weights_and_fingerprints(cli, videos, tmp_path):
    tuned, original = tmp_path / "tuned.safetensors", open_model("polyp-fast")
    overrides = [
        f"--set={line}"
        for line in ("optimisation.steps=1", "optimisation.batch_size=2", "model.input_size=64")
    ]
    assert cli("train", "polyp-fast", "--fine-tune", "--data", videos, "-o", tuned, *overrides)[0] == 0
    model = ModelFile.open(tuned)
    moved = (model.build_network().head.weight - original.build_network().head.weight).abs().max()
    assert 0 < moved < 1e-3
    assert (model.spec.name, model.spec.terms) == ("polyp-fast-tuned", original.spec.terms)
    assert model.spec.training_data[:-1] == original.spec.training_data
    seen = [len(item.read_arrays("fingerprints").get("training_v1", ())) for item in (model, original)]
    assert seen[0] == seen[1] + 18
    report = (tmp_path / "tuned.safetensors.html").read_text()
    assert (report.count("<svg"), report.count("<img")) == (3, 2)

    status, _, message = cli("train", tuned, "--fine-tune", "--data", videos, "-o", tuned, "--force")
    assert status == 1 and "never replaced" in message


def test_early_stopping_keeps_best_weights_across_resume(videos, tmp_path, monkeypatch):
    dice, heads = iter([0.2, 0.6, 0.5, 0.6]), []

    def return_scripted_metrics(network, *_):
        heads.append(network.head.weight.detach().clone())
        return {"set Dice": next(dice)}

    monkeypatch.setattr("streamseg.training.loop.validate_network", return_scripted_metrics)
    overrides = ["optimisation.patience=2", "optimisation.keep=best", "optimisation.checkpoint_every=1"]
    recipe = Recipe.load(write_recipe(tmp_path), overrides)
    for _ in range(2):
        model = train(recipe, [videos], tmp_path / "m.safetensors", force=True)
        assert len(heads) == 4 and torch.equal(model.build_network().head.weight, heads[1])


def test_train_saves_finished_run_as_snapshot_ensemble(videos, tmp_path):
    overrides, output = ["optimisation.schedule=cyclic", "optimisation.cycles=4"], tmp_path / "m.safetensors"
    last = train(Recipe.load(write_recipe(tmp_path), overrides), [videos], output).build_network()
    recipe = Recipe.load(write_recipe(tmp_path), [*overrides, "ensemble.snapshots=3"])
    ensemble, images = (
        train(recipe, [videos], output, force=True).build_network(),
        torch.randn(1, 3, 64, 64),
    )
    maps = torch.stack([member(images).sigmoid() for member in ensemble.members])
    assert len(maps.unique(dim=0)) == 3 and torch.equal(maps[-1], last(images).sigmoid())
    torch.testing.assert_close(ensemble(images).sigmoid(), maps.mean(0))


@pytest.mark.parametrize(("kind", "cause"), [("images", "cannot read"), ("masks", "9×9")])
def test_train_reports_bad_data_before_first_step(kind, cause, cli, videos, tmp_path):
    bad = shutil.copytree(videos, tmp_path / "set") / "train" / "seq9" / kind / "1.png"
    bad.write_text("not an image") if kind == "images" else Image.new("L", (9, 9)).save(bad)
    status, _, message = cli(
        "train", write_recipe(tmp_path), "--data", tmp_path / "set", "-o", tmp_path / "m"
    )
    assert status == 1 and str(bad) in message and cause in message and "Step" not in message


def test_load_splits_holds_out_whole_videos(videos, tmp_path):
    (split,) = load_splits(Recipe.load(write_recipe(tmp_path)), [videos])
    validation_groups, kept = (
        {example.group for example in part} for part in (split.validation, split.training)
    )
    assert (len(validation_groups), len(kept), validation_groups & kept) == (1, 9, set())


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("optimisation.feature_teacher=resnet18.nonesuch", "not one of timm's"),
        ('optimisation.frozen=["encoder.blocks.9"]', "no layer 'encoder.blocks.9' .* encoder.blocks.0, "),
        ('optimisation.frozen=[""]', "nothing to train"),
        ("model.arguments.drop_path=1", "below 1"),
        ("model.arguments.drop_path=some", "below 1"),
        ('model.arguments={ encoder = "ghostnet_050", width = 8, drop_path = 0.1 }', "takes no drop_path"),
        ("model.arguments.widht=8", "'widht'; valid keys: encoder, width"),
        ("model.arguments.encoder=swin_tiny_patch4_window7_224", "cannot take 64×64"),
    ],
)
def test_train_rejects_invalid_network_before_reading_data(override, cause, tmp_path):
    with pytest.raises(StreamsegError, match=cause):
        train(Recipe.load(write_recipe(tmp_path), [override]), [tmp_path / "absent"], tmp_path / "m")


def test_train_rejects_onnx_output_path(cli, videos, tmp_path):
    status, _, message = cli("train", write_recipe(tmp_path), "--data", videos, "-o", tmp_path / "m.onnx")
    assert status == 2 and "export" in message and not list(tmp_path.glob("m.*"))


def test_train_accepts_channels_last_encoder(videos, tmp_path):
    overrides = ["model.arguments.encoder=test_mambaout", "optimisation.steps=1"]
    model = train(Recipe.load(write_recipe(tmp_path), overrides), [videos], tmp_path / "m")
    assert model.build_network()(torch.zeros(1, 3, 64, 64)).shape == (1, 1, 64, 64)
