"""Feature distillation from a large self-supervised encoder.

Masks label everything except lesions as background. The encoder's features also distinguish folds, glare,
stool and tools, which improves a small network's generalisation. They are computed once per image and
warped with it, so they add almost no cost to a training step.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamseg.errors import StreamsegError
from streamseg.models.encoders import to_channels_first, translate_download_errors
from streamseg.models.spec import Preprocessing
from streamseg.models.wrapper import InputTransform
from streamseg.system.progress import show_progress
from streamseg.training.distributed import DistributedContext
from streamseg.training.examples import Example, Split
from streamseg.training.precision import use_bfloat16
from streamseg.types import FloatMap
from streamseg.video.scaling import resize_image

GRID = 16  # feature cells per side
CHANNELS = 64
_TEACHER_SIZE = 224
_BATCH_SIZE = 8
_PCA_SAMPLE_COUNT = 512


def add_teacher_features(splits: Sequence[Split], teacher: str, context: DistributedContext) -> list[Split]:
    """Return `splits` with the features of the timm encoder `teacher` on each training example."""
    features = _encode_examples([example for split in splits for example in split.training], teacher, context)
    reduced_features = iter(_reduce_dimensions(features))
    return [
        replace(
            split, training=[replace(example, features=next(reduced_features)) for example in split.training]
        )
        for split in splits
    ]


def open_teacher(name: str) -> Any:
    if name not in timm.list_pretrained() + timm.list_models():
        raise StreamsegError(f"the feature teacher {name!r} is not one of timm's encoders")
    has_fixed_size = timm.models.get_pretrained_cfg_value(name, "fixed_input_size")
    size_arguments: dict[str, Any] = {"img_size": _TEACHER_SIZE} if has_fixed_size else {}
    with translate_download_errors(name):
        return timm.create_model(name, pretrained=True, num_classes=0, **size_arguments).eval()


@torch.no_grad()
def _encode_examples(examples: Sequence[Example], teacher: str, context: DistributedContext) -> Tensor:
    """Return the teacher's last-layer features, N×GRID×GRID×C."""
    device = context.device
    encoder = open_teacher(teacher).to(device)
    config = encoder.pretrained_cfg
    input_transform = InputTransform(Preprocessing(mean=config["mean"], std=config["std"])).to(device)
    bfloat16, features = use_bfloat16(encoder, device), []
    with show_progress(
        f"Encoding with {teacher}", -(-len(examples) // _BATCH_SIZE), enabled=context.is_main_process
    ) as advance:
        for start in range(0, len(examples), _BATCH_SIZE):
            batch = [
                resize_image(example.rgb, _TEACHER_SIZE, _TEACHER_SIZE)
                for example in examples[start : start + _BATCH_SIZE]
            ]
            with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
                (last_features,) = encoder.forward_intermediates(
                    input_transform(torch.from_numpy(np.stack(batch)).to(device)),
                    indices=1,
                    norm=True,
                    intermediates_only=True,
                )
            features.append(_resize_to_grid(last_features).permute(0, 2, 3, 1).to("cpu", torch.float16))
            advance()
    return torch.cat(features)


def _reduce_dimensions(features: Tensor) -> list[FloatMap]:
    """Project by PCA and L2-normalise. Partial whitening keeps the leading components from dominating."""
    sample = features[:: -(-len(features) // _PCA_SAMPLE_COUNT)].flatten(0, 2).float()
    variances, axes = torch.linalg.eigh(sample.T.cov())
    projection = axes[:, -CHANNELS:] / variances[-CHANNELS:].clamp(min=1e-8) ** 0.25
    # An eigenvector's sign is arbitrary; fix it so that a resumed run gets the same features.
    projection *= projection.gather(0, projection.abs().argmax(0, keepdim=True)).sign()
    projection, mean = functional.pad(projection, (0, CHANNELS - projection.shape[1])), sample.mean(0)
    return [
        functional.normalize((feature_map - mean) @ projection, dim=-1).numpy() for feature_map in features
    ]


class StudentModel(nn.Module):
    """A network with heads that predict the teacher's features. The model file omits the heads."""

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network = network
        with torch.no_grad():
            _, scales = self._forward_with_features(
                torch.zeros(1, 3, size, size).to(next(network.eval().parameters()))
            )
        self.heads = nn.ModuleList(nn.Conv2d(feature_map.shape[1], CHANNELS, 1) for feature_map in scales)
        self.heads.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, scales = self._forward_with_features(images)
        predictions = [
            _resize_to_grid(head(feature_map)) for head, feature_map in zip(self.heads, scales, strict=True)
        ]
        return logits, torch.stack(predictions).sum(0)

    def _forward_with_features(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        children, outputs = dict(self.network.named_children()), []
        if (deepest := children.get("encoder", children.get("bridge"))) is None:
            raise StreamsegError("a feature teacher needs an fpn or resunetpp network")
        with deepest.register_forward_hook(lambda _, __, output: outputs.append(output)):
            logits = self.network(images)
        return logits, outputs if isinstance(outputs[0], Tensor) else to_channels_first(deepest, outputs[0])[
            -2:
        ]


def compute_feature_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the cosine distance of N×C×H×W `predicted` to N×H×W×C `target`. Zero cells add no loss."""
    similarity = (functional.normalize(predicted.permute(0, 2, 3, 1), dim=-1) * target).sum(-1)
    distance: Tensor = (target.norm(dim=-1) - similarity).mean()
    return distance


def _resize_to_grid(features: Tensor) -> Tensor:
    return functional.interpolate(features.float(), (GRID, GRID), mode="bilinear")
