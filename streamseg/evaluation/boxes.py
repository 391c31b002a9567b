"""Per-frame matching of detected boxes to target boxes, and COCO's average precision."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamseg.datasets.annotations.shapes import FloatBox
from streamseg.datasets.annotations.targets import TargetBox
from streamseg.evaluation.metrics import STRAY_FRACTION, iterate_regions
from streamseg.types import Mask, Pixels

# COCO's parameters. They are computed as pycocotools does, so that the rounding is the same.
IOU_THRESHOLDS: list[float] = np.linspace(0.5, 0.95, 10).tolist()
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
MAX_DETECTIONS = 100
HIT_IOU = 0.2  # a detection above this IoU hits a lesion, as in REAL-Colon's protocol

# Bit n of `matched` and `ignored` refers to IOU_THRESHOLDS[n].
DETECTION_ROW = np.dtype(
    [("frame", "i4"), ("confidence", "f8"), ("matched", "u2"), ("ignored", "u2"), ("is_false", "?")]
)
TARGET_ROW = np.dtype([("frame", "i4"), ("lesion", "i4"), ("confidence", "f8")])  # of the best hit, or -1


class ScoredBox(NamedTuple):
    box: FloatBox
    confidence: float


class FrameMatches(NamedTuple):
    detections: list[tuple[float, int, int, bool]]  # DETECTION_ROW without the frame
    targets: list[tuple[str | None, float]]  # the track id, and the confidence of the best hit


class BoxTables:
    """The matches of one sequence, packed into a few bytes per box."""

    def __init__(self, *, stills: bool) -> None:
        self._stills = stills
        self._detections, self._targets = bytearray(), bytearray()
        self._lesion_ids: dict[str | None, int] = {}

    def add_frame(self, index: int, matches: FrameMatches) -> None:
        self._detections += np.array([(index, *row) for row in matches.detections], DETECTION_ROW).tobytes()
        for track_id, confidence in matches.targets:
            # Each box of a still is a lesion. All of a video's boxes without a track id are one lesion.
            if self._stills:
                lesion_id = len(self._targets) // TARGET_ROW.itemsize
            else:
                lesion_id = self._lesion_ids.setdefault(track_id, len(self._lesion_ids))
            self._targets += np.array((index, lesion_id, confidence), TARGET_ROW).tobytes()

    def select_detections(self, selected_frames: Mask) -> NDArray[Any]:
        detections = np.frombuffer(self._detections, DETECTION_ROW)
        return np.compress(selected_frames[detections["frame"]], detections)

    def select_targets(self, selected_frames: Mask) -> NDArray[Any]:
        targets = np.frombuffer(self._targets, TARGET_ROW)
        return np.compress(selected_frames[targets["frame"]], targets)


def find_target_boxes(mask: Mask) -> list[TargetBox]:
    """Return the boxes of a mask's 8-connected regions, without stray pixels beside a larger region."""
    regions = [(box, np.count_nonzero(patch)) for box, patch in iterate_regions(mask)]
    min_area = min(STRAY_FRACTION * mask.size, max((int(area) for _, area in regions), default=0))
    return [TargetBox(box) for box, area in regions if area >= min_area]


def find_scored_boxes(mask: Mask, levels: Pixels) -> list[ScoredBox]:
    """Return the boxes of a saved mask's regions, with the peak of `levels` in each as its confidence."""
    return [
        ScoredBox(box, int((levels[box.slices] * patch).max()) / 255) for box, patch in iterate_regions(mask)
    ]


def compute_iou(box: FloatBox, target: TargetBox) -> float:
    """Return the IoU or, for an ignored target, the fraction of `box` inside it, as for COCO's crowds."""
    x, y, width, height = target.box
    overlap_width = min(box[0] + box[2], x + width) - max(box[0], x)
    overlap_height = min(box[1] + box[3], y + height) - max(box[1], y)
    if overlap_width <= 0 or overlap_height <= 0:
        return 0.0
    intersection, area = overlap_width * overlap_height, box[2] * box[3]
    return intersection / (area if target.is_ignored else area + width * height - intersection)


def match_boxes(detections: Sequence[ScoredBox], targets: Sequence[TargetBox]) -> FrameMatches:
    """Match greedily by descending confidence at each IoU threshold, as COCO does."""
    lesions = [target for target in targets if not target.is_ignored]
    hit_confidences = [-1.0] * len(lesions)
    matched_lesions: set[tuple[int, int]] = set()  # the threshold's index and the lesion's
    rows = []
    for box, confidence in sorted(detections, key=lambda detection: -detection.confidence)[:MAX_DETECTIONS]:
        ious = [(compute_iou(box, lesion), index) for index, lesion in enumerate(lesions)]
        hits = sorted((pair for pair in ious if pair[0] > HIT_IOU), reverse=True)
        ignored_overlap = max(
            (compute_iou(box, target) for target in targets if target.is_ignored), default=0
        )
        matched = ignored = 0
        for bit, threshold in enumerate(IOU_THRESHOLDS):
            for iou, index in hits:
                if iou >= threshold and (bit, index) not in matched_lesions:
                    matched_lesions.add((bit, index))
                    matched |= 1 << bit
                    break
            else:
                ignored |= (ignored_overlap >= threshold) << bit
        for _, index in hits:
            hit_confidences[index] = max(hit_confidences[index], confidence)
        rows.append((confidence, matched, ignored, not hits and not ignored))
    return FrameMatches(
        rows, list(zip((lesion.track_id for lesion in lesions), hit_confidences, strict=True))
    )


def compute_average_precision(detections: NDArray[Any], target_count: int) -> dict[str, float | None]:
    """Return COCO's AP over IoU 0.5 to 0.95, at 0.5 and at 0.75. Ties keep the order of `detections`."""
    if not target_count:
        return dict.fromkeys(("box_ap", "box_ap50", "box_ap75"))
    ranked, averages = detections[np.argsort(-detections["confidence"], kind="stable")], []
    for bit in range(len(IOU_THRESHOLDS)):
        true_counts = np.cumsum(ranked["matched"][ranked["ignored"] >> bit & 1 == 0] >> bit & 1)
        precisions = np.append(true_counts / np.arange(1, len(true_counts) + 1), 0)
        envelope = np.maximum.accumulate(precisions[::-1])[::-1]
        averages.append(
            float(envelope[np.searchsorted(true_counts / target_count, RECALL_THRESHOLDS)].mean())
        )
    return {"box_ap": float(np.mean(averages)), "box_ap50": averages[0], "box_ap75": averages[5]}
