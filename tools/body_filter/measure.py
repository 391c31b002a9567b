"""Measure the shipped body filter on unseen data: python -m tools.body_filter.measure DATA_DIRECTORY"""

import sys
from pathlib import Path
from random import Random

import numpy as np

from streamseg.preprocess.body_filter import load_body_classifier
from streamseg.preprocess.view_finder import ViewFinder
from streamseg.types import Pixels
from streamseg.video.images import RgbImage, read_rgb, sort_numerically
from tools.body_filter.augmentation import DEGRADATIONS

COLONOSCOPY = (
    "kvasir-seg/test/images",
    "bkai-neopolyp/test/images",
    "polypgen/test/*/images",
    "cvc-clinicdb/*/images",
)
OUTSIDE = ("photographs/val", "isic-2017/val/images")


def load_views(root: Path, pattern: str) -> list[Pixels]:
    """Return each image as the default model receives it."""
    images = (RgbImage(read_rgb(path)) for path in sort_numerically(root.glob(f"{pattern}/*")))
    return [image.crop_and_resize(ViewFinder()(image), 256, 256) for image in images]


def print_row(name: str, images: list[Pixels]) -> None:
    classifier = load_body_classifier()
    margins = classifier.threshold - np.array([classifier.compute_logit(image) for image in images])
    print(f"{name}: {np.sum(margins >= 0)} of {len(images)} kept; smallest margin {margins.min():.2f}")


def main(root: Path) -> None:
    rng, frames = Random(0), []
    for pattern in COLONOSCOPY + OUTSIDE:
        images = load_views(root, pattern)
        print_row(pattern, images)
        frames += images[::6] if pattern in COLONOSCOPY else []
    for name, degrade in DEGRADATIONS.items():
        print_row(f"colonoscopy, {name}", [degrade(frame, rng) for frame in frames])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
