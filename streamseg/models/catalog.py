"""Model lookup: a shipped model by name, a model file, or a torch module."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from streamseg.errors import StreamsegError, UsageError
from streamseg.models.file import ModelFile
from streamseg.models.spec import ModelSpec, is_imported

if TYPE_CHECKING:
    from torch import nn

DEFAULT_MODEL = "polyp-fast"

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside it in a checkout.
SHIPPED_DIRECTORY = _PACKAGE / "engines" if (_PACKAGE / "engines").is_dir() else _PACKAGE.parent / "engines"


class Model(Protocol):
    @property
    def spec(self) -> ModelSpec: ...

    @property
    def digest(self) -> str | None:
        """Identifies the weights. A model without a digest is never cached."""

    def build_network(self) -> "nn.Module":
        """Return a new FP32 copy on the CPU, in eval mode."""


@dataclass(frozen=True)
class TorchModel:
    spec: ModelSpec
    module: "nn.Module"
    digest: None = None

    def build_network(self) -> "nn.Module":
        return copy.deepcopy(self.module).float().cpu().eval()


def list_shipped_models() -> dict[str, Path]:
    return {path.parent.name: path for path in sorted(SHIPPED_DIRECTORY.glob("*/model.safetensors"))}


def open_model(name: str | os.PathLike[str]) -> ModelFile:
    shipped = list_shipped_models()
    path = shipped.get(name, Path(name)) if isinstance(name, str) else Path(name)
    if path.is_file():
        return ModelFile.open(path)
    if path.suffix or len(path.parts) > 1:
        raise StreamsegError(f"there is no model file {path}")
    raise UsageError(f"unknown model {str(name)!r}; give a model file, or one of: {', '.join(shipped)}")


def open_model_for_training(name: str | os.PathLike[str]) -> ModelFile:
    """Open the model that a recipe names as `start_from` or `teacher`, which needs a torch network."""
    model = open_model(name)
    if is_imported(model.spec):
        raise StreamsegError(
            f"{name} was imported from ONNX, so it cannot be trained or be a teacher. Train it in its own "
            f"framework and import it again, or use a shipped model: {', '.join(list_shipped_models())}"
        )
    return model
