"""Detection of truncated video files. MPEG transport and program streams declare no length."""

import struct
import uuid
from pathlib import Path

from av.container import InputContainer

from streamseg.video.decoding import Decoder

_RIFF_HEADER = struct.Struct("<4sL")
_UNKNOWN_LENGTHS = {0, 0xFFFFFFFF}  # written by a muxer whose output is not seekable
_ASF_FILE_PROPERTIES = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_ASF_SIZE_AND_FLAGS = struct.Struct("<40xQ40xL")
_ASF_BROADCAST = 1  # with this flag, the size field is invalid


def is_truncated(path: Path, container: InputContainer, decoder: Decoder) -> bool:
    """Return whether the file is shorter than its header declares. Call it after the last frame."""
    size = container.size or 0
    match container.format.name.split(",")[0]:
        case "mov":
            last_entry = decoder.stream.index_entries[-1]
            return last_entry.pos + last_entry.size > size
        case "avi":
            return _read_declared_avi_size(path) > size
        case "asf":
            return _read_declared_asf_size(path) > size
        case "matroska" | "mxf" | "flv":
            return is_shorter_than_header(container, decoder)
    return False


def is_shorter_than_header(container: InputContainer, decoder: Decoder) -> bool:
    """Compare durations after the last frame. This needs no file size, so it applies to pipes too."""
    match container.format.name.split(",")[0]:
        case "avi":  # only the video's length is exact: a compressed audio track's is an estimate
            declared_seconds = float(decoder.declared_frame_count * decoder.stream.time_base)
        case "mov" | "matroska" | "mxf" | "flv" | "asf":
            declared_seconds = decoder.declared_seconds
        case _:
            return False
    return decoder.end_seconds < declared_seconds - 0.1 - 2 / float(decoder.rate)


def _read_declared_avi_size(path: Path) -> int:
    """Return the end offset of the last RIFF chunk. An AVI over 1 GiB has several."""
    end = 0
    with path.open("rb") as file:
        while len(header := file.read(_RIFF_HEADER.size)) == _RIFF_HEADER.size:
            name, length = _RIFF_HEADER.unpack(header)
            if name != b"RIFF" or length in _UNKNOWN_LENGTHS:
                break
            end = file.tell() + length
            file.seek(end + length % 2)
    return end


def _read_declared_asf_size(path: Path) -> int:
    with path.open("rb") as file:
        header = file.read(1 << 16)
    start = header.find(_ASF_FILE_PROPERTIES)
    if not 0 <= start <= len(header) - _ASF_SIZE_AND_FLAGS.size:
        return 0
    size, flags = _ASF_SIZE_AND_FLAGS.unpack_from(header, start)
    return 0 if flags & _ASF_BROADCAST else int(size)
