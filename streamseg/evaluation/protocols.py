"""Scoring protocols: which maps are compared in a frame, and how frames are averaged."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from streamseg.errors import UsageError, create_choice_error
from streamseg.evaluation.metrics import (
    Counts,
    Histograms,
    compute_two_class_iou,
    quantise_logits,
    sweep_thresholds,
)
from streamseg.evaluation.samples import Sample
from streamseg.segmenter import Segmenter
from streamseg.types import Mask, Pixels

PAPER_SIZE = 256, 256
RAW_THRESHOLD = 0.5

Maps = tuple[Mask, Mask, Pixels]  # target mask, predicted mask, and probability quantized to 256 levels


@dataclass(frozen=True)
class ScoringProtocol:
    name: str
    summary: str
    prepare_maps: Callable[[Sample], Maps]
    # Scores that the protocol defines for itself, on every frame, with or without a polyp.
    compute_metrics: Callable[[Counts, Histograms], dict[str, float]]
    by_video: bool  # whether each video counts once, or each frame
    raw: bool  # whether it scores the network's output on the whole frame, whatever the user's settings

    def configure_segmenter(self, segmenter: Segmenter) -> Segmenter:
        """Return a segmenter with this protocol's settings that shares the engine of `segmenter`."""
        if not self.raw:
            return segmenter
        if self.name == "pranet" and segmenter.settings.crf != "none":
            raise UsageError("the pranet protocol scores the probability map, which a CRF does not change")
        adapted = copy.copy(segmenter)
        adapted.settings = replace(
            segmenter.settings,
            threshold=RAW_THRESHOLD,
            min_confidence=RAW_THRESHOLD,
            crop="none",
            track=False,
            body_filter=False,
        )
        return adapted


def _prepare_standard_maps(sample: Sample) -> Maps:
    probability_map = sample.probability_map
    return (
        sample.target_mask,
        sample.predicted_mask,
        probability_map if probability_map.dtype == np.uint8 else quantise_logits(probability_map),
    )


def _prepare_paper_maps(sample: Sample) -> Maps:
    target_mask, predicted_mask, levels = _prepare_standard_maps(sample)
    return (
        resize_mask(target_mask, PAPER_SIZE),
        resize_mask(predicted_mask, PAPER_SIZE),
        cv2.resize(levels, PAPER_SIZE),
    )


def resize_mask(mask: Mask, size: tuple[int, int], min_level: int = 128) -> Mask:
    """Resize bilinearly to `size` (width, height), and keep the pixels at `min_level` of 255 or above."""
    return cv2.resize(mask.view(np.uint8) * np.uint8(255), size) >= min_level


def _prepare_pranet_maps(sample: Sample) -> Maps:
    """Apply min-max normalization, as both PraNet's inference code and its scorer do."""
    probability_map = sample.probability_map
    scored = (
        probability_map
        if sample.ignored is None or sample.ignored.all()
        else probability_map[~sample.ignored]
    )
    low, high = float(scored.min()), float(scored.max())
    if probability_map.dtype != np.uint8:
        levels = cv2.convertScaleAbs(
            probability_map if low == high else (probability_map - low) / (high - low), alpha=255
        )
    elif low == high:
        levels = probability_map
    else:
        normalized = (np.arange(256) / 255 - low / 255) / (high / 255 - low / 255)
        levels = cv2.LUT(probability_map, (normalized.clip(0, 1) * 255).astype(np.uint8))
    return sample.target_mask, levels > 127, levels


def _compute_paper_metrics(counts: Counts, histograms: Histograms) -> dict[str, float]:
    dice = (2 * counts.intersection + 1) / (counts.target + counts.predicted + 1)
    return {"dice": dice, "miou": compute_two_class_iou(counts, int(histograms.sum()))}


def _compute_pranet_metrics(_: Counts, histograms: Histograms) -> dict[str, float]:
    return dict(zip(("dice", "iou"), sweep_thresholds(histograms), strict=True))


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        ScoringProtocol(
            "standard",
            "The final mask, at full resolution. Dice is over frames that contain a polyp, averaged within "
            "each video and then over videos. The other frames count only toward false alarms.",
            _prepare_standard_maps,
            lambda counts, histograms: {},
            by_video=True,
            raw=False,
        ),
        ScoringProtocol(
            "paper",
            "As in the ResUNet++ paper: at 256×256, averaged over all frames. Two empty masks score 1, so "
            "frames without a polyp raise Dice.",
            _prepare_paper_maps,
            _compute_paper_metrics,
            by_video=False,
            raw=True,
        ),
        ScoringProtocol(
            "pranet",
            "As in PraNet's tables: each map is stretched to 0..1, and Dice is averaged over 256 "
            "thresholds and all frames. Stretching invents a polyp in every clean frame, which scores 0.",
            _prepare_pranet_maps,
            _compute_pranet_metrics,
            by_video=False,
            raw=True,
        ),
    )
}


def get_protocol(name: str) -> ScoringProtocol:
    if name not in PROTOCOLS:
        raise create_choice_error("protocol", name, PROTOCOLS)
    return PROTOCOLS[name]
