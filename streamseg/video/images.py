"""Listing, sorting and decoding of image files."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from streamseg.errors import StreamsegError
from streamseg.types import Box, Colour, Layer, Pixels
from streamseg.video.scaling import resize_image

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 8192 * 8192


@dataclass(frozen=True)
class RgbImage:
    """An `ImageBuffer` backed by an H×W×3 uint8 array."""

    pixels: Pixels

    @property
    def bounds(self) -> Box:
        return Box(0, 0, self.pixels.shape[1], self.pixels.shape[0])

    def crop_and_resize(self, region: Box, width: int, height: int, *, smooth: bool = True) -> Pixels:
        return resize_image(self.pixels[region.slices], width, height, smooth=smooth)

    def to_rgb(self) -> Pixels:
        return self.pixels

    def copy(self) -> "RgbImage":
        return RgbImage(self.pixels.copy())

    def get_layers(self, colour: Colour) -> list[Layer]:
        return [Layer(self.pixels, 1, colour)]


def is_image(path: Path) -> bool:
    # macOS creates a hidden "._name.jpg" metadata file for each image that it copies.
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def get_numeric_sort_key(name: str) -> str:
    """Return a key that orders file names by every number in them. A string takes little memory."""

    def encode_number(match: re.Match[str]) -> str:
        digits = str(int(match[0]))
        return f"\1{chr(len(digits))}{digits}"

    stem = os.path.splitext(name)[0].lower()  # noqa: PTH122 - a Path is several times slower
    return re.sub(r"\d+", encode_number, stem) + "\0" + name


def sort_numerically(paths: Iterable[Path]) -> list[Path]:
    """Sort by every number in the name, so that frame 2 precedes frame 10."""
    return sorted(paths, key=lambda path: get_numeric_sort_key(path.name))


def list_images(directory: Path) -> list[Path]:
    return sort_numerically(filter(is_image, directory.iterdir()))


def check_size(width: int, height: int, name: object) -> None:
    if width * height > MAX_PIXELS:
        raise StreamsegError(f"{name} is {width}×{height}, over the limit of {MAX_PIXELS:,} pixels per frame")


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the width and height that `read_rgb` gives, from the file's header if that suffices."""
    with suppress(OSError, SyntaxError, Image.DecompressionBombError), Image.open(path) as image:
        if image.format in ("JPEG", "PNG") and "exif" not in image.info:
            return image.size
    height, width = read_rgb(path).shape[:2]
    return width, height


def read_rgb(path: Path) -> Pixels:
    """Decode an image file to upright 8-bit RGB.

    Raises:
        StreamsegError: If the file is unreadable, too large, floating-point, or contains several images.
    """
    try:
        try:
            return _read_with_pillow(path)
        except UnidentifiedImageError:
            return _read_mistagged_tiff(path)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise StreamsegError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _read_with_pillow(path: Path) -> Pixels:
    with Image.open(path) as image:
        check_size(*image.size, path)
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:  # an MPO's extras are previews
            raise StreamsegError(f"{path} contains several images; save each as a separate file")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "F":
            raise StreamsegError(
                f"{path} contains floating-point values of unknown range; save it as 8 or 16 bits"
            )
        if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
            grey = np.asarray(image)
            # Cameras store 10, 12 or 14 bits in 16, and the file does not record the depth.
            bit_depth = max(int(grey.max()).bit_length(), 8)
            return np.repeat((grey >> (bit_depth + bit_depth % 2 - 8)).astype(np.uint8)[..., None], 3, axis=2)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _read_mistagged_tiff(path: Path) -> Pixels:
    """Decode with FFmpeg. CVC-ClinicDB's colour TIFFs are tagged as greyscale, which Pillow rejects."""
    decoder = av.CodecContext.create("tiff", "r")
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    with suppress(av.FFmpegError):
        for frame in decoder.decode(av.Packet(path.read_bytes())):
            return np.ascontiguousarray(frame.to_ndarray(format="rgb24"))
    raise StreamsegError(f"cannot read {path}: it is not an image")
