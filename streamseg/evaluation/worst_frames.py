"""The lowest-scoring frames, as thumbnails with the target and the prediction outlined."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from streamseg.evaluation.samples import Sample
from streamseg.evaluation.scoring import Row
from streamseg.overlay.drawing import GREEN, Style, draw_detections
from streamseg.preprocess.view_mask import redact_frame
from streamseg.types import Colour, Detection, ImageBuffer, Pixels
from streamseg.video.images import RgbImage

TARGET_COLOUR: Colour = (64, 160, 255)
MAX_CASES = {"missed": 12, "false_alarm": 4}
MAX_CASES_PER_VIDEO = 2  # prevents consecutive frames of one failure from filling the report
LONGEST_SIDE = 480
REFERENCE_DISTANCE = 5  # offset in frames of the reference used to detect static text


@dataclass(frozen=True)
class FailureCase:
    video: str
    name: str
    row: Row
    severity: tuple[float, ...]
    rgb: Pixels


class WorstFrames:
    def __init__(self, *, stills: bool) -> None:
        self._stills = stills
        self._cases: dict[str, list[FailureCase]] = {kind: [] for kind in MAX_CASES}
        self._video: str | None = None
        self._recent_loaders: deque[Callable[[], ImageBuffer]] = deque(maxlen=REFERENCE_DISTANCE + 1)

    def add_frame(self, video: str, sample: Sample, row: Row) -> None:
        if video != self._video:
            self._video = video
            self._recent_loaders.clear()
        if not self._stills:
            self._recent_loaders.append(sample.image)
        if row["true_pixels"]:
            score = row["dice"] if "dice" in row else row["polyps_found"] / row["polyps"]
            kind, severity = "missed", (1 - score, row["true_pixels"] / row["pixels"])
        else:
            kind, severity = "false_alarm", (row["drawn_pixels"] / row["pixels"], 0.0)
        cases = self._cases[kind]
        candidates = [] if self._stills else [frame for frame in cases if frame.video == video]
        if len(candidates) < MAX_CASES_PER_VIDEO:
            candidates = cases if len(cases) == MAX_CASES[kind] else []
        least_severe = min(candidates, key=lambda frame: frame.severity, default=None)
        if severity[0] > 0 and (least_severe is None or severity > least_severe.severity):
            reference = None if self._stills else self._recent_loaders[0]()
            failure = FailureCase(video, sample.name, row, severity, _render_sample(sample, reference))
            self._cases[kind] = [*(frame for frame in cases if frame is not least_severe), failure]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for kind, cases in self._cases.items():
            for frame in sorted(cases, key=lambda frame: frame.severity, reverse=True):
                yield {"kind": kind, "video": frame.video, "name": frame.name, "rgb": frame.rgb, **frame.row}


def _render_sample(sample: Sample, reference: ImageBuffer | None) -> Pixels:
    image = sample.image()
    image, _ = redact_frame(image, image.bounds, reference)
    scale = LONGEST_SIDE / max(image.bounds)
    size = max(round(image.bounds.width * scale), 1), max(round(image.bounds.height * scale), 1)
    canvas = RgbImage(image.crop_and_resize(image.bounds, *size))
    for mask, colour in ((sample.target_mask, TARGET_COLOUR), (sample.predicted_mask, GREEN)):
        patch = cv2.resize(mask.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_AREA) > 0
        if patch.any():
            draw_detections(canvas, [Detection(canvas.bounds, 1.0, patch)], canvas.bounds, Style(), colour)
    return canvas.pixels
