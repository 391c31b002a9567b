"""The training loop of one network, with validation, checkpoints and early stopping."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor, nn
from torch.utils.data import DataLoader

from streamseg.errors import StreamsegError
from streamseg.reports.training import write_training_report
from streamseg.system.hardware import get_core_count
from streamseg.system.logging import logger
from streamseg.system.progress import show_progress
from streamseg.training.batches import Batches
from streamseg.training.checkpoints import CheckpointStore, get_run_paths
from streamseg.training.distillation import Teacher
from streamseg.training.distributed import DistributedContext
from streamseg.training.examples import Split
from streamseg.training.recipe import Recipe
from streamseg.training.schedule import get_restart_steps
from streamseg.training.trainer import Trainer
from streamseg.training.validation import find_adjacent_frame, predict_masks, validate_network

Weights = dict[str, Tensor]

REPORT_SAMPLE_COUNT = 8
MAX_LOADER_WORKERS = 8
_INFERENCE_SETTINGS = {"threshold", "min_confidence", "tta", "watershed", "one_lesion", "storage"}


class TrainingLoop:
    def __init__(
        self,
        recipe: Recipe,
        splits: Sequence[Split],
        stem: Path,
        context: DistributedContext,
        store: CheckpointStore,
    ) -> None:
        self._store = store
        self._recipe, self._splits, self._context = _convert_epochs_to_steps(recipe, splits), splits, context
        self._optimization_config = optimization_config = self._recipe.optimisation
        self._checkpoint_path, self._report_path = get_run_paths(stem)
        self._digests = [split.digest for split in splits]
        self._batches = Batches(splits, self._recipe, context)
        has_validation_lesion = any(example.has_lesion for split in splits for example in split.validation)
        if (optimization_config.patience or optimization_config.keep == "best") and not has_validation_lesion:
            raise StreamsegError("early stopping needs a validation image with a lesion, and there is none")
        self._history: list[dict[str, Any]] = []
        self._snapshots: list[Weights] = []
        self._best_weights: Weights = {}
        state = self._load_checkpoint()
        self._trainer = Trainer(self._recipe, context, resuming=state is not None)
        if state is not None:
            self._trainer.load_state_dict(state)
            self._history, self._snapshots = state["history"], state["snapshots"]
            self._best_weights = state["best"]
            logger.info(f"Resuming from step {self._trainer.step}")
        if context.broadcast_object(self._trainer.step) != self._trainer.step:
            raise StreamsegError(f"to resume, every machine must see the same {self._checkpoint_path}")

    def is_finished(self) -> bool:
        return self._trainer.step == self._optimization_config.steps or self._should_stop_early()

    def run(self, teacher: Teacher | None = None) -> tuple[nn.Module, list[Weights]]:
        """Train to completion. Return the network and the weights to save: snapshots, then final weights."""
        if not self.is_finished():
            self._trainer.teacher = teacher.to(self._context.device) if teacher else None
            self._run_steps()
        final = self._best_weights if self._optimization_config.keep == "best" else self._copy_weights()
        return self._trainer.network, [*self._snapshots, final][-self._recipe.ensemble.snapshots :]

    def _run_steps(self) -> None:
        trainer, optimization_config, context = self._trainer, self._optimization_config, self._context
        # CPU training uses every core, so loader workers help only on a GPU.
        on_gpu = context.device.type == "cuda"
        worker_count = min(get_core_count(), MAX_LOADER_WORKERS) if on_gpu else 0
        remaining_steps, restart_steps = (
            range(trainer.step, optimization_config.steps),
            get_restart_steps(optimization_config),
        )
        loader = DataLoader(
            self._batches, None, sampler=remaining_steps, num_workers=worker_count, pin_memory=on_gpu
        )
        with show_progress(
            f"Training on {context.device}",
            optimization_config.steps,
            done=trainer.step,
            enabled=context.is_main_process,
        ) as advance:
            losses, data_wait_seconds = [], 0.0
            interval_start = request_time = time.perf_counter()
            for batch in loader:
                data_wait_seconds += time.perf_counter() - request_time
                losses.append(trainer.train_step(*batch))
                advance()
                if context.is_main_process and trainer.step in restart_steps:
                    self._snapshots.append(self._copy_weights())
                if (
                    trainer.step % optimization_config.checkpoint_every == 0
                    or trainer.step == optimization_config.steps
                ):
                    if context.is_main_process:
                        self._save_checkpoint(losses, time.perf_counter() - interval_start, data_wait_seconds)
                    if context.broadcast_object(self._should_stop_early()):
                        logger.info(
                            f"Stopping early: no better Dice in {optimization_config.patience} checkpoints"
                        )
                        return
                    losses, data_wait_seconds, interval_start = [], 0.0, time.perf_counter()
                request_time = time.perf_counter()

    def _save_checkpoint(self, losses: list[float], seconds: float, data_wait_seconds: float) -> None:
        trainer, optimization_config, model = self._trainer, self._optimization_config, self._recipe.model
        metrics = validate_network(trainer.network, self._splits, model)
        self._history.append({"step": trainer.step, "loss": fmean(losses), "scores": metrics})
        if optimization_config.keep == "best" and self._count_checkpoints_since_best() == 0:
            self._best_weights = self._copy_weights()
        loop_state = {
            "run": self._serialize_config(),
            "data": self._digests,
            "history": self._history,
            "snapshots": self._snapshots,
            "best": self._best_weights,
        }
        self._store.save(self._checkpoint_path, trainer.state_dict() | loop_state)
        images_per_second = len(losses) * optimization_config.batch_size / seconds
        throughput = f"{images_per_second:.0f} images/s, {data_wait_seconds / seconds:.0%} waiting for data"
        log_metrics(
            f"Step {trainer.step}/{optimization_config.steps}, {throughput}",
            {"loss": fmean(losses)} | metrics,
        )
        validation_examples = [example for split in self._splits for example in split.validation]
        indices = range(
            0, len(validation_examples), math.ceil(len(validation_examples) / REPORT_SAMPLE_COUNT) or 1
        )
        samples = predict_masks(trainer.network, [validation_examples[index] for index in indices], model)
        references = [find_adjacent_frame(validation_examples, index) for index in indices]
        write_training_report(self._report_path, model.name, self._history, samples, references)

    def _should_stop_early(self) -> bool:
        patience = self._optimization_config.patience
        return bool(patience and self._history and self._count_checkpoints_since_best() >= patience)

    def _count_checkpoints_since_best(self) -> int:
        dice = [
            fmean(value for name, value in entry["scores"].items() if name.endswith(" Dice"))
            for entry in self._history
        ]
        return len(dice) - 1 - dice.index(max(dice))

    def _copy_weights(self) -> Weights:
        return {
            name: value.to("cpu", copy=True) for name, value in self._trainer.network.state_dict().items()
        }

    def _load_checkpoint(self) -> dict[str, Any] | None:
        state = self._store.load(self._checkpoint_path)
        if state and (state.get("run"), state.get("data")) != (self._serialize_config(), self._digests):
            raise StreamsegError(
                f"{self._checkpoint_path} belongs to another recipe or other data; delete it to start again"
            )
        return state

    def _serialize_config(self) -> str:
        """Serialise the settings that determine the weights. The others may change on resuming."""
        settings = self._recipe.model_dump_json(
            exclude={
                "model": {"name", "description", "terms", "initialisation", *_INFERENCE_SETTINGS},
                "optimisation": {"compile", "checkpoint_every"},
                "ensemble": True,
            },
            exclude_defaults=True,
        )
        return f"{settings} {[(Path(split.name).name, len(split.training)) for split in self._splits]}"


def log_metrics(label: str, metrics: dict[str, float]) -> None:
    logger.info(", ".join([label, *(f"{name} {value:.4f}" for name, value in metrics.items())]))


def _convert_epochs_to_steps(recipe: Recipe, splits: Sequence[Split]) -> Recipe:
    optimization_config = recipe.optimisation
    if not optimization_config.epochs:
        return recipe
    steps_per_epoch = math.ceil(
        optimization_config.epoch_passes
        * sum(len(split.training) for split in splits)
        / optimization_config.batch_size
    )
    return recipe.replace_values(
        optimisation={
            "steps": optimization_config.epochs * steps_per_epoch,
            "checkpoint_every": steps_per_epoch,
        }
    )
