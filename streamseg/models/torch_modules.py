"""A user's torch module as a model: selection of its output, and adaptation of its size and classes."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from streamseg.errors import UsageError, describe_failure
from streamseg.models.adapters import (
    InputAdapter,
    OutputAdapter,
    Signature,
    format_shape,
    infer_output_signature,
    is_map_shape,
)
from streamseg.models.catalog import TorchModel
from streamseg.models.networks import count_parameters
from streamseg.models.spec import MAX_INPUT_SIZE, ModelSpec, Preprocessing

TORCHVISION_OUTPUT_NAME = "out"  # its other map, "aux", is only for training
# Inputs far outside the normalised range drive logits out of 0..1, but not a sigmoid's outputs.
_PROBE_GAINS = (0, 1, 30, -30)


class OutputSelector(nn.Module):
    """Selects one tensor of a module's output, by the name that `_flatten_outputs` gives it."""

    def __init__(self, output_name: str) -> None:
        super().__init__()
        self.output_name = output_name

    def forward(self, output: Any) -> Tensor:
        return dict(_flatten_outputs(output))[self.output_name]


def wrap_module(
    module: nn.Module,
    input_size: int | tuple[int, int] | None = None,
    preprocessing: Preprocessing | None = None,
    output_name: str | int | None = None,
    class_index: int | None = None,
) -> TorchModel:
    """Return a model that maps a square batch to N×1×H×W logits through `module`."""
    if not isinstance(module, nn.Module):
        raise UsageError(f"model must be a name, a path or a torch module, not {type(module).__name__}")
    height, width = _parse_input_size(input_size)
    spec = ModelSpec(
        name=type(module).__name__,
        architecture="module",
        input_size=max(height, width),
        preprocessing=preprocessing or Preprocessing(),
        parameters=count_parameters(module),
    )
    probe_outputs = _run_probe_inputs(TorchModel(spec, module).build_network(), height, width)
    selector = OutputSelector(_resolve_output_name(dict(_flatten_outputs(probe_outputs[0])), output_name))
    signature = infer_output_signature(
        Signature(height=height, width=width, layout="nchw", precision="fp32", batched=True),
        np.stack([selector(output).nan_to_num().numpy() for output in probe_outputs]),
        None,
        class_index,
        class_option="class_index",
    )
    adapted = nn.Sequential(
        InputAdapter(signature), module, selector, OutputAdapter(signature, spec.input_size)
    )
    return TorchModel(spec, adapted)


def _parse_input_size(input_size: Any) -> tuple[int, int]:
    sides = input_size if isinstance(input_size, tuple | list) else (input_size, input_size)
    if len(sides) != 2 or not all(
        isinstance(side, Integral) and 0 < int(side) <= MAX_INPUT_SIZE for side in sides
    ):
        raise UsageError(
            f"a torch module needs input_size: one side or (height, width), from 1 to the limit of "
            f"{MAX_INPUT_SIZE}, not {input_size!r}"
        )
    return int(sides[0]), int(sides[1])


@torch.no_grad()
def _run_probe_inputs(network: nn.Module, height: int, width: int) -> list[Any]:
    noise = torch.randn(1, 3, height, width, generator=torch.Generator().manual_seed(0))
    try:
        return [network(gain * noise) for gain in _PROBE_GAINS]
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(
            f"the module fails on an input of {format_shape(noise.shape)}; check input_size "
            f"({describe_failure(error)})"
        ) from error


def _flatten_outputs(output: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    """Yield every tensor in `output` with its keys and indices, joined by dots."""
    if isinstance(output, Tensor):
        yield ".".join(path), output
        return
    children: Mapping[Any, Any] = {}
    if isinstance(output, Mapping):
        children = output
    elif isinstance(output, tuple | list):
        children = dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    elif is_dataclass(output):
        children = {field.name: getattr(output, field.name) for field in fields(output)}
    for key, child in children.items():
        yield from _flatten_outputs(child, (*path, str(key)))


def _resolve_output_name(outputs: Mapping[str, Tensor], output_name: str | int | None) -> str:
    """Return the name of the final map. It is never chosen by position: networks order maps differently."""
    map_names = [name for name, tensor in outputs.items() if is_map_shape(tensor.shape)]
    if output_name is None and len(map_names) == 1:
        return map_names[0]
    if (name := TORCHVISION_OUTPUT_NAME if output_name is None else str(output_name)) in map_names:
        return name
    choices = ", ".join(
        f"{name} ({format_shape(outputs[name].shape)})".strip() for name in map_names or outputs
    )
    if not map_names:
        raise UsageError(f"the module must return an N×C×H×W map, but returns {choices or 'no tensor'}")
    if map_names == [""]:
        raise UsageError(f"the module returns one tensor, so output_name must be None, not {output_name!r}")
    raise UsageError(f"output_name must name the module's final map, one of: {choices}; not {output_name!r}")
