"""Decoding of image files, and the frame size limit."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from streamseg import StreamsegError
from streamseg.video.images import read_rgb
from tests.helpers.media import (
    get_synthetic_colon,
    run_capped,
)


def test_read_rgb_supports_image_format(tmp_path):
    rgb = get_synthetic_colon(320, 256).render(2)[0]
    image, grey = Image.fromarray(rgb), np.repeat(rgb[..., :1], 3, axis=2)
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif, quality=98)
    image.rotate(90, expand=True).save(tmp_path / "turned.tif", exif=exif)
    image.convert("RGBA").save(tmp_path / "alpha.png")
    image.convert("CMYK").save(tmp_path / "print.jpg", quality=98)
    image.save(tmp_path / "plain.TIF", compression="tiff_lzw")
    image.save(tmp_path / "jpeg.tif", compression="jpeg", quality=98)
    image.save(tmp_path / "misnamed.jpg", "PNG")
    cv2.imwrite(str(tmp_path / "deep.png"), rgb[..., ::-1].astype(np.uint16) * 257)
    cv2.imwrite(str(tmp_path / "deep.tif"), rgb[..., ::-1].astype(np.uint16) * 257)
    cv2.imwrite(str(tmp_path / "grey.png"), rgb[..., 0])
    cv2.imwrite(str(tmp_path / "grey-deep.png"), rgb[..., 0].astype(np.uint16) * 257)
    cv2.imwrite(str(tmp_path / "grey-ten-bit.png"), rgb[..., 0].astype(np.uint16) * 4)
    for path in tmp_path.iterdir():
        assert cv2.absdiff(read_rgb(path), grey if "grey" in path.name else rgb).mean() < 2, path.name
    (paletted := image.quantize(256)).save(tmp_path / "palette.png")
    assert np.array_equal(read_rgb(tmp_path / "palette.png"), paletted.convert("RGB"))
    image.save(tmp_path / "pages.tif", save_all=True, append_images=[image])
    with pytest.raises(StreamsegError, match="several images"):
        read_rgb(tmp_path / "pages.tif")


def create_png_header(width, height):
    def create_chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + create_chunk(b"IHDR", header)
        + create_chunk(b"IDAT", zlib.compress(b""))
        + create_chunk(b"IEND", b"")
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("large.png", create_png_header(10_000, 10_000)),
        ("huge.png", create_png_header(60_000, 60_000)),
        ("huge.y4m", b"YUV4MPEG2 W16000 H16000 F25:1 C420\nFRAME\n" + bytes(1000)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_run_rejects_oversized_frame_under_memory_limit(name, content, segmenter, tmp_path):
    segmenter.engine()
    (tmp_path / name).write_bytes(content)
    completed = run_capped("run", tmp_path / name, "--engine", "cpu")
    assert completed.returncode == 1 and "limit" in completed.stderr and completed.stderr.count("\n") == 1
