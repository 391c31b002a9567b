import numpy as np
import pytest
from PIL import Image

from streamseg.datasets.labels import LabelSelection, MaskReader
from tests.helpers.standins import create_disc_mask


def create_palette_image(mask, colours):
    image = Image.fromarray(mask.astype(np.uint8)).convert("P")
    image.putpalette(colours)
    return image


def create_rgba_image(colour, alpha):
    return Image.fromarray(np.dstack(np.broadcast_arrays(colour, colour, colour, alpha)).astype(np.uint8))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mask", [create_disc_mask(1), create_disc_mask(1) & False], ids=["polyp", "empty"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda mask: Image.fromarray(mask),
        lambda mask: Image.fromarray(mask.astype(np.uint8)),
        lambda mask: Image.fromarray(mask.astype(np.uint16)),
        lambda mask: Image.fromarray(mask * np.uint16(65535)),
        lambda mask: Image.fromarray(np.where(mask, 235, 16).astype(np.uint8)),
        lambda mask: create_palette_image(mask, [0, 0, 0, 128, 0, 0]),
        lambda mask: create_palette_image(~mask, [255, 255, 255, 0, 0, 0]),
        lambda mask: create_palette_image(mask, [68, 1, 84, 253, 231, 36]),
        lambda mask: create_rgba_image(mask * 255, 255),
        lambda mask: create_rgba_image(255, mask * 255),
        lambda mask: create_rgba_image(0, mask * 255),
        lambda mask: create_rgba_image(mask * 255, 0),
    ],
)
def test_mask_reader_decodes_every_format(tmp_path, encode, mask, suffix):
    encode(mask).save(path := tmp_path / f"mask{suffix}")
    assert (MaskReader([[path]], LabelSelection(), tmp_path).read_annotation(path).foreground == mask).all()
