"""Learning another network's maps: a saved model's, or those of a teacher that the recipe trains."""

import pytest
import torch

from streamseg import StreamsegError
from streamseg.training.distillation import Teacher
from streamseg.training.orchestration import train
from streamseg.training.recipe import Recipe
from streamseg.training.trainer import Trainer
from tests.helpers.training_data import write_dataset, write_recipe

OWN_TEACHER = [
    "teacher.architecture=fpn",
    'teacher.arguments={ encoder = "test_convnext", width = 8 }',
    "teacher.input_size=32",
    "teacher.steps=6",
    "teacher.batch_size=4",
]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("set")
    write_dataset(root / "images", root / "masks", list("abcdefghij"))
    return root


def head(model):
    return model.build_network().head.weight


@pytest.mark.parametrize("teacher", [["optimisation.teacher=resunetpp"], OWN_TEACHER])
def test_teacher_changes_weights_after_teacher_start(teacher, images, tmp_path):
    runs = {"alone": [], "taught": teacher, "too_late": [*teacher, "optimisation.teacher_start=0.75"]}
    alone, target_features, too_late = (
        head(train(Recipe.load(write_recipe(tmp_path, 2), overrides), [images], tmp_path / name))
        for name, overrides in runs.items()
    )
    assert target_features.isfinite().all() and not torch.equal(alone, target_features)
    assert torch.equal(alone, too_late)


def test_student_uses_trained_teacher_weights(images, tmp_path, monkeypatch):
    loss, heads = Teacher.compute_loss, []

    def record_call(teacher, *batch):
        heads.extend(value for name, value in teacher.state_dict().items() if name.endswith("head.weight"))
        return loss(teacher, *batch)

    monkeypatch.setattr(Teacher, "compute_loss", record_call)
    train(Recipe.load(write_recipe(tmp_path, 2), OWN_TEACHER), [images], tmp_path / "m")
    saved = torch.load(tmp_path / "m.teacher.checkpoint")
    assert saved["step"] == 6 and len(heads) == 2
    assert all(torch.equal(item, saved["network"]["head.weight"]) for item in heads)


@pytest.mark.parametrize("killed_at", [5, 11])  # in the teacher's run, and in the student's
def test_train_resumes_teacher(killed_at, images, tmp_path, monkeypatch):
    recipe = Recipe.load(write_recipe(tmp_path), OWN_TEACHER)
    reference_model, train_step, steps = train(recipe, [images], tmp_path / "whole"), Trainer.train_step, []

    def step_until_interrupted(trainer, *batch):
        steps.append(trainer.step)
        if len(steps) == killed_at + 1:
            raise KeyboardInterrupt
        return train_step(trainer, *batch)

    monkeypatch.setattr(Trainer, "train_step", step_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(recipe, [images], tmp_path / "resumed")
    assert train(recipe, [images], tmp_path / "resumed").digest == reference_model.digest
    assert len(steps) == 6 + 8 + 2


def test_fold_teacher_excludes_validation_images(images, tmp_path):
    train(
        Recipe.load(write_recipe(tmp_path, 1), [*OWN_TEACHER, "ensemble.folds=2"]), [images], tmp_path / "m"
    )
    for fold in (1, 2):
        assert torch.load(tmp_path / f"m.fold{fold}.teacher.checkpoint")["run"].endswith(", 5)]")


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("optimisation.teacher=resunetpp", "either a"),
        ("teacher.stepz=1", "valid keys: architecture"),
        ("teacher.arguments.encoder=nonesuch", r"\[teacher\]: .* not one of timm's"),
        ("teacher.start_from=resunetpp", "optimisation.teacher"),
        ("optimisation.teacher_start=1", "less than 1"),
    ],
)
def test_train_rejects_invalid_teacher_before_reading_data(override, cause, tmp_path):
    with pytest.raises(StreamsegError, match=cause):
        train(
            Recipe.load(write_recipe(tmp_path), [*OWN_TEACHER, override]),
            [tmp_path / "absent"],
            tmp_path / "m",
        )


def test_train_never_overwrites_teacher_file(images, tmp_path):
    recipe, output = write_recipe(tmp_path, 1), tmp_path / "m.safetensors"
    train(Recipe.load(recipe), [images], output)
    with pytest.raises(StreamsegError, match="never replaced"):
        train(Recipe.load(recipe, [f"optimisation.teacher={output}"]), [images], output, force=True)


def test_train_skips_teacher_for_finished_or_mismatched_run(images, tmp_path):
    recipe, output = Recipe.load(write_recipe(tmp_path, 1), OWN_TEACHER), tmp_path / "m"
    digest = train(recipe, [images], output).digest
    (checkpoint := tmp_path / "m.teacher.checkpoint").unlink()
    assert train(recipe, [images], output, force=True).digest == digest
    with pytest.raises(StreamsegError, match=r"m\.checkpoint belongs to another recipe"):
        train(Recipe.load(write_recipe(tmp_path, 2), OWN_TEACHER), [images], output, force=True)
    assert not checkpoint.exists()


def test_ensemble_networks_use_one_teacher(images, tmp_path):
    second = 'ensemble.networks=[{ architecture = "unet", arguments = { width = 2 } }]'
    train(Recipe.load(write_recipe(tmp_path, 1), [*OWN_TEACHER, second]), [images], tmp_path / "m")
    assert [path.name for path in tmp_path.glob("*teacher.checkpoint")] == ["m.teacher.checkpoint"]
