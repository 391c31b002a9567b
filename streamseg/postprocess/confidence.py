"""Confidence thresholds, shifted on the logit scale, where a network's outputs are evenly spread."""

import math

SENSITIVITY_SPAN = 8.0  # logits between sensitivity 0 and 1


def shift_confidence(confidence: float, logits: float) -> float:
    """Add `logits` to the log-odds of `confidence`."""
    scaled = confidence * math.exp(logits)
    return scaled / (scaled + 1 - confidence)


def apply_sensitivity(confidence: float, sensitivity: float) -> float:
    """Adjust the threshold `confidence`. A `sensitivity` of 0.5 keeps it, and a higher one lowers it."""
    return shift_confidence(confidence, (0.5 - sensitivity) * SENSITIVITY_SPAN)
