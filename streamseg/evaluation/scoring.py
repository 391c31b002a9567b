"""Scoring of a sequence into one table row per frame, without retaining images."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamseg.datasets.fingerprints import Seen
from streamseg.datasets.names import split_words
from streamseg.datasets.sequence import Sequence
from streamseg.evaluation import boxes, metrics
from streamseg.evaluation.protocols import ScoringProtocol, resize_mask
from streamseg.evaluation.samples import PredictionSource, Sample
from streamseg.pipeline.stages import Pipeline
from streamseg.pipeline.timing import StageTimes
from streamseg.system.hardware import get_core_count
from streamseg.types import Box

MIN_MATCHES_PER_SEEN_VIDEO = 3

_FROM_COUNTS = ("dice", "iou", "precision", "recall", "f2", "thresholded_jaccard")
METRIC_COLUMNS = (*_FROM_COUNTS, "roc_auc", "hd95", "assd", "miou")  # NaN where a frame has none
COUNT_COLUMNS = (
    "pixels",
    "true_pixels",
    "drawn_pixels",
    "shared_pixels",
    "polyps",
    "polyps_found",
    "false_points",
    "ignored_pixels",
)
_ROW = np.dtype(
    [
        *((name, np.float64) for name in METRIC_COLUMNS),
        *((name, np.int32) for name in COUNT_COLUMNS),
        ("seen", np.uint8),
    ]
)

Table = NDArray[Any]  # of _ROW
Row = dict[str, float]


@dataclass(frozen=True)
class ScoredVideo:
    """The per-frame metrics of one video or one set of stills."""

    name: str
    rate: Fraction
    frame_names: list[str]
    table: Table
    histograms: NDArray[Any]  # summed over the unseen frames, and over the seen ones
    digest: str  # the same for the same frames and masks
    boxes: boxes.BoxTables


def score_sequence(
    sequence: Sequence,
    prediction_source: PredictionSource,
    protocol: ScoringProtocol,
    rate: Fraction | None,
    on_frame: Callable[[Sample, Row], None],
) -> ScoredVideo:
    """Score every frame. `on_frame` is called in frame order, while the sample is still in memory."""
    names: list[str] = []
    histograms, digest = np.zeros((2, 2, metrics.LEVELS), np.int64), hashlib.sha256()
    box_tables = boxes.BoxTables(stills=bool(sequence.stills))

    def score_sample(
        load: Callable[[], Sample],
    ) -> tuple[Sample, boxes.FrameMatches, Row, metrics.Histograms]:
        sample = load()
        scores = _score_box_frame(sample) if sequence.is_box_only else score_frame(sample, protocol)
        return sample, _match_sample_boxes(sample), *scores

    def iterate_rows(loaders: Iterator[Callable[[], Sample]]) -> Iterator[tuple[float, ...]]:
        with Pipeline(StageTimes(), depth=2) as pipeline:
            scored = pipeline.map("score", score_sample, loaders, min(get_core_count(), 4))
            for sample, matches, row, levels in scored:
                box_tables.add_frame(len(names), matches)
                names.append(sample.name)
                histograms[int(bool(sample.seen))] += levels
                digest.update(repr((split_words(sample.name), row["true_pixels"])).encode())
                if row["ignored_pixels"]:
                    digest.update(repr(row["ignored_pixels"]).encode())
                on_frame(sample, row)
                yield tuple(row.get(name, math.nan) for name in _ROW.names or ())

    with prediction_source.open_samples(sequence, rate) as (loaders, actual_rate):
        table = np.fromiter(iterate_rows(loaders), _ROW)
    # The other frames of a training video show the same patient and the same polyp.
    if not sequence.stills and np.count_nonzero(table["seen"]) >= MIN_MATCHES_PER_SEEN_VIDEO:
        table["seen"][table["seen"] == Seen.NO] = Seen.SAME_VIDEO
        histograms[:] = np.zeros_like(histograms[0]), histograms.sum(axis=0)
    return ScoredVideo(sequence.name, actual_rate, names, table, histograms, digest.hexdigest(), box_tables)


def _match_sample_boxes(sample: Sample) -> boxes.FrameMatches:
    targets, detections = sample.target_boxes, sample.detections
    if targets is None:
        targets = boxes.find_target_boxes(sample.target_mask)
    if detections is None:
        detections = boxes.find_scored_boxes(sample.predicted_mask, sample.probability_map)
    if sample.ignored is not None:
        scored = sample.predicted_mask & ~sample.ignored
        detections = [item for item in detections if scored[Box(*map(int, item.box)).slices].any()]
    return boxes.match_boxes(detections, targets)


def _score_box_frame(sample: Sample) -> tuple[Row, metrics.Histograms]:
    """Score a frame with box-only ground truth. `true_pixels` is the area that its boxes cover."""
    row: Row = dict.fromkeys(COUNT_COLUMNS, 0) | {"pixels": sample.target_mask.size, "seen": sample.seen}
    histograms = np.zeros((2, metrics.LEVELS), np.int64)
    if sample.ignored is not None:  # the frame is not labelled
        return row | {"ignored_pixels": row["pixels"]}, histograms
    targets = sample.target_boxes or []
    hits = [
        {
            index
            for index, ((left, top, width, height), *_) in enumerate(targets)
            if 0 <= x + 0.5 - left <= width and 0 <= y + 0.5 - top <= height
        }
        for y, x in metrics.find_detection_points(sample.predicted_mask, None)
    ]
    polyps = {index for index, target in enumerate(targets) if not target.is_ignored}
    is_only_ignored = all(hit and not hit & polyps for hit in hits)
    return row | {
        "true_pixels": int(np.count_nonzero(sample.target_mask)),
        "drawn_pixels": 0 if is_only_ignored else int(np.count_nonzero(sample.predicted_mask)),
        "polyps": len(polyps),
        "polyps_found": len(polyps & set().union(*hits)),
        "false_points": hits.count(set()),
    }, histograms


def score_frame(sample: Sample, protocol: ScoringProtocol) -> tuple[Row, metrics.Histograms]:
    full_target_mask, full_predicted_mask, levels = protocol.prepare_maps(sample)
    if sample.ignored is None:
        ignored_count, histograms = 0, metrics.compute_level_histograms(full_target_mask, levels)
        target_mask, predicted_mask = metrics.crop_to_union(full_target_mask, full_predicted_mask)
        located = metrics.count_localisations(target_mask, predicted_mask, levels.size)
    else:
        # At another size, a pixel is ignored if any ignored pixel contributes to it.
        scored = ~resize_mask(sample.ignored, (levels.shape[1], levels.shape[0]), min_level=1)
        ignored_count = levels.size - int(np.count_nonzero(scored))
        histograms = metrics.compute_level_histograms(full_target_mask & scored, levels, scored)
        target_mask, predicted_mask = metrics.crop_to_union(
            full_target_mask & scored, full_predicted_mask & scored
        )
        located = metrics.count_localisations(
            full_target_mask & scored, full_predicted_mask, levels.size, scored
        )
    counts = metrics.count_pixels(target_mask, predicted_mask)
    totals = (levels.size, counts.target, counts.predicted, counts.intersection, *located, ignored_count)
    row: Row = dict(zip(COUNT_COLUMNS, totals, strict=True), seen=sample.seen)
    if counts.target:
        row |= {name: getattr(counts, name) for name in _FROM_COUNTS}
        row["hd95"], row["assd"] = metrics.compute_boundary_distances(target_mask, predicted_mask)
        row["roc_auc"] = metrics.compute_roc_auc(histograms)
    if ignored_count < levels.size:
        row |= protocol.compute_metrics(counts, histograms)
    return row, histograms
