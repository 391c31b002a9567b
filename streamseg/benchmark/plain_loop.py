"""The baseline: OpenCV decoding, eager PyTorch inference, blending and OpenCV encoding."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from streamseg.errors import StreamsegError
from streamseg.models.wrapper import wrap_network
from streamseg.pipeline.timing import Latencies
from streamseg.segmenter import Segmenter
from streamseg.types import FloatMap, Pixels

Predict = Callable[[Pixels], FloatMap]  # a BGR frame to a probability map of the same size


def create_eager_predictor(segmenter: Segmenter, device: str = "cpu") -> Predict:
    """Build a predictor with the same network and TTA, but no crop, CRF or tracking."""
    model, size = segmenter.model, segmenter.settings.input_size
    network = wrap_network(model.build_network(), model.spec.preprocessing, tta=segmenter.settings.tta).to(
        device
    )

    @torch.inference_mode()
    def predict(bgr: Pixels) -> FloatMap:
        rgb = cv2.cvtColor(cv2.resize(bgr, (size, size)), cv2.COLOR_BGR2RGB)
        probability: FloatMap = network(torch.from_numpy(rgb)[None].to(device))[0].cpu().numpy()
        return cv2.resize(probability, (bgr.shape[1], bgr.shape[0]))

    predict(np.zeros((size, size, 3), np.uint8))  # warm-up, excluded from the timing
    return predict


def blend_mask(bgr: Pixels, probability: FloatMap, tint: Pixels) -> Pixels:
    """Return `bgr` blended with the full-size `tint` where `probability` exceeds 0.5."""
    mask = (probability > 0.5).view(np.uint8)
    return cv2.addWeighted(bgr, 0.7, cv2.copyTo(tint, mask, bgr.copy()), 0.3, 0)


def run_plain_loop(source: Path, output: Path, predict: Predict, frames: int) -> dict[str, Any]:
    """Time the baseline. Latency is from decoding to overlay; with no queue, it needs no pacing."""
    capture = cv2.VideoCapture(str(source.absolute()))
    if not capture.isOpened():
        raise StreamsegError(f"the plain loop needs a video that OpenCV can open, which {source} is not")
    width, height = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    rate = capture.get(cv2.CAP_PROP_FPS)
    writer = cv2.VideoWriter(str(output), cv2.VideoWriter.fourcc(*"mp4v"), rate, (width, height))
    green = np.full((height, width, 3), (0, 255, 0), np.uint8)
    latencies, count, started = Latencies(), 0, time.perf_counter()
    while count < frames and (frame := capture.read()[1]) is not None:
        decoded = time.perf_counter()
        overlay = blend_mask(frame, predict(frame), green)
        latencies.add(time.perf_counter() - decoded)
        writer.write(overlay)
        count += 1
    writer.release()
    fps = count / (time.perf_counter() - started)
    capture.release()
    return {"frames": count, "fps": round(fps, 2), "latency_ms": latencies.to_json()}
