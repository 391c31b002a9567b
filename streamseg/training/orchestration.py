"""Training of all of a recipe's networks and folds into one model file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from streamseg.datasets.fingerprints import FINGERPRINT_GROUP, build_fingerprint_arrays
from streamseg.errors import StreamsegError, UsageError
from streamseg.models.catalog import open_model_for_training
from streamseg.models.ensembles import Member, combine_members
from streamseg.models.file import Arrays, ModelFile, export_weights, save_model
from streamseg.models.networks import count_parameters
from streamseg.system.files import check_outputs
from streamseg.system.logging import logger
from streamseg.training.checkpoints import CheckpointStore, get_run_paths
from streamseg.training.distributed import DistributedContext, init_distributed
from streamseg.training.examples import Split, load_splits, select_fold
from streamseg.training.features import add_teacher_features
from streamseg.training.initialization import check_network
from streamseg.training.loop import TrainingLoop, log_metrics
from streamseg.training.recipe import Recipe
from streamseg.training.teachers import check_teachers, get_teacher
from streamseg.training.validation import validate_network


def train(
    recipe: Recipe, directories: Sequence[Path], output: Path, *, force: bool = False
) -> ModelFile | None:
    """Train a recipe and write its model file. An interrupted run resumes from its checkpoints.

    Args:
        recipe: The training configuration.
        directories: The data sets, or a directory that contains them.
        output: The path of the model file. Checkpoints and reports are written beside it.
        force: Whether to overwrite existing outputs.

    Returns:
        The model file, or None in a `torchrun` process other than the main one.

    Raises:
        UsageError: If `output` has the suffix `.onnx`.
        StreamsegError: If the recipe or data is invalid, an output exists, or a checkpoint does not match.
    """
    networks = (recipe.model, *recipe.ensemble.networks)
    if output.suffix.lower() == ".onnx":
        raise UsageError(
            f"output is {output}, but training writes a .safetensors file; `streamseg export` converts it"
        )
    parents = [
        open_model_for_training(name)
        for name in dict.fromkeys(network.start_from for network in networks)
        if name
    ]
    teachers = [open_model_for_training(name) for name in [recipe.optimisation.teacher] if name]
    jobs = _list_jobs(recipe, output)
    stems = [job.stem for job in jobs] + [job.teacher_stem for job in jobs if recipe.teacher]
    checkpoints = [get_run_paths(stem) for stem in dict.fromkeys(stems)]
    new_reports = [report_path for checkpoint, report_path in checkpoints if not checkpoint.exists()]
    check_outputs([output, *new_reports], force=force, inputs=[model.path for model in (*parents, *teachers)])
    store = CheckpointStore(checkpoint for checkpoint, _ in checkpoints)
    if not checkpoints[0][0].exists():
        for network in networks:  # fail before any data is read or any network is trained
            check_network(network, recipe)
        check_teachers(recipe)

    with init_distributed() as context:
        for config in (recipe.optimisation, recipe.teacher):
            if config and config.batch_size % context.size:
                raise StreamsegError(
                    f"batch_size ({config.batch_size}) must be a multiple of the {context.size} processes"
                )
        splits = load_splits(recipe, directories, split_videos=store.split_videos)
        if recipe.model.normalise_by_data:
            recipe = _set_normalization_from_data(recipe, splits)
        if teacher := recipe.optimisation.feature_teacher:
            splits = add_teacher_features(splits, teacher, context)
        output.parent.mkdir(parents=True, exist_ok=True)
        members = list(_train_members(recipe, splits, output, context, store))
    if not context.is_main_process:
        return None

    spec, weights = combine_members(members)
    inherited_datasets = [name for parent in parents for name in parent.spec.training_data]
    own_datasets = [f"{split.name} ({len(split.training)} images)" for split in splits]
    spec = replace(spec, training_data=tuple(dict.fromkeys((*inherited_datasets, *own_datasets))))
    model = save_model(output, spec, weights | {FINGERPRINT_GROUP: _merge_fingerprints(splits, parents)})
    metrics = validate_network(model.build_network().to(context.device), splits, recipe.model)
    log_metrics(f"Saved {output} as {recipe.model.storage}", metrics)
    return model


class _TrainingJob(NamedTuple):
    """The training of one network on one fold."""

    recipe: Recipe
    fold: int
    stem: Path  # the path prefix of the checkpoint and report
    teacher_stem: Path  # a fold's networks share a teacher


def _list_jobs(recipe: Recipe, output: Path) -> list[_TrainingJob]:
    extra_networks, folds, jobs = recipe.ensemble.networks, recipe.ensemble.folds, []
    for number, network in enumerate([{}, *map(dict, extra_networks)], start=1):
        for index in range(folds):
            job_recipe = recipe.replace_values(
                model=network, optimisation={"seed": recipe.optimisation.seed + index}
            )
            network_suffix, fold_suffix = (
                f".network{number}" * bool(extra_networks),
                f".fold{index + 1}" * (folds > 1),
            )
            stems = (
                output.with_name(output.name + suffix)
                for suffix in (network_suffix + fold_suffix, f"{fold_suffix}.teacher")
            )
            jobs.append(_TrainingJob(job_recipe, index, *stems))
    return jobs


def _train_members(
    recipe: Recipe, splits: Sequence[Split], output: Path, context: DistributedContext, store: CheckpointStore
) -> Iterator[Member]:
    folds = recipe.ensemble.folds
    for job_recipe, index, stem, teacher_stem in _list_jobs(recipe, output):
        if stem != output:
            logger.info(f"Training {stem.name}")
        fold_splits = [select_fold(split, index, folds) for split in splits] if folds > 1 else splits
        for split in fold_splits:
            kind = "stills" if split.stills else "video frames"
            logger.info(
                f"{split.name}: {len(split.training)} {kind} to train on, {len(split.validation)} to validate"
            )
        # Constructed first, so that a mismatched checkpoint fails before the teacher is trained.
        loop = TrainingLoop(job_recipe, fold_splits, stem, context, store)
        teacher = (
            None if loop.is_finished() else get_teacher(job_recipe, fold_splits, teacher_stem, context, store)
        )
        network, snapshots = loop.run(teacher)
        spec = job_recipe.model.build_spec(parameters=count_parameters(network), training_data=())
        for weights in snapshots if context.is_main_process else ():
            network.load_state_dict(weights)
            yield spec, export_weights(network, int8=recipe.model.storage == "int8")


def _set_normalization_from_data(recipe: Recipe, splits: Sequence[Split]) -> Recipe:
    statistics = [cv2.meanStdDev(example.rgb) for split in splits for example in split.training]
    means, deviations = np.array(statistics)[..., 0].transpose(1, 0, 2) / 255
    mean, std = means.mean(0), np.sqrt((deviations**2).mean(0) + means.var(0))
    preprocessing = recipe.model.preprocessing
    order = slice(None, None, -1 if preprocessing.channel_order == "bgr" else 1)
    mean, std = (tuple(values[order].round(4).tolist()) for values in (mean, std))
    return recipe.replace_values(model={"preprocessing": replace(preprocessing, mean=mean, std=std)})


def _merge_fingerprints(splits: Sequence[Split], parents: Sequence[ModelFile]) -> Arrays:
    """Return the fingerprints of `splits`, merged with those of the models that were fine-tuned."""
    own_fingerprints = build_fingerprint_arrays(
        training=(example.fingerprint for split in splits for example in split.training),
        validation=(example.fingerprint for split in splits for example in split.validation),
    )
    fingerprint_sets = [own_fingerprints, *(parent.read_arrays(FINGERPRINT_GROUP) for parent in parents)]
    return {
        name: np.unique(
            np.concatenate([arrays[name] for arrays in fingerprint_sets if name in arrays]), axis=0
        )
        for name in own_fingerprints
    }
