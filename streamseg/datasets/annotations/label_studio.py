"""Label Studio's JSON export of image tasks."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from streamseg.datasets.annotations.outlines import (
    Polygons,
    RunLengths,
    Size,
    create_ellipse,
    create_run_lengths,
    parse_polygon,
)
from streamseg.datasets.annotations.parsing import iterate_json_items
from streamseg.datasets.annotations.shapes import Shape, locate_errors, parse_box, rotate_box
from streamseg.datasets.annotations.store import FrameRecord, ShapeStore
from streamseg.types import Box
from streamseg.video.images import MAX_PIXELS, is_image


def read_label_studio(path: Path) -> ShapeStore:
    store = ShapeStore(path, "Label Studio")
    for position, task in enumerate(iterate_json_items(path, "item")):
        with locate_errors(path, f"item {position}"):
            entry = f"task {task.get('id', position)}"
        with locate_errors(path, entry):
            if (annotation := _select_annotation(task["annotations"])) is None:
                continue
            file_names, size = _parse_file_names(task["data"]), None
            regions: dict[object, dict[str, Any]] = {}
            for index, result in enumerate(annotation["result"]):
                if "original_width" in result:  # other results, such as choices, are not regions
                    size = int(result["original_width"]), int(result["original_height"])
                    # With a separate <Labels> tag, a region is two results that share an id.
                    regions.setdefault(result.get("id", index), {}).update(result["value"])
            store.add_frame(position, FrameRecord(f"{entry} ({file_names[0]})", file_names, None, size))
            for region_id, value in regions.items():
                assert size
                store.add_shape(position, _parse_region(value, f"{entry}, region {region_id}", size))
    return store


def _select_annotation(annotations: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Return None for a task that was skipped or not labelled yet."""
    submitted = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    candidates = [annotation for annotation in submitted if annotation.get("ground_truth")] or submitted
    if len(candidates) > 1:
        raise ValueError(f"it has {len(candidates)} annotations; mark one of them as ground truth")
    return candidates[0] if candidates else None


def _parse_file_names(data: dict[str, Any]) -> tuple[str, ...]:
    """Return the names that the task's image may have in the data set. URLs are never requested."""
    for value in data.values():
        url = urlsplit(str(value))
        name = parse_qs(url.query).get("d", [unquote(url.path)])[0]
        if is_image(Path(name)):
            if url.path.startswith("/data/upload/"):  # an upload gets a random prefix
                return Path(name).name, re.sub(r"^[0-9a-f]{8}-", "", Path(name).name)
            return (name.lstrip("/") if url.scheme or url.query else name,)
    raise ValueError("its data names no image; only image tasks are supported")


def _parse_region(value: dict[str, Any], entry: str, size: Size) -> Shape:
    labels = next((labels for key, labels in value.items() if key.endswith("labels") and labels), ["object"])
    shape, degrees = Shape(entry, str(labels[0])), float(value.get("rotation") or 0)
    scale = np.divide(size, 100)  # coordinates are percentages
    if "rle" in value:
        return shape._replace(outline=_decode_brush(bytes(value["rle"]), size))
    if "points" in value:
        return shape._replace(outline=Polygons([parse_polygon((np.array(value["points"]) * scale).ravel())]))
    if "radiusX" in value or "height" in value:
        keys = ("x", "y", "radiusX", "radiusY") if "radiusX" in value else ("x", "y", "width", "height")
        box = parse_box(np.array([value[key] for key in keys], np.float64) * np.tile(scale, 2))
        if "radiusX" in value:
            return shape._replace(outline=create_ellipse(box[:2], box[2:], degrees))
        return shape._replace(box=rotate_box(box, box[:2], degrees))
    return shape


def _decode_brush(data: bytes, size: Size) -> RunLengths:
    """Decode a brush region: an RGBA image in the bit-packed format of @thi.ng/rle-pack."""
    bits, offset = format(int.from_bytes(data), f"0{8 * len(data)}b"), 0

    def read_bits(count: int) -> int:
        nonlocal offset
        offset += count
        if offset > len(bits):
            raise ValueError("the brush's rle is truncated")
        return int(bits[offset - count : offset], 2)

    value_count, value_bits = read_bits(32), read_bits(5) + 1
    if value_count != 4 * size[0] * size[1] or value_count > 4 * MAX_PIXELS or value_bits > 8:
        raise ValueError(f"the brush's rle is not an 8-bit RGBA image of {size[0]}×{size[1]}")
    length_bits = [read_bits(4) + 1 for _ in range(4)]
    values, position = np.zeros(value_count, np.uint8), 0
    while position < value_count:
        is_repeated, length = read_bits(1), read_bits(length_bits[read_bits(2)]) + 1
        values[position : position + length] = [
            read_bits(value_bits) for _ in range(1 if is_repeated else length)
        ]
        position += length
    changes = np.flatnonzero(np.diff(values[3::4] > 127, prepend=False))
    return create_run_lengths(np.diff(changes, prepend=0, append=value_count // 4), Box(0, 0, *size), "C")
