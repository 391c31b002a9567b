"""COCO JSON: boxes, polygons and run-length masks."""

from pathlib import Path
from typing import Any

from streamseg.datasets.annotations.outlines import (
    Polygons,
    RunLengths,
    Size,
    create_run_lengths,
    decode_coco_counts,
    parse_polygon,
)
from streamseg.datasets.annotations.parsing import iterate_json_items
from streamseg.datasets.annotations.shapes import Shape, locate_errors, parse_box
from streamseg.datasets.annotations.store import FrameRecord, ShapeStore
from streamseg.errors import StreamsegError
from streamseg.types import Box


def read_coco(path: Path) -> ShapeStore:
    store = ShapeStore(path, "COCO", clamps_boxes=False)  # pycocotools scores boxes as they are written
    for position, category in enumerate(iterate_json_items(path, "categories.item")):
        with locate_errors(path, f"categories[{position}]"):
            store.class_names[str(category["id"])] = str(category["name"])
    images: dict[object, tuple[int, Size | None]] = {}
    sizes: dict[Size | None, Size | None] = {}  # one tuple for all images of a size
    for position, image in enumerate(iterate_json_items(path, "images.item")):
        with locate_errors(path, f"images[{position}]"):
            if image["id"] in images:
                raise ValueError(f"the image id {image['id']!r} is not unique")
            size = (int(image["width"]), int(image["height"])) if image.get("width") else None
            frame_index = None if image.get("frame_id") is None else int(image["frame_id"])
            entry = f"image {image['id']} ({image['file_name']})"
            store.add_frame(position, FrameRecord(entry, (str(image["file_name"]),), frame_index, size))
            images[image["id"]] = position, sizes.setdefault(size, size)
    position = -1
    for position, annotation in enumerate(iterate_json_items(path, "annotations.item")):
        has_id = isinstance(annotation, dict) and "id" in annotation
        entry = f"annotation {annotation['id']}" if has_id else f"annotations[{position}]"
        with locate_errors(path, entry):
            if annotation["image_id"] not in images:
                raise ValueError(f"image_id {annotation['image_id']!r} is not in images")
            frame_id, size = images[annotation["image_id"]]
            store.add_shape(frame_id, _parse_annotation(annotation, entry, store.class_names, size))
    if position < 0 and list(iterate_json_items(path, "annotations")) != [[]]:
        raise StreamsegError(f"{path} has no annotations list, so its images are not labelled")
    return store


def _parse_annotation(
    annotation: dict[str, Any], entry: str, class_names: dict[str, str], size: Size | None
) -> Shape:
    if (category_id := str(annotation["category_id"])) not in class_names:
        raise ValueError(f"unknown category_id {category_id}; categories has: {', '.join(class_names)}")
    outline = _parse_segmentation(annotation.get("segmentation"), size)
    box = parse_box(annotation["bbox"]) if annotation.get("bbox") or not outline else None
    track_id = annotation.get("track_id", (annotation.get("attributes") or {}).get("track_id"))
    # CVAT and supervision set iscrowd on every run-length mask, so there it does not mean a crowd.
    is_crowd = bool(int(annotation.get("iscrowd") or 0)) and not outline
    return Shape(
        entry, class_names[category_id], box, outline, None if track_id is None else str(track_id), is_crowd
    )


def _parse_segmentation(segmentation: Any, size: Size | None) -> Polygons | RunLengths | None:
    if not isinstance(segmentation, dict):
        parts = [parse_polygon(part) for part in segmentation or () if part != []]
        return Polygons(parts) if parts else None
    height, width = map(int, segmentation["size"])
    if size and size != (width, height):
        raise ValueError(f"its mask is {width}×{height}, but its image is {size[0]}×{size[1]}")
    counts = segmentation["counts"]
    return create_run_lengths(
        decode_coco_counts(counts) if isinstance(counts, str) else counts, Box(0, 0, width, height), "F"
    )
