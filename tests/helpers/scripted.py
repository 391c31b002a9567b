"""Results that are scripted rather than inferred, so that a test knows what the findings must be."""

from fractions import Fraction

import numpy as np

from streamseg.types import Box, Detection, Frame, Result
from streamseg.video.images import RgbImage
from streamseg.video.source import Source

BLANK = RgbImage(np.zeros((100, 100, 3), np.uint8))
ANALYSED = np.zeros((1, 1), np.float32)
DESCRIPTION = {
    "model": "scripted",
    "model_sha256": "ab" * 32,
    "parameters": 1234,
    "engine": "cpu",
    "precision": "fp32",
    "settings": {"tta": False, "threshold": 0.5, "crop": "auto", "track": True},
    "source": "exam.mp4",
    "frames_analysed": 0,
    "damage": {"frames": 0, "at_seconds": []},
}


class Script(Source):
    name = "exam.mp4"

    def _read(self):
        yield from ()


def create_detection(track_id, confidence=0.9, box=(40, 40, 20, 10)):
    return Detection(Box(*box), confidence, np.ones((box[3], box[2]), bool), track_id)


def create_result(index, *detections, image=BLANK, view=None, analysed=True, seconds=None):
    frame = Frame(index, Fraction(index, 25) if seconds is None else seconds, image, f"{index:06}", 0.0)
    return Result(frame, image.bounds, view or image.bounds, detections, ANALYSED if analysed else None)


def collect_findings(findings, results, **ending):
    for result in results:
        findings(result, result.frame.picture)
    return findings.finish(**ending)
