"""Adapters between the square single-class format of every engine and a user's own network."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from streamseg.errors import StreamsegError, UsageError
from streamseg.models.probabilities import ProbabilityToLogits, is_probability_range

Layout = Literal["nchw", "nhwc"]


@dataclass(frozen=True, kw_only=True)
class Signature:
    """A network's input and output formats. An imported network stores them as its spec's `arguments`."""

    height: int
    width: int
    layout: Layout
    precision: Literal["fp32", "fp16"]
    batched: bool  # whether it takes any number of images, or only one
    output_shape: tuple[int, ...] = ()  # for one image
    output_layout: Layout = "nchw"
    output_kind: Literal["logits", "probability"] = "logits"
    class_index: int = 0


class InputAdapter(nn.Module):
    """Converts a normalised square NCHW batch to the network's size, layout and precision."""

    def __init__(self, signature: Signature) -> None:
        super().__init__()
        self.signature = signature

    def forward(self, batch: Tensor) -> Tensor:
        signature = self.signature
        batch = _resize(batch, signature.height, signature.width)
        batch = batch.permute(0, 2, 3, 1) if signature.layout == "nhwc" else batch
        return batch.half() if signature.precision == "fp16" else batch


class OutputAdapter(nn.Module):
    """Converts the network's float32 output to N×1×size×size logits."""

    def __init__(self, signature: Signature, size: int) -> None:
        super().__init__()
        self.signature, self.size = signature, size
        self.to_logits = ProbabilityToLogits()

    def forward(self, output: Tensor) -> Tensor:
        signature = self.signature
        if output.ndim == 3:
            output = output[:, None]
        elif signature.output_layout == "nhwc":
            output = output.permute(0, 3, 1, 2)
        output = _resize(output, self.size, self.size)
        if signature.output_kind == "logits":
            if output.shape[1] == 1:
                return output
            output = output.softmax(1)
        return self.to_logits.forward(output[:, signature.class_index, None])


def infer_output_signature(
    signature: Signature,
    outputs: NDArray[Any],
    kind: Literal["logits", "probability"] | None,
    class_index: int | None,
    *,
    class_option: str = "--class-index",
) -> Signature:
    """Complete `signature` from the stacked `outputs` of probe inputs. Errors name `class_option`."""
    shape = outputs.shape[1:]
    if not is_map_shape(shape):
        raise StreamsegError(f"the network gives {format_shape(shape)}, which is no map; see --output-name")
    layout: Layout = "nhwc" if len(shape) == 4 and shape[3] < shape[1] else "nchw"
    class_count = 1 if len(shape) == 3 else shape[3 if layout == "nhwc" else 1]
    if class_index is None and class_count > 2:
        raise UsageError(f"the network has {class_count} classes; give {class_option}, the one to outline")
    if class_index is not None and class_index not in range(class_count):
        raise UsageError(f"{class_option} must be from 0 to {class_count - 1}, not {class_index!r}")
    is_probability = is_probability_range(outputs)
    if kind == "probability" and not is_probability:
        raise UsageError(
            f"the network gives {outputs.min():.3g} to {outputs.max():.3g}, which are not probabilities"
        )
    if outputs.dtype.kind != "f" and not is_probability:
        raise StreamsegError("the network gives class numbers; remove its final argmax")
    return replace(
        signature,
        output_shape=shape[1:],
        output_layout=layout,
        output_kind=kind or ("probability" if is_probability else "logits"),
        class_index=class_count - 1 if class_index is None else class_index,
    )


def is_map_shape(shape: tuple[int, ...]) -> bool:
    """Return whether an output of `shape` can be the segmentation map of one image."""
    return len(shape) in (3, 4) and shape[0] == 1 and sorted(shape)[-2] > 1


def format_shape(shape: list[int] | tuple[int, ...]) -> str:
    return "×".join(str(side or "any") for side in shape)


def _resize(batch: Tensor, height: int, width: int) -> Tensor:
    if batch.shape[2:] == (height, width):
        return batch
    resized: Tensor = functional.interpolate(batch, (height, width), mode="bilinear")
    return resized
