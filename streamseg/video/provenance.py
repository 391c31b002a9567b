"""A PNG text chunk that marks an output image as streamseg's, and identifies its source.

It tells an earlier run's files from ground truth without an extra file in the output directory.
"""

import hashlib
import os
import zlib
from pathlib import Path, PurePath

from streamseg.types import Frame
from streamseg.video.source import Source

_CHUNK_OFFSET = 33  # after the PNG signature and the IHDR chunk
_CHUNK_PREFIX = b"tEXtstreamseg source\0"
_ID_LENGTH = 16


def compute_source_id(source: Source, first_frame: Frame) -> bytes:
    """Hash the source's file name and first frame, so that moving it does not change the outputs.

    A camera or a stream never repeats a frame, and is identified by its whole name.
    """
    if source.live and not source.is_recording:
        digest = hashlib.sha256(os.fsencode(source.name))
    else:
        thumbnail = first_frame.picture.crop_and_resize(first_frame.picture.bounds, 32, 32)
        digest = hashlib.sha256(os.fsencode(PurePath(source.name).name) + thumbnail.tobytes())
    return digest.hexdigest()[:_ID_LENGTH].encode()


def insert_source_id(png: bytes, source_id: bytes) -> bytes:
    body = _CHUNK_PREFIX + source_id
    chunk = (len(body) - len(b"tEXt")).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
    return png[:_CHUNK_OFFSET] + chunk + png[_CHUNK_OFFSET:]


def read_source_id(path: Path) -> bytes | None:
    """Return None for a file that streamseg did not write, or that cannot be read."""
    try:
        with path.open("rb") as file:
            file.seek(_CHUNK_OFFSET + 4)
            return file.read(_ID_LENGTH) if file.read(len(_CHUNK_PREFIX)) == _CHUNK_PREFIX else None
    except OSError:
        return None
