"""The engine interface, and engine selection."""

import importlib
from dataclasses import dataclass
from typing import Protocol

from streamseg.errors import StreamsegError, create_choice_error, describe_failure
from streamseg.inference.availability import get_unavailable_reason, has_gpu_driver
from streamseg.models.catalog import Model
from streamseg.models.spec import Tta
from streamseg.system.logging import logger
from streamseg.types import FloatMap, Pixels

GPU_ENGINES = ("tensorrt", "cuda")
ENGINES = ("auto", *GPU_ENGINES, "cpu", "reference")


class Engine(Protocol):
    name: str
    precision: str
    stream_count: int  # the largest useful number of concurrent calls

    def __call__(self, images: Pixels) -> FloatMap:
        """Map N×H×W×3 uint8 RGB at the model's input size to N×H×W probabilities."""


@dataclass(frozen=True)
class EngineRequest:
    model: Model
    tta: Tta = False
    low_latency: bool = False  # minimise latency rather than maximise throughput
    builder: str | None = None  # tensorrt only: rebuild the plan with this builder, ignoring the cache


def choose_engine(name: str) -> str:
    """Validate an engine name. `auto` becomes `cpu` without a GPU driver, else `load_engine` resolves it."""
    if name not in ENGINES:
        raise create_choice_error("engine", name, ENGINES)
    if name == "auto":
        return "auto" if has_gpu_driver() else "cpu"
    if reason := get_unavailable_reason(name):
        raise StreamsegError(f"the {name} engine cannot run here: {reason}")
    return name


def load_engine(name: str, request: EngineRequest) -> Engine:
    if name == "auto":
        return _load_first_available(request)
    # Imported by name, so that each engine's runtime is loaded only when it is used.
    engine: Engine = importlib.import_module(f"streamseg.inference.{name}").create_engine(request)
    return engine


def _load_first_available(request: EngineRequest) -> Engine:
    for name in GPU_ENGINES:
        try:
            engine = load_engine(choose_engine(name), request)
            break
        except Exception as error:  # a GPU library may fail in any way, and the CPU remains as a fallback
            logger.warning(f"Skipping the {name} engine: {describe_failure(error)}")
    else:
        engine = load_engine("cpu", request)
    logger.info(f"Using the {engine.name} engine; --engine {engine.name} selects it directly")
    return engine
