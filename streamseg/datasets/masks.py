"""Decoding mask files to their stored values. `labels.py` decides what the values mean."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from streamseg.errors import StreamsegError
from streamseg.types import Pixels
from streamseg.video.images import check_size, read_rgb


@dataclass(frozen=True)
class MaskImage:
    pixels: Pixels  # H×W uint8 or uint16, or H×W×3 uint8 if any pixel is not grey
    is_jpeg: bool = False
    is_float: bool = False
    palette: tuple[int, ...] = ()  # R, G and B of each palette index


def read_mask_image(path: Path) -> MaskImage:
    """Decode a mask. Transparent pixels are dimmed, and palette indices are replaced by their colours."""
    try:
        with Image.open(path) as image:
            check_size(*image.size, path)
            is_jpeg = image.format in ("JPEG", "MPO")
            if image.format != "PNG":  # looking for a PNG's orientation costs a second pass
                ImageOps.exif_transpose(image, in_place=True)
            palette = tuple(image.getpalette() or ()) if image.mode == "P" else ()
            return MaskImage(_decode_pixels(image, path), is_jpeg, image.mode == "F", palette)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        # This reads the TIFFs that Pillow cannot, and otherwise raises a descriptive error.
        return MaskImage(_collapse_grey_channels(read_rgb(path)))


def check_shape(plane: Pixels, path: Path, shape: tuple[int, ...], other: object) -> None:
    if plane.shape != shape:
        sizes = (f"{width}×{height}" for height, width in (plane.shape, shape))
        raise StreamsegError(f"{path} is {next(sizes)}, but {other} is {next(sizes)}")


def _decode_pixels(image: Image.Image, path: Path) -> Pixels:
    # The indices are the only content of a palette image whose palette is all black.
    if image.mode == "L" or (image.mode == "P" and not any(image.getpalette() or ())):
        return np.asarray(image)
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    if image.mode == "F" or image.mode.startswith("I"):
        return _convert_to_unsigned(np.asarray(image), path)
    if not image.has_transparency_data:
        return _collapse_grey_channels(np.asarray(image.convert("RGB")))
    rgba = np.asarray(image.convert("RGBA"))
    rgb, alpha = rgba[..., :3], rgba[..., 3]
    if not rgb.any() and not alpha.all():  # drawn in the alpha channel alone
        return np.ascontiguousarray(alpha)
    if not alpha.any() and not rgb.any(axis=2).all():  # an alpha channel that was never filled in
        return _collapse_grey_channels(np.ascontiguousarray(rgb))
    return _collapse_grey_channels(np.minimum(rgb, alpha[..., None]))


def _convert_to_unsigned(values: Pixels, path: Path) -> Pixels:
    """Keep integer values as they are, and scale fractions from 0..1 to 0..255."""
    if not (values.min() >= 0 and values.max() <= 65535):
        raise StreamsegError(
            f"{path} holds values from {values.min()} to {values.max()}, so it is not a mask"
        )
    if values.dtype.kind == "f":
        values = np.rint(values * (255 if values.max() <= 1 and (values % 1).any() else 1))
        return np.asarray(values, np.uint8 if values.max() <= 255 else np.uint16)
    return np.asarray(values, np.uint16)


def _collapse_grey_channels(rgb: Pixels) -> Pixels:
    red, green, blue = cv2.split(rgb)
    return red if np.array_equal(red, green) and np.array_equal(red, blue) else rgb
