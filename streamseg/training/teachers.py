"""The distillation teacher: a saved model, or a network that is trained first."""

from collections.abc import Sequence
from pathlib import Path

import torch

from streamseg.errors import StreamsegError
from streamseg.models.catalog import open_model
from streamseg.models.networks import build_network
from streamseg.system.logging import logger
from streamseg.training.checkpoints import CheckpointStore
from streamseg.training.distillation import Teacher
from streamseg.training.distributed import DistributedContext
from streamseg.training.examples import Split
from streamseg.training.features import open_teacher
from streamseg.training.initialization import check_network
from streamseg.training.loop import TrainingLoop
from streamseg.training.recipe import Recipe


def check_teachers(recipe: Recipe) -> None:
    if name := recipe.optimisation.feature_teacher:
        open_teacher(name)
    if teacher_recipe := recipe.build_teacher_recipe():
        try:
            check_network(teacher_recipe.model, teacher_recipe)
        except StreamsegError as error:
            raise StreamsegError(f"[teacher]: {error}") from error


def get_teacher(
    recipe: Recipe, splits: Sequence[Split], stem: Path, context: DistributedContext, store: CheckpointStore
) -> Teacher | None:
    if name := recipe.optimisation.teacher:
        model = open_model(name)
        return Teacher(model.build_network(), model.spec.preprocessing, model.spec.input_size)
    if not (teacher_recipe := recipe.build_teacher_recipe()):
        return None
    logger.info("Training the teacher")
    _, (weights,) = TrainingLoop(teacher_recipe, splits, stem, context, store).run()
    logger.info(f"Training {recipe.model.name}")
    network = build_network(
        teacher_recipe.model.architecture, teacher_recipe.model.arguments
    )  # without the mixed-precision patches
    network.load_state_dict(
        context.broadcast_object(weights)
    )  # each process has its own batch-norm statistics
    network.to(memory_format=torch.channels_last)
    return Teacher(network, teacher_recipe.model.preprocessing, teacher_recipe.model.input_size)
