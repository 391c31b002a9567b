"""The input and output transforms that every engine compiles around a network."""

import torch
from torch import Tensor, nn

from streamseg.models.spec import Preprocessing, Tta

View = tuple[tuple[int, ...], bool]  # the NCHW axes to flip, and whether to swap rows and columns after

# Identity, horizontal flip, vertical flip; then rotations by 180° and ±90°, and the transpose.
_VIEWS = (((), False), ((3,), False), ((2,), False), ((2, 3), False), ((3,), True), ((2,), True), ((), True))


def get_tta_views(tta: Tta) -> tuple[View, ...]:
    return _VIEWS if tta == len(_VIEWS) else _VIEWS[: 3 if tta else 1]


class InputTransform(nn.Module):
    """Converts N×H×W×3 uint8 RGB to the network's normalised input, with all views in one batch."""

    gain: Tensor
    offset: Tensor

    def __init__(self, preprocessing: Preprocessing, *, tta: Tta = False) -> None:
        super().__init__()
        mean = torch.tensor(preprocessing.mean).view(1, 3, 1, 1)
        std = torch.tensor(preprocessing.std).view(1, 3, 1, 1)
        self.register_buffer("gain", 1 / (255 * std))
        self.register_buffer("offset", -mean / std)
        self.bgr = preprocessing.channel_order == "bgr"
        self.centre_median = preprocessing.centre_median
        self.tta = tta

    def forward(self, images: Tensor) -> Tensor:
        # TensorRT allows uint8 only next to a cast, so the cast comes first.
        batch = images.to(self.gain.dtype).permute(0, 3, 1, 2)
        if self.centre_median:
            batch = (batch - _compute_median(batch) + 127).clamp(0, 255)
        batch = (batch.flip(1) if self.bgr else batch) * self.gain + self.offset
        return (
            torch.cat([_apply_view(batch, view) for view in get_tta_views(self.tta)]) if self.tta else batch
        )


class OutputTransform(nn.Module):
    """Converts the views' logits to N×H×W float32 probability maps."""

    def __init__(self, *, tta: Tta = False) -> None:
        super().__init__()
        self.tta = tta

    def forward(self, logits: Tensor) -> Tensor:
        # Confidence depends on probabilities near 1, which FP16 rounds to 1.
        probability = logits.float().sigmoid()
        if self.tta:
            views = get_tta_views(self.tta)
            maps = probability.unflatten(0, (len(views), -1))
            first, *others = (_invert_view(maps[index], view) for index, view in enumerate(views))
            probability = sum(others, first) / len(views)
        return probability[:, 0]


def wrap_network(network: nn.Module, preprocessing: Preprocessing, *, tta: Tta = False) -> nn.Sequential:
    return nn.Sequential(InputTransform(preprocessing, tta=tta), network, OutputTransform(tta=tta)).eval()


def _apply_view(batch: Tensor, view: View) -> Tensor:
    axes, swap = view
    flipped = batch.flip(axes) if axes else batch
    return flipped.transpose(2, 3) if swap else flipped


def _invert_view(batch: Tensor, view: View) -> Tensor:
    axes, swap = view
    return _apply_view(batch.transpose(2, 3) if swap else batch, (axes, False))


def _compute_median(batch: Tensor) -> Tensor:
    """Return each image's median level by bisection: TensorRT cannot sort so many values."""
    median = torch.zeros_like(batch[:, :1, :1, :1])
    for bit in (128, 64, 32, 16, 8, 4, 2, 1):
        fraction_below = (batch < median + bit).float().mean((1, 2, 3), keepdim=True)
        median = torch.where(fraction_below < 0.5, median + bit, median)
    return median
