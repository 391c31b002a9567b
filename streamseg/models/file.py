"""The model file: one safetensors file with a ModelSpec as its metadata. Reading it needs no torch."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from streamseg.errors import StreamsegError
from streamseg.models.spec import MAX_INPUT_SIZE, ModelSpec, Preprocessing, is_imported
from streamseg.system.files import write_atomically

if TYPE_CHECKING:
    from torch import nn

FORMAT_VERSION = 1
MAX_FILE_BYTES = 4 << 30

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class ModelFile:
    path: Path
    spec: ModelSpec

    @classmethod
    def open(cls, path: Path) -> "ModelFile":
        if path.stat().st_size > MAX_FILE_BYTES:
            raise StreamsegError(f"{path} exceeds the limit of {MAX_FILE_BYTES >> 30} GiB for a model file")
        if path.suffix.lower() == ".onnx":
            raise StreamsegError(f"{path} is an ONNX file; `streamseg import` turns it into a model file")
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
        except SafetensorError as error:
            reject_torch_checkpoint(path)
            raise StreamsegError(
                f"{path} is not a streamseg model file, or is truncated ({error})"
            ) from error
        if "streamseg" not in metadata:
            raise StreamsegError(f"{path} is a safetensors file, but not a streamseg model")
        try:
            return cls(path, _parse_spec(json.loads(metadata["streamseg"])))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise StreamsegError(f"cannot read the model description in {path}: {error}") from error

    @cached_property
    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def read_arrays(self, group: str) -> dict[str, NDArray[Any]]:
        """Return the tensors named `group/…`, keyed without that prefix."""
        with safe_open(self.path, "numpy") as file:
            names = [name for name in file.offset_keys() if name.startswith(f"{group}/")]
            return {name.partition("/")[2]: file.get_tensor(name) for name in names}

    def build_network(self) -> "nn.Module":
        if is_imported(self.spec):
            raise StreamsegError(f"{self.spec.name} is an ONNX network, which runs on cpu and tensorrt only")
        import torch

        from streamseg.models.networks import build_network

        network = build_network(self.spec.architecture, self.spec.arguments)
        weights = self.read_arrays("weights")
        try:
            for name, step in self.read_arrays("steps").items():
                weights[name] = weights[name] * step
            network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        except (KeyError, RuntimeError, ValueError) as error:
            raise StreamsegError(f"the weights in {self.path} do not fit its architecture") from error
        return network.eval()


def reject_torch_checkpoint(path: Path) -> None:
    """Raise an error with instructions if the unreadable file `path` is named like a PyTorch checkpoint."""
    if path.suffix.lower() in (".ckpt", ".pt", ".pth"):
        raise StreamsegError(
            f"{path} is a PyTorch checkpoint, which streamseg does not load because it can run code. "
            "In Python, load it into your network; then pass the network to "
            "`streamseg.Segmenter(network, input_size=...)`, or write it with `torch.onnx.export` and run "
            "`streamseg import` on the ONNX file"
        )


def export_weights(network: "nn.Module", *, int8: bool = False) -> dict[str, Arrays]:
    """Return a network's state as groups for `save_model`. INT8 has one step size per output channel."""
    weights = {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}
    steps = {}
    for name, array in weights.items():
        if int8 and array.ndim > 1 and array.size > 4096:
            max_magnitude = np.abs(array).max(axis=tuple(range(1, array.ndim)), keepdims=True)
            steps[name] = np.maximum(max_magnitude, np.float32(1e-12)) / 127
            weights[name] = np.round(array / steps[name]).astype(np.int8)
    return {"weights": weights, "steps": steps}


def save_model(path: Path, spec: ModelSpec, groups: Mapping[str, Arrays]) -> ModelFile:
    tensors = {
        f"{group}/{name}": np.asarray(array, order="C")
        for group, arrays in groups.items()
        for name, array in arrays.items()
    }
    description = json.dumps({"format_version": FORMAT_VERSION} | asdict(spec))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(tensors, {"streamseg": description}))
    return ModelFile.open(path)


def _parse_spec(fields: dict[str, Any]) -> ModelSpec:
    if (version := fields.pop("format_version")) != FORMAT_VERSION:
        raise ValueError(f"it has format version {version}; this streamseg reads {FORMAT_VERSION}")
    fields["preprocessing"] = Preprocessing(**_convert_lists_to_tuples(fields["preprocessing"]))
    spec = ModelSpec(**_convert_lists_to_tuples(fields))
    if not (0 < spec.input_size <= MAX_INPUT_SIZE and isinstance(spec.input_size, int)):
        raise ValueError(f"input_size is {spec.input_size}; the limit is {MAX_INPUT_SIZE}")
    if not (0 < spec.threshold < 1 and 0 <= spec.min_confidence <= 1):
        raise ValueError(
            f"threshold ({spec.threshold}) and min_confidence ({spec.min_confidence}) must be probabilities"
        )
    if spec.tta not in (False, True, 7):
        raise ValueError(f"tta is {spec.tta}; valid values are true, false and 7")
    # Opening a model must never download anything.
    if "pretrained" in spec.arguments:
        raise ValueError("arguments must not contain 'pretrained'")
    return spec


def _convert_lists_to_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
