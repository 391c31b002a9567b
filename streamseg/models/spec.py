"""The metadata that inference needs, as stored in a model file."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from streamseg.errors import UsageError, create_choice_error

MAX_INPUT_SIZE = 4096

Tta = bool | Literal[7]  # True is an image and its two flips; 7 adds rotations and the transpose
InputFormat = Literal["uint8-nhwc", "float-nchw", "float-nhwc"]  # of an exported graph


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The normalisation of a network's input: (pixel / 255 - mean) / std.

    Args:
        mean: The mean of each channel, in `channel_order`.
        std: The standard deviation of each channel, in `channel_order`.
        channel_order: "rgb" or "bgr".
        centre_median: First shift each image's values so that their median is 127.

    Raises:
        UsageError: `mean` or `std` is not three finite numbers, `std` is not positive, or `channel_order`
            is unknown.
    """

    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    channel_order: Literal["rgb", "bgr"] = "rgb"
    centre_median: bool = False

    def __post_init__(self) -> None:
        if len(self.mean) != 3 or len(self.std) != 3 or not all(map(math.isfinite, (*self.mean, *self.std))):
            raise UsageError(f"mean and std must be three numbers each, not {self.mean} and {self.std}")
        if min(self.std) <= 0:
            raise UsageError(f"std must be above 0, not {self.std}")
        if self.channel_order not in ("rgb", "bgr"):
            raise create_choice_error("channel order", self.channel_order, ("rgb", "bgr"))


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    name: str
    architecture: str
    arguments: dict[str, Any] = field(default_factory=dict)
    input_size: int = 256
    preprocessing: Preprocessing = Preprocessing()
    threshold: float = 0.5  # a pixel above this probability belongs to a region
    min_confidence: float = 0.0  # a region whose peak probability is lower is dropped
    endoscopic: bool = True  # whether `--crop auto` and the body filter apply
    # Default inference settings.
    tta: Tta = False
    watershed: bool = False
    one_lesion: bool = False  # each image holds exactly one
    parameters: int = 0
    description: str = ""
    training_data: tuple[str, ...] = ()
    terms: str = ""

    def resolve_tta(self, requested: Tta | None) -> Tta:
        """Return `requested`, or the model's default if it is None."""
        return self.tta if requested is None else requested


ENSEMBLE = "ensemble"
MAX_MEMBERS = 64
IMPORTED = "onnx"  # the architecture of a model file that holds a user's ONNX graph


def is_imported(spec: ModelSpec) -> bool:
    return spec.architecture == IMPORTED
