"""Validation metrics, computed at the network's input size."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

import numpy as np
import torch
from torch import nn

from streamseg.evaluation.metrics import Counts
from streamseg.models.wrapper import wrap_network
from streamseg.training.examples import Example, Split
from streamseg.training.recipe import Model
from streamseg.types import Mask, Pixels
from streamseg.video.scaling import resize_image


def validate_network(network: nn.Module, splits: Sequence[Split], model: Model) -> dict[str, float]:
    """Return each data set's Dice and Jaccard, macro-averaged over groups, and its false alarm rate."""
    metrics = {}
    for split in splits:
        groups: defaultdict[str, list[Counts]] = defaultdict(list)
        false_alarms = []
        for example, (_, target_mask, predicted_mask) in zip(
            split.validation, predict_masks(network, split.validation, model), strict=True
        ):
            if target_mask.any():
                groups[example.group].append(
                    Counts(
                        *(
                            int(np.sum(mask))
                            for mask in (target_mask & predicted_mask, target_mask, predicted_mask)
                        )
                    )
                )
            else:
                false_alarms.append(bool(predicted_mask.any()))
        if groups:
            metrics[f"{split.name} Dice"] = fmean(
                fmean(counts.dice for counts in group) for group in groups.values()
            )
            metrics[f"{split.name} Jaccard"] = fmean(
                fmean(counts.iou for counts in group) for group in groups.values()
            )
        if false_alarms:
            metrics[f"{split.name} false alarms"] = fmean(false_alarms)
    return metrics


def predict_masks(
    network: nn.Module, examples: Iterable[Example], model: Model
) -> Iterator[tuple[Pixels, Mask, Mask]]:
    """Yield each example's image, target mask and predicted mask."""
    device = next(network.parameters()).device
    wrapped, size = wrap_network(network, model.preprocessing).to(device), model.input_size
    for example in examples:
        rgb = resize_image(example.rgb, size, size)
        with torch.no_grad():
            probability = wrapped(torch.from_numpy(rgb)[None].to(device))[0].cpu().numpy()
        predicted_mask = (probability > model.threshold) & (probability.max() >= model.min_confidence)
        if example.ignored is not None:
            predicted_mask &= resize_image(example.ignored, size, size) <= 127
        yield rgb, resize_image(example.mask, size, size) > 127, predicted_mask


def find_adjacent_frame(examples: Sequence[Example], index: int) -> Pixels | None:
    """Return a neighbouring frame from the same video as `examples[index]`, or None for a still image."""
    example = examples[index]
    neighbours = examples[max(index - 1, 0) : index + 2]
    return next(
        (other.rgb for other in neighbours if other is not example and other.group == example.group), None
    )
