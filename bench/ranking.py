"""How well a finding's score ranks true findings above false ones: python bench/ranking.py DATA [--fit]

Prints the ROC AUC on PolypGen's test videos. With --fit, prints the exponents of `compute_score` instead,
from a logistic regression on the training videos. The model has seen those and rarely errs on them, so two
degraded copies are added.
"""

import sys
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from streamseg import Segmenter
from streamseg.datasets.layouts import open_dataset
from streamseg.reports.findings import MIN_CONFIDENCE_COMPLEMENT, Findings
from streamseg.video.images import RgbImage
from streamseg.video.source import Source

MIN_OVERLAP = 0.3  # a finding is true if this much of it lies on a polyp, in at least half of its frames


def recolour_and_compress(rgb, mask):
    rgb = (255 * (rgb / 255) ** np.array([1.1, 1.6, 1.3])).astype(np.uint8)
    rgb = cv2.addWeighted(rgb, 2.2, cv2.GaussianBlur(rgb, (0, 0), 5), -1.2, 0)
    return cv2.imdecode(cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, 15])[1], cv2.IMREAD_COLOR), mask


def zoom_and_blur(rgb, mask):
    height, width = mask.shape
    region = slice(height // 5, -height // 8), slice(width // 3, -width // 10)
    rgb, mask = (
        cv2.GaussianBlur(cv2.resize(pixels[region], (width, height))[::-1], (0, 0), 1.5)
        for pixels in (rgb, mask * np.uint8(255))
    )
    return rgb, mask > 127


def keep_unchanged(rgb, mask):
    return rgb, mask


class TransformedSequence(Source):
    def __init__(self, sequence, transform):
        super().__init__()
        self.name, self._sequence, self._transform, self.masks = sequence.name, sequence, transform, {}

    def _read(self):
        with closing(self._sequence.open()) as source:
            for frame in source.frames():
                mask = self._sequence.read_frame_annotation(frame).foreground
                rgb, self.masks[frame.index] = self._transform(frame.picture.to_rgb(), mask)
                yield replace(frame, picture=RgbImage(rgb))


def iterate_labelled_findings(root, transforms):
    segmenter = Segmenter(engine="cpu")
    for sequence in open_dataset(root).sequences:
        for transform in transforms:
            source = TransformedSequence(sequence, transform)
            findings, hits = Findings(source), defaultdict(list)
            for result in segmenter.stream(source):
                findings(result, result.frame.picture)
                mask = source.masks.pop(result.frame.index)
                for detection in result.detections:
                    overlap = mask[detection.box.slices][detection.patch].mean()
                    hits[detection.track_id].append(overlap > MIN_OVERLAP)
            for finding in findings.finish()["findings"]:
                yield finding, np.mean(hits[finding["id"]]) >= 0.5


def main(data_directory, *, fit):
    root = data_directory / "polypgen" / ("train" if fit else "test")
    transforms = [keep_unchanged, *[recolour_and_compress, zoom_and_blur] * fit]
    findings, labels = zip(*iterate_labelled_findings(root, transforms), strict=True)
    print(f"{len(labels)} findings, {sum(labels)} true")
    columns = {name: np.array([finding[name] for finding in findings]) for name in findings[0]}
    for name in ("score", "confidence", "frames"):
        print(f"ROC AUC of {name}: {roc_auc_score(labels, columns[name]):.3f}")
    if fit:
        complement = np.maximum(1 - columns["confidence"], MIN_CONFIDENCE_COMPLEMENT)
        features = np.log10([columns["frames"], columns["share_of_picture"], complement]).T
        coefficients = LogisticRegression(alpha=0.1).fit(features, labels).coef_[0]
        print("Exponents of duration, area and 1 - confidence:", 0.5 * coefficients / coefficients[0])


if __name__ == "__main__":
    main(Path(sys.argv[1]), fit="--fit" in sys.argv[2:])
