"""Metrics that rank models: Dice at an equal false-alarm rate, missed frames, and outline quality."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch
from torch import nn

from streamseg.training.examples import Split
from tools.distill.learner import prepare_images
from tools.distill.views import DEVICE, resize

FALSE_ALARM_RATE = 0.05  # of the clean video frames
VIDEO_DATASET = "polypgen"
MISSED_DICE = 0.1  # a frame that scores less counts as missed
_BATCH_SIZE, _SCORED_SIZE = 32, 256


@torch.no_grad()
def score_examples(network: nn.Module, input_size: int, split: Split) -> np.ndarray:
    """Return one row for each validation example: has_lesion, peak logit, Dice."""
    rows = []
    for start in range(0, len(split.validation), _BATCH_SIZE):
        examples = split.validation[start : start + _BATCH_SIZE]
        images = torch.from_numpy(np.stack([each.rgb for each in examples])).to(DEVICE).permute(0, 3, 1, 2)
        masks = torch.from_numpy(np.stack([each.mask for each in examples])).to(DEVICE)[:, None]
        logits = resize(network(prepare_images(images, input_size)), _SCORED_SIZE).flatten(1)
        target, predicted = resize(masks, _SCORED_SIZE).flatten(1) > 127, logits > 0
        dice = 2 * (target & predicted).sum(1) / (target.sum(1) + predicted.sum(1)).clamp(min=1)
        rows.append(torch.stack([target.any(1).float(), logits.amax(1), dice], 1).cpu().numpy())
    return np.concatenate(rows)


def validate_network(network: nn.Module, input_size: int, splits: Sequence[Split]) -> dict[str, float]:
    """Videos count equally within their data set. `score` is the mean of the data sets' Dice."""
    was_training = network.training
    rows = {
        split.name: score_examples(network.eval(), input_size, split) for split in splits if split.validation
    }
    network.train(was_training)
    videos = rows[VIDEO_DATASET]
    gate = max(float(np.quantile(videos[videos[:, 0] == 0, 1], 1 - FALSE_ALARM_RATE)), 0.0)
    metrics = {"gate_logit": gate}
    for split in (split for split in splits if split.validation):
        has_lesion, peaks, dice = rows[split.name].T
        dice, has_lesion = dice * (peaks > gate), has_lesion > 0
        by_group = defaultdict(list)
        for index in np.flatnonzero(has_lesion):
            by_group[split.validation[index].group].append(dice[index])
        if by_group:
            is_found = dice >= MISSED_DICE
            metrics[f"{split.name} dice"] = fmean(map(fmean, by_group.values()))
            metrics[f"{split.name} missed"] = float(np.mean(~is_found[has_lesion]))
            metrics[f"{split.name} outline"] = float(dice[is_found].sum() / max(is_found.sum(), 1))
        if (~has_lesion).any():
            metrics[f"{split.name} false alarms"] = float(np.mean(peaks[~has_lesion] > gate))
    metrics["score"] = fmean(value for name, value in metrics.items() if name.endswith(" dice"))
    return {name: round(value, 4) for name, value in metrics.items()}
