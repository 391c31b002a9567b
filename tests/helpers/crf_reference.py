"""The paper's CRF as its authors ran it, in pydensecrf, and real masks to run it on."""

import numpy as np
import pytest

from streamseg.video.images import list_images, read_rgb
from streamseg.video.scaling import resize_image


def run_pydensecrf(mask):
    densecrf = pytest.importorskip("pydensecrf.densecrf")
    from pydensecrf.utils import unary_from_labels

    crf = densecrf.DenseCRF2D(mask.shape[1], mask.shape[0], 2)
    crf.setUnaryEnergy(unary_from_labels(mask.astype(np.int32), 2, gt_prob=0.7, zero_unsure=False))
    crf.addPairwiseGaussian(sxy=3, compat=3)
    return np.argmax(crf.inference(10), axis=0).reshape(mask.shape) == 1


def load_real_masks(data, count):
    """Kvasir-SEG's first training masks, at 256×256, as 0 and 1."""
    paths = list_images(data / "kvasir-seg" / "train" / "masks")[:count]
    return [(resize_image(read_rgb(path), 256, 256)[..., 0] > 127).astype(np.uint8) for path in paths]
