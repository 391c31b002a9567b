"""The ResUNet++ paper's CRF, which smooths a mask and never reads the image.

With two labels and a Gaussian kernel, a mean-field step is a blur and a tanh. Each step here is three
array calls that release the GIL, so a thread pool processes frames in parallel.
"""

import math
from typing import Literal

import cv2
import numpy as np

from streamseg.types import Box, FloatMap, Pixels

# The authors' settings.
LABEL_PROBABILITY = 0.7  # the probability that a pixel's thresholded label is correct
SIGMA = 3.0
COMPATIBILITY = 3.0
ITERATION_COUNT = 10

_KERNEL_RADIUS = 8  # pixels; the Gaussian has under 0.5% of its weight beyond
_UNARY = np.float32(math.log(LABEL_PROBABILITY / (1 - LABEL_PROBABILITY)) / 2)
_KERNEL = cv2.getGaussianKernel(2 * _KERNEL_RADIUS + 1, SIGMA, cv2.CV_32F)
_WEIGHTED_KERNEL = _KERNEL * np.float32(COMPATIBILITY / 2)


def refine_mask(
    kind: Literal["paper", "dense"], probability: FloatMap, threshold: float, rgb: Pixels
) -> FloatMap:
    """Refine a probability map with a CRF.

    Args:
        kind: "paper" smooths the mask. "dense" also uses the image.
        probability: The network's output.
        threshold: The probability above which a pixel is foreground.
        rgb: The image, at the size of `probability`.

    Returns:
        The CRF's foreground probability. The refined mask is where it exceeds 0.5.
    """
    if kind == "dense":
        from streamseg.postprocess.crf_dense import apply_dense_crf

        return apply_dense_crf(probability, threshold, rgb)
    return apply_paper_crf((probability > threshold).view(np.uint8))


def apply_paper_crf(mask: Pixels) -> FloatMap:
    """Return the CRF's foreground probability for the 0/1 `mask`."""
    probability_map = np.zeros(mask.shape, np.float32)
    foreground_box = Box(*cv2.boundingRect(mask))
    if not foreground_box.area:
        return probability_map
    # Everything outside this window is background. A reflected border approximates that, and at
    # the image's edge it approximates the kernel's normalisation.
    window = (
        foreground_box.expand(_KERNEL_RADIUS).intersection(Box(0, 0, mask.shape[1], mask.shape[0])).slices
    )
    unary = mask[window] * (2 * _UNARY) - _UNARY
    half_logits, mean_labels = unary.copy(), np.empty_like(unary)  # mean_labels is tanh(half_logits)
    for _ in range(ITERATION_COUNT):
        np.tanh(half_logits, out=mean_labels)
        cv2.sepFilter2D(
            mean_labels, -1, _KERNEL, _WEIGHTED_KERNEL, half_logits, borderType=cv2.BORDER_REFLECT
        )
        half_logits += unary
    np.tanh(half_logits, out=mean_labels)
    probability_map[window] = mean_labels * 0.5 + 0.5
    return probability_map
