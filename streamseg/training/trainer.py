"""The optimisation step, with the network, optimiser and exponential moving average."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from streamseg.errors import StreamsegError
from streamseg.models.networks import build_network
from streamseg.models.wrapper import InputTransform
from streamseg.training.distillation import Teacher
from streamseg.training.distributed import DistributedContext
from streamseg.training.features import StudentModel, compute_feature_loss
from streamseg.training.initialization import freeze_layers, initialize_network
from streamseg.training.losses import compute_segmentation_loss
from streamseg.training.precision import use_bfloat16
from streamseg.training.recipe import Recipe
from streamseg.training.schedule import build_schedule


class Trainer:
    def __init__(self, recipe: Recipe, context: DistributedContext, *, resuming: bool) -> None:
        model, optimization_config, device = recipe.model, recipe.optimisation, context.device
        self.teacher: Teacher | None = None
        torch.manual_seed(optimization_config.seed)
        torch.backends.cudnn.benchmark = True  # a run has only one or two shapes
        self.step = 0
        self._optimization_config, self._device, self._context = optimization_config, device, context
        self._network = (
            build_network(model.architecture, model.arguments) if resuming else initialize_network(model)
        )
        self._network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._frozen = freeze_layers(self._network, optimization_config.frozen)
        self._input_transform = InputTransform(model.preprocessing).to(device)
        self._average = (
            AveragedModel(self._network, multi_avg_fn=self._update_average, use_buffers=True)
            if optimization_config.average_decay
            else None
        )
        self._student = (
            StudentModel(self._network, model.input_size).to(device)
            if optimization_config.feature_teacher
            else None
        )
        self._trained_module = self._student or self._network
        groups = self._build_parameter_groups()
        self._optimiser = (
            torch.optim.NAdam(groups)
            if optimization_config.optimiser == "nadam"
            else torch.optim.AdamW(groups, fused=True)
        )
        self._schedule = build_schedule(self._optimiser, optimization_config)
        self._bfloat16 = optimization_config.mixed_precision and use_bfloat16(self._network, device)
        # timm keeps some layers that the pyramid does not read.
        module = (
            DistributedDataParallel(self._trained_module, find_unused_parameters=True)
            if context.size > 1
            else self._trained_module
        )
        self._forward = torch.compile(module, dynamic=False) if optimization_config.compile else module

    @property
    def network(self) -> nn.Module:
        """The network to validate and save: the moving average, if it is enabled."""
        return self._average.module if self._average else self._network

    def train_step(self, *batch: Tensor) -> float:
        if not self._network.training:
            self._network.train()
        for layer in self._frozen:  # also freezes its batch-norm statistics
            layer.eval()
        # Seeding each step makes stochastic depth reproducible after a resume.
        torch.manual_seed(
            (self._optimization_config.seed + self.step) * self._context.size + self._context.rank
        )
        self._optimiser.zero_grad()  # before the forward pass, to reduce peak memory
        loss = self._compute_loss(*(tensor.to(self._device, non_blocking=True) for tensor in batch))
        if not loss.isfinite():
            raise StreamsegError(f"the loss is not finite at step {self.step}; lower the learning rate")
        loss.backward()
        if self._optimization_config.gradient_clip:
            nn.utils.clip_grad_norm_(
                self._trained_module.parameters(), self._optimization_config.gradient_clip
            )
        self._optimiser.step()
        self._schedule.step()
        if self._average:
            self._average.update_parameters(self._network)
        self.step += 1
        return loss.item()

    def state_dict(self) -> dict[str, Any]:
        return {name: component.state_dict() for name, component in self._get_components().items()} | {
            "step": self.step
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, component in self._get_components().items():
            component.load_state_dict(state[name])
        self.step = state["step"]

    def _update_average(self, average: Any, current: Any, count: Tensor | int) -> None:
        # Without this warm-up, a short run's average would stay close to the initial weights.
        decay = min(self._optimization_config.average_decay, (1 + self.step) / (10 + self.step))
        get_ema_multi_avg_fn(decay)(average, current, count)

    def _get_components(self) -> dict[str, Any]:
        components = {"network": self._network, "optimiser": self._optimiser, "schedule": self._schedule}
        optional = {"average": self._average, "feature_heads": self._student and self._student.heads}
        return components | {name: component for name, component in optional.items() if component}

    def _compute_loss(self, images: Tensor, masks: Tensor, features: Tensor | None = None) -> Tensor:
        distillation_loss: Tensor | float = 0.0
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            logits = self._forward(self._input_transform(images))
            if self._student and features is not None:
                logits, predicted_features = logits
                distillation_loss += self._optimization_config.feature_weight * compute_feature_loss(
                    predicted_features, features
                )
            if (
                self.teacher
                and self.step >= self._optimization_config.teacher_start * self._optimization_config.steps
            ):
                distillation_loss += self._optimization_config.teacher_weight * self.teacher.compute_loss(
                    logits, images
                )
        masks, ignored = masks.unbind(3) if masks.ndim == 4 else (masks, None)
        return distillation_loss + compute_segmentation_loss(
            logits.float(),
            masks[:, None] / 255,
            ignored=None if ignored is None else ignored[:, None] > 127,
            bce_weight=self._optimization_config.bce_weight,
            dice_weight=self._optimization_config.dice_weight,
            boundary_weight=self._optimization_config.boundary_weight,
            presence_weight=self._optimization_config.presence_weight,
        )

    def _build_parameter_groups(self) -> list[dict[str, Any]]:
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in self._trained_module.named_parameters():
            learning_rate = (
                self._optimization_config.encoder_learning_rate
                if "encoder." in name
                else self._optimization_config.learning_rate
            )
            decay = self._optimization_config.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((learning_rate, decay), []).append(parameter)
        return [
            {"params": parameters, "lr": learning_rate, "weight_decay": decay}
            for (learning_rate, decay), parameters in groups.items()
        ]
