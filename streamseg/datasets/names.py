"""File name parsing that ignores letter case, separators and zero padding."""

import re
from pathlib import Path
from typing import Literal

from streamseg.errors import StreamsegError
from streamseg.video.images import is_image

Key = tuple[int | str, ...]

_MASK_ENDINGS = {"mask", "polyp", "gt", "segmentation", "pred", "prediction"}
_MASK_DIRECTORY = re.compile(r"(masks?|gts?|ground ?truths?)( (seq|c) \d+)?|isic .* ground ?truth")
_FRAME_DIRECTORY = re.compile(r"(images?|frames?|originals?)( (seq|c) \d+)?|etis.*|isic .* (input|data)")
_SPLIT = r"train(ing)?|test(ing)?|val(id(ation)?)?"
_HELD_OUT = re.compile(
    r"(test(ing)?|val(id(ation)?)?) ?(easy|hard)? ?(data ?)?(set)?|isic .* (test|validation) .*"
)
_STILLS = re.compile(
    rf"(?!.*video)(.*\b(kvasir|clinic ?db|colon ?db|etis|isic|cvc 300|originals?)\b.*"
    rf"|data c \d+|({_SPLIT}) ?(data ?)?(set)?)"
)
_VIDEO_FRAME_NAME = re.compile(
    r"(?i)(?:(.*[^\W_])[-_ .]*frame[-_ ]*"
    r"|((?:.*[-_ ])?(?:seq(?:uence)?|clip|case|vid(?:eo)?)[-_ ]*\d+)[-_ .]+)"
    rf"\d+(?:[-_ ](?:{'|'.join(sorted(_MASK_ENDINGS))}))*"
)


def split_words(name: str) -> Key:
    return tuple(
        int(word) if word.isdecimal() else word for word in re.findall(r"\d+|[^\W\d_]+", name.lower())
    )


def get_stem(file_name: str) -> str:
    return file_name.rpartition(".")[0]


def get_frame_key(file_name: str) -> Key:
    """Return a key that is equal for a frame, its mask and its prediction."""
    key = split_words(get_stem(file_name))
    while len(key) > 1 and key[-1] in _MASK_ENDINGS:
        key = key[:-1]
    return key[1:] if len(key) == 2 and key[0] == "p" else key  # ETIS-Larib's masks are p1, p2, …


def is_mask_name(file_name: str) -> bool:
    return not _MASK_ENDINGS.isdisjoint(split_words(get_stem(file_name))[-1:])


def parse_frame_number(file_name: str) -> int | None:
    """Return the number after "frame", or else the last number in the name."""
    match = re.findall(r"frame[-_ ]*(\d+)", file_name.lower()) or re.findall(r"\d+", get_stem(file_name))
    return int(match[-1]) if match else None


def get_clip_name(file_name: str) -> int | None:
    """Return the clip number of a file named <clip>-<frame>, or None."""
    match get_frame_key(file_name):
        case (int(clip), int()):
            return clip
    return None


def get_directory_role(name: str) -> Literal["frames", "masks"] | None:
    text = _normalize_name(name)
    return (
        "masks" if _MASK_DIRECTORY.fullmatch(text) else "frames" if _FRAME_DIRECTORY.fullmatch(text) else None
    )


def get_directory_qualifier(name: str) -> str:
    """Return the part of `name` that identifies a frames/masks pair, such as ISIC's "training"."""
    match = re.search(rf"\b({_SPLIT}|(seq|c) \d+)\b", _normalize_name(name))
    return match[0] if match else ""


def is_stills_name(name: str) -> bool:
    return bool(_STILLS.fullmatch(_normalize_name(name)))


def is_held_out_name(name: str) -> bool:
    """Whether a directory is named as a published test or validation part."""
    return bool(_HELD_OUT.fullmatch(_normalize_name(name)))


def remove_year(name: str) -> str:
    """Return the split of a COCO directory such as val2017, and any other name as it is."""
    match = re.fullmatch(rf"({_SPLIT})\d{{4}}", name)
    return match[1] if match else name


def get_source_name(name: str) -> str:
    """Return the video part of a name like case3_frame120, or else `name`."""
    match = re.fullmatch(r"(?i)(.*[^\W_])[-_ .]*frame[-_ ]*\d+", name)
    return match[1] if match else name


def get_video_name(file_name: str) -> str | None:
    """Return the video in a file name such as exam_frame12.jpg or seq16_0012_mask.png, or None."""
    match = _VIDEO_FRAME_NAME.fullmatch(get_stem(file_name))
    return (match[1] or match[2]) if match else None


def is_video_name(name: str) -> bool:
    return bool(re.search(r"video|\b(seq|sequence|clip|case) \d", _normalize_name(name)))


def is_negative_name(name: str) -> bool:
    return not {"np", "neg", "negative", "negativeonly"}.isdisjoint(split_words(name))


def read_name_list(path: Path) -> set[Key]:
    """Return `split_words` of each line of a text file: a name or path, with an optional suffix."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise StreamsegError(f"{path} is not UTF-8 text ({error}); save it as UTF-8") from error
    if "\0" in text:
        raise StreamsegError(f"{path} is not UTF-8 text (it contains NUL bytes); save it as UTF-8")
    paths = (Path(line.strip().strip("\"',;").replace("\\", "/")) for line in text.splitlines())
    return {split_words(entry.stem if is_image(entry) else entry.name) for entry in paths} - {()}


def _normalize_name(name: str) -> str:
    return " ".join(map(str, split_words(name)))
