"""One network with its loss and optimiser. On a GPU, a whole step is replayed as one CUDA graph."""

import copy
import math
from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamseg.models.networks import build_network
from streamseg.models.resunetpp import ResUnetPlusPlus
from streamseg.models.spec import Preprocessing
from streamseg.models.vit import VitSegmenter
from streamseg.models.wrapper import InputTransform
from streamseg.training.losses import compute_segmentation_loss
from tools.distill.config import TEACHER_CHANNELS, LearnerConfig
from tools.distill.muon import Muon
from tools.distill.views import BASE_PRIORITY, DEVICE, ViewBuffer, resize

TEMPERATURE, LOGIT_WEIGHT = 2.0, 4.0
WARM_UP_FRACTION, LAYER_DECAY, DROP_PATH = 0.04, 0.85, 0.1
_NORMALISATION = InputTransform(Preprocessing()).to(DEVICE)


def create_network(config: LearnerConfig) -> nn.Module:
    is_regularised = config.architecture == "vit" or "convnext" in config.arguments.get("encoder", "")
    network = build_network(
        config.architecture, config.arguments | ({"drop_path": DROP_PATH} if is_regularised else {})
    )
    return network.to(DEVICE, memory_format=torch.channels_last)


def prepare_images(images: Tensor, size: int) -> Tensor:
    return resize(images, size) * _NORMALISATION.gain + _NORMALISATION.offset


def compute_logits_and_features(network: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits, and the deep features that are matched with the teacher's."""
    if isinstance(network, ResUnetPlusPlus):
        features = network.compute_decoder_features(images)
        return network.head(features[-1]), functional.avg_pool2d(features[1], 4)
    features = network.encode(images)
    logits = network.decode(features, images.shape[2:])
    if isinstance(network, VitSegmenter):
        return logits, features[-1]
    return logits, torch.cat(
        [functional.interpolate(features[-1], scale_factor=2.0, mode="bilinear"), features[-2]], 1
    )


_compiled_forward = torch.compile(compute_logits_and_features, dynamic=False)


class Learner:
    def __init__(self, config: LearnerConfig, views: ViewBuffer) -> None:
        self.config, self.network, self._views = config, create_network(config), views
        projection = nn.Conv2d(config.feature_channels, TEACHER_CHANNELS, 1).to(DEVICE)
        self.modules = nn.ModuleDict({"network": self.network, "projection": projection})
        self.step_count = 0
        self.loss = torch.zeros((), device=DEVICE)  # an exponential average
        self._forward = (
            _compiled_forward if config.compile and DEVICE == "cuda" else compute_logits_and_features
        )
        self._optimisers = self._create_optimisers()
        self._groups = [group for optimiser in self._optimisers for group in optimiser.param_groups]
        self._graph: torch.cuda.CUDAGraph | None = None

    def capture_graph(self) -> None:
        """Compile and capture a step, and leave the weights and the optimiser's state as they were."""
        initial_state = copy.deepcopy(self.modules.state_dict())
        if DEVICE == "cuda":
            stream, self._graph = self._views.capture_stream, torch.cuda.CUDAGraph()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                for _ in range(3):
                    self._run_step()
            torch.cuda.synchronize()
            with torch.cuda.graph(
                self._graph, self._views.graph_pool, stream, capture_error_mode="thread_local"
            ):
                self._run_step()
        self.modules.load_state_dict(initial_state)
        self.loss.zero_()
        for state in (state for optimiser in self._optimisers for state in optimiser.state.values()):
            for tensor in state.values():
                tensor.zero_()

    def train_step(self, progress: float, peak_factor: float) -> None:
        factor = peak_factor * min(progress / WARM_UP_FRACTION, 1) * (1 + math.cos(math.pi * progress)) / 2
        for group in self._groups:
            group["lr"].fill_(group["peak"] * factor)
        self._graph.replay() if self._graph else self._run_step()
        self.step_count += 1

    def _run_step(self) -> None:
        self.modules.zero_grad()
        loss = self._compute_loss()
        loss.backward()
        nn.utils.clip_grad_norm_(self.modules.parameters(), 2.0)
        for optimiser in self._optimisers:
            optimiser.step()
        self.loss.lerp_(loss.detach(), 0.02)

    def _compute_loss(self) -> Tensor:
        config, views = self.config, self._views
        indices, (images, masks, *targets) = views.sample(config.batch_size, use_mixup=config.use_mixup)
        images = prepare_images(images, config.input_size)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda", cache_enabled=False):
            logits, features = self._forward(self.network, images)
            projected = self.modules["projection"](features) if targets else None
        logits, masks = logits.float(), resize(masks, config.input_size) / 255
        loss = compute_segmentation_loss(logits, masks, boundary_weight=3.0, presence_weight=0.1)
        if not targets:
            return loss
        teacher_logits, teacher_features = (
            resize(targets[0], config.input_size),
            resize(targets[1], features.shape[2]),
        )
        errors = functional.avg_pool2d(
            logits.detach().sigmoid() - teacher_logits.sigmoid(), config.input_size // 16
        )
        views.priorities[indices] = BASE_PRIORITY + errors.abs().amax((1, 2, 3))
        soft_masks = (teacher_logits / TEMPERATURE).sigmoid()
        loss = loss + LOGIT_WEIGHT * functional.binary_cross_entropy_with_logits(
            logits / TEMPERATURE, soft_masks
        )
        similarity = functional.cosine_similarity(projected.float(), teacher_features).mean()
        return loss + config.feature_weight * (1 - similarity)

    def _create_optimisers(self) -> list[torch.optim.Optimizer]:
        config, groups = self.config, defaultdict(list)
        for name, parameter in self.modules.named_parameters():
            rate = config.encoder_learning_rate if ".encoder." in name else config.learning_rate
            if config.architecture == "vit" and ".encoder." in name and ".encoder.norm" not in name:
                rate *= LAYER_DECAY ** (11 - int(name.split(".")[3]) if ".blocks." in name else 12)
            is_matrix = parameter.ndim in (2, 4)
            use_muon = config.use_muon and is_matrix and min(parameter.shape[:2]) >= 16
            groups[use_muon, rate, config.weight_decay * is_matrix].append(parameter)
        adamw_groups, muon_groups = (
            [
                {
                    "params": parameters,
                    "lr": torch.zeros((), device=DEVICE),
                    "peak": rate,
                    "weight_decay": decay,
                }
                for (use_muon, rate, decay), parameters in groups.items()
                if use_muon == selected
            ]
            for selected in (False, True)
        )
        adamw = torch.optim.AdamW(adamw_groups, betas=(0.9, 0.99), fused=True, capturable=DEVICE == "cuda")
        return [adamw, Muon(muon_groups)] if muon_groups else [adamw]
