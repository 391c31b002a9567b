"""Checks of a compiled engine against the `reference` engine."""

import time
from collections.abc import Callable
from statistics import median

import numpy as np

from streamseg.errors import StreamsegError
from streamseg.inference.engine import Engine, EngineRequest, load_engine
from streamseg.inference.openvino_runtime import load_fp32
from streamseg.models.spec import is_imported
from streamseg.types import Pixels
from streamseg.video.scaling import resize_image
from streamseg.video.synthetic import SyntheticColon

MAX_DIFFERENCE = 0.1  # in probability
MAX_DIFFERING_FRACTION = 0.005  # of one image's pixels
_WARM_UP_COUNT = 3
_MIN_CALL_COUNT = 5


def create_probe_images(size: int) -> Pixels:
    """Return three views of a synthetic polyp, then black, white and noise, which provoke overflow."""
    colon = SyntheticColon(320, 256)
    views = [resize_image(colon.render(seconds)[0], size, size) for seconds in (2.0, 3.0, 4.0)]
    noise = np.random.default_rng(0).integers(256, size=(size, size, 3), dtype=np.uint8)
    return np.stack([*views, np.zeros_like(noise), np.full_like(noise, 255), noise])


def load_reference(request: EngineRequest) -> Engine:
    """Load `reference`, or OpenVINO in FP32 for an imported network, which has no torch module."""
    return load_fp32(request) if is_imported(request.model.spec) else load_engine("reference", request)


def find_mismatch(engine: Engine, request: EngineRequest) -> str | None:
    """Describe how `engine` differs from the reference on the probe images, or return None if it agrees."""
    reference = load_reference(request)
    for image in create_probe_images(request.model.spec.input_size)[:, None]:
        actual = engine(image)
        if not np.isfinite(actual).all():
            return f"it gives infinite or NaN values in {engine.precision}"
        fraction = 1 - np.mean(np.abs(actual - reference(image)) <= MAX_DIFFERENCE)
        if fraction > MAX_DIFFERING_FRACTION:
            return (
                f"in {engine.precision} it differs from the reference engine on {fraction:.1%} of the "
                f"pixels, and the limit is {MAX_DIFFERING_FRACTION:.1%}"
            )
    return None


def check_against_reference(engine: Engine, request: EngineRequest) -> None:
    """Raise StreamsegError if `engine` differs from the reference."""
    if mismatch := find_mismatch(engine, request):
        raise StreamsegError(f"the {engine.name} engine cannot run {request.model.spec.name}: {mismatch}")


def verify_engine(name: str, request: EngineRequest) -> str:
    """Load, check and time an engine, and return a one-line result. A cached engine is checked again."""
    engine = load_engine(name, request)
    check_against_reference(engine, request)
    image = create_probe_images(request.model.spec.input_size)[:1]
    status = "runs" if name == "reference" else "agrees with reference"
    return f"{status}; {engine.precision}, {measure_median_ms(lambda: engine(image)):.2f} ms a frame"


def measure_median_ms(function: Callable[[], object], seconds: float = 1.0) -> float:
    """Call `function` repeatedly for `seconds`, after a warm-up, and return its median duration."""
    for _ in range(_WARM_UP_COUNT):
        function()
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(durations) < _MIN_CALL_COUNT:
        function()
        durations.append(time.perf_counter() - start)
    return 1000 * median(durations)
