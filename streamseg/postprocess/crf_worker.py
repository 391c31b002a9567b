"""The dense CRF's worker script: it reads pickled requests from stdin and writes maps to stdout."""

import pickle
import sys
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from pydensecrf.densecrf import DenseCRF2D

ITERATION_COUNT = 5
EPSILON = 1e-4  # a probability of exactly 0 or 1 could not be changed by its neighbours


def run_dense_crf(
    probability: NDArray[np.float32], threshold: float, rgb: NDArray[np.uint8]
) -> NDArray[np.float32]:
    height, width = probability.shape
    foreground = probability.clip(EPSILON, 1 - EPSILON).ravel()
    # The weights give both labels the same energy at the threshold.
    label_probabilities = np.stack(
        [(1 - foreground) * threshold, foreground * (1 - threshold)], dtype=np.float32
    )
    crf = DenseCRF2D(width, height, 2)
    crf.setUnaryEnergy(-np.log(label_probabilities))
    crf.addPairwiseGaussian(sxy=3, compat=3)
    crf.addPairwiseBilateral(sxy=width / 25, srgb=10, rgbim=np.array(rgb, order="C"), compat=4)
    return np.array(crf.inference(ITERATION_COUNT), np.float32)[1:].reshape(height, width)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(run_dense_crf(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
