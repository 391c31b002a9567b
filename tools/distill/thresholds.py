"""Sweeps `threshold` and `min_confidence` on validation data, with the product's post-processing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np

from streamseg import Box, Detection, Segmenter
from streamseg.postprocess.confidence import shift_confidence
from streamseg.postprocess.regions import find_detections
from streamseg.postprocess.scene_change import create_thumbnail
from streamseg.postprocess.tracking import Tracker
from streamseg.training.examples import Split
from streamseg.types import FloatMap, Mask, Pixels
from tools.distill.validation import VIDEO_DATASET

THRESHOLDS = (0.3, 0.4, 0.5)
CONFIDENCE_LOGITS = (0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5)
FRAME_RATE = 25


@dataclass(frozen=True)
class _Sample:
    probability_map: FloatMap
    target_mask: Mask
    thumbnail: Pixels


def sweep_thresholds(model: str, splits: Sequence[Split]) -> Iterator[dict[str, float]]:
    segmenter, sequences = Segmenter(model, crop="none", body_filter=False), defaultdict(list)
    for split in splits:
        for example in split.validation:
            sample = _Sample(
                segmenter(example.rgb).probability_map, example.mask > 127, create_thumbnail(example.rgb)
            )
            sequences[split.name, example.group if split.name == VIDEO_DATASET else ""].append(sample)
    for threshold in THRESHOLDS:
        detections = {
            key: [_detect(sample, threshold) for sample in samples] for key, samples in sequences.items()
        }
        for logit in CONFIDENCE_LOGITS:
            min_confidence = shift_confidence(0.5, logit)
            metrics = _score_sequences(sequences, detections, min_confidence)
            yield {"threshold": threshold, "min_confidence": round(min_confidence, 4)} | metrics


def _detect(sample: _Sample, threshold: float) -> list[Detection]:
    region = Box(0, 0, *sample.target_mask.shape[::-1])
    return find_detections(sample.probability_map, threshold, sample.probability_map, region, 0.0)


def _score_sequences(sequences: dict, detections: dict, min_confidence: float) -> dict[str, float]:
    dice_scores, false_alarms, event_count = defaultdict(list), defaultdict(list), 0
    for (dataset, video), samples in sequences.items():
        tracker, scores, alarms = Tracker(min_confidence), [], []
        for index, (sample, candidates) in enumerate(zip(samples, detections[dataset, video], strict=True)):
            target = sample.target_mask
            displayed = [each for each in candidates if each.confidence >= min_confidence]
            if video:
                displayed = tracker(displayed, index / FRAME_RATE, Box(0, 0, *target.shape), sample.thumbnail)
            if target_area := np.count_nonzero(target):
                overlap = sum(np.count_nonzero(target[each.box.slices] & each.patch) for each in displayed)
                scores.append(2 * overlap / (target_area + sum(each.area_pixels for each in displayed)))
            else:
                alarms.append(bool(displayed))
        dice_scores[dataset] += [fmean(scores)] if scores else []
        false_alarms[dataset] += alarms
        event_count += (
            sum(current > previous for previous, current in pairwise([False, *alarms])) if video else 0
        )
    metrics = {f"{name} dice": fmean(values) for name, values in dice_scores.items() if values}
    metrics["score"] = fmean(metrics.values())
    metrics |= {f"{name} false alarms": fmean(values) for name, values in false_alarms.items() if values}
    metrics["events a minute"] = event_count * 60 * FRAME_RATE / len(false_alarms[VIDEO_DATASET])
    return {name: round(value, 3) for name, value in metrics.items()}
