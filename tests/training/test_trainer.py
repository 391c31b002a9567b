import torch

from streamseg.models.networks import build_network
from streamseg.training.batches import Batches
from streamseg.training.distributed import SINGLE_PROCESS
from streamseg.training.examples import load_splits
from streamseg.training.recipe import Recipe
from streamseg.training.trainer import Trainer
from tests.helpers.training_data import randomize_weights, write_recipe


def test_trainer_keeps_frozen_weights_and_statistics(videos, tmp_path):
    frozen = ("encoder.conv_stem", "encoder.bn1")
    recipe = Recipe.load(write_recipe(tmp_path), [f"optimisation.frozen={list(frozen)}"])
    trainer, batches = (
        Trainer(recipe, SINGLE_PROCESS, resuming=False),
        Batches(load_splits(recipe, [videos]), recipe),
    )
    first = {name: value.clone() for name, value in trainer.network.state_dict().items()}
    for step in range(2):
        trainer.train_step(*batches[step])
        trainer.network.eval()  # as validation leaves it
    kept = {name for name, value in trainer.network.state_dict().items() if torch.equal(value, first[name])}
    assert {name for name in first if name.startswith(frozen)} <= kept
    assert not any(name.startswith(("head.", "encoder.blocks.0.")) for name in kept)


def test_drop_path_applies_only_in_training_mode():
    network = build_network("fpn", {"encoder": "test_resnet", "width": 8, "drop_path": 0.9})
    randomize_weights(network)
    torch.manual_seed(0)
    images = torch.randn(8, 3, 64, 64)
    assert not torch.equal(network(images), network(images))
    assert torch.equal(network.eval()(images), network(images))


def test_moving_average_tracks_network_in_short_run(videos, tmp_path):
    recipe = Recipe.load(write_recipe(tmp_path, 12), ["optimisation.average_decay=0.999"])
    trainer, batches = (
        Trainer(recipe, SINGLE_PROCESS, resuming=False),
        Batches(load_splits(recipe, [videos]), recipe),
    )
    first = trainer.network.head.weight.detach().clone()
    for step in range(12):
        trainer.train_step(*batches[step])
    last = trainer.state_dict()["network"]["head.weight"]
    assert 0 < (trainer.network.head.weight - last).norm() < 0.2 * (first - last).norm()
