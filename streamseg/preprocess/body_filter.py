"""Recognises frames from outside the body, with a cascade of two small networks on the CPU."""

from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from streamseg.inference.openvino_runtime import CpuEngine, import_openvino
from streamseg.models.catalog import SHIPPED_DIRECTORY
from streamseg.types import FloatMap, Pixels
from streamseg.video.scaling import resize_image

WEIGHTS_PATH = SHIPPED_DIRECTORY / "body-filter" / "classifier.safetensors"
GATE_SIZE, INPUT_SIZE = 64, 128  # the input sides of the first and the second network
GATE_THRESHOLD = -2.0  # a frame with a lower logit is inside, and the second network is skipped


class OnnxNetwork:
    """Runs an ONNX graph, whose input is uint8 NHWC, on one core. Thread-safe."""

    def __init__(self, graph: Pixels, input_size: int) -> None:
        core, self._input_size = import_openvino().Core(), input_size
        model = core.read_model(graph.tobytes())
        config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
        compiled_model = core.compile_model(model, "CPU", config)  # shared, so no later call has to compile
        self._engine = CpuEngine(lambda: compiled_model)

    def __call__(self, rgb: Pixels) -> FloatMap:
        return self._engine(resize_image(rgb, self._input_size, self._input_size)[np.newaxis]).ravel()


class BodyClassifier:
    """Classifies one image at a time. Stateless and thread-safe."""

    def __init__(self, path: Path) -> None:
        tensors = load_file(path)
        self._gate = OnnxNetwork(tensors["gate"], GATE_SIZE)
        self._classifier = OnnxNetwork(tensors["classifier"], INPUT_SIZE)
        self.reentry_threshold, self.threshold = map(float, tensors["thresholds"])

    def compute_logit(self, rgb: Pixels) -> float:
        """Return the log-odds that an RGB image of any size is outside the body."""
        logit: float = self._gate(rgb).item()
        return logit if logit < GATE_THRESHOLD else self._classifier(rgb).item()


class BodyFilter:
    """Decides whether the frames of one source are inside the body.

    Leaving the body takes a logit above the classifier's threshold. Video then stays outside until the first
    frame at or below the lower `reentry_threshold`, so that an ambiguous view of the room is not let through.
    """

    def __init__(self, *, stills: bool) -> None:
        self.classifier = load_body_classifier()
        self._stills, self._threshold = stills, self.classifier.threshold

    def is_in_body(self, logit: float) -> bool:
        """Classify a frame that follows the last one passed to `update`, without changing the state."""
        return logit <= self._threshold

    def update(self, logit: float) -> bool:
        """Return whether the next frame is inside the body. Frames must arrive in order."""
        in_body = self.is_in_body(logit)
        classifier = self.classifier
        self._threshold = classifier.threshold if in_body or self._stills else classifier.reentry_threshold
        return in_body


@cache
def load_body_classifier() -> BodyClassifier:
    return BodyClassifier(WEIGHTS_PATH)
