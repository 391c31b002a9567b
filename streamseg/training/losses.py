"""The training loss."""

import torch
from torch import Tensor
from torch.nn import functional


def compute_segmentation_loss(
    logits: Tensor,
    target: Tensor,
    *,
    ignored: Tensor | None = None,
    bce_weight: float = 1.0,
    dice_weight: float = 1.0,
    boundary_weight: float = 0.0,
    presence_weight: float = 0.0,
) -> Tensor:
    """Return BCE plus the Dice loss of images with a lesion. Both tensors are N×1×H×W.

    `boundary_weight` upweights pixels near the mask boundary. `presence_weight` trains the highest logit
    to classify the image, because that logit is a detection's confidence.
    Pixels that are True in `ignored` get no gradient.
    """
    weight = 1 + boundary_weight * (_compute_local_mean(target) - target).abs()
    if ignored is not None:
        weight = weight * ~ignored
    pixel_losses = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    cross_entropy = (weight * pixel_losses).sum() / weight.sum().clamp(min=1)

    present = (target.amax((1, 2, 3)) > 0.5).float()
    probability = logits.sigmoid()
    overlap = (weight * probability * target).sum((1, 2, 3))
    dice = (2 * overlap + 1) / ((weight * (probability + target)).sum((1, 2, 3)) + 1)
    dice_loss = (present * (1 - dice)).sum() / present.sum().clamp(min=1)

    # Where there is a lesion, only a peak on it counts.
    eligible = (target > 0.5) | (present.view(-1, 1, 1, 1) == 0)
    if ignored is not None:
        eligible &= ~ignored
        present = present * eligible.flatten(1).any(1)
    peak = torch.where(eligible, logits, -1e4).amax((1, 2, 3))
    presence = functional.binary_cross_entropy_with_logits(peak / 2, present)
    return bce_weight * cross_entropy + dice_weight * dice_loss + presence_weight * presence


def _compute_local_mean(target: Tensor) -> Tensor:
    """Return the mean over a 28-pixel window, computed at quarter resolution."""
    coarse = functional.avg_pool2d(functional.avg_pool2d(target, 4), 7, 1, 3, count_include_pad=False)
    return functional.interpolate(coarse, target.shape[2:], mode="bilinear")
