"""Sinks that write a run's detections as COCO JSON or CVAT XML, in constant memory.

Regions are run-length masks, which are exact and can have holes. A frame that was not analysed is omitted,
because an image without annotations means that it has no polyp.
"""

import json
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TextIO
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from streamseg.errors import StreamsegError, UsageError
from streamseg.system.files import write_incrementally
from streamseg.types import Box, Detection, ImageBuffer, Mask, Result
from streamseg.video.image_source import ImageSource
from streamseg.video.sinks import Sink
from streamseg.video.source import Source

FrameWriter = Callable[[Result, str], None]  # takes a result and the file name of its image
FormatWriter = Callable[[TextIO, str], AbstractContextManager[FrameWriter]]  # takes the file and the label

_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_CVAT_HEADER = """<?xml version="1.0" encoding="utf-8"?>
<annotations>
<version>1.1</version>
<meta><task><mode>annotation</mode><labels><label>
  <name>{label}</name>
  <attributes>
    <attribute><name>track_id</name><input_type>text</input_type><values /></attribute>
    <attribute><name>score</name><input_type>text</input_type><values /></attribute>
  </attributes>
</label></labels></task></meta>
"""


def create_annotation_sink(path: Path, source: Source, label: str) -> AbstractContextManager[Sink]:
    """Return a sink for the format that the suffix of `path` selects. `label` is the class name."""
    files = source.files if isinstance(source, ImageSource) else ()
    match path.suffix.lower():
        case ".json":
            return _open_sink(path, _write_coco, label, files)
        case ".xml":
            if name := next(filter(_INVALID_XML_CHARACTER.search, (file.name for file in files)), None):
                raise StreamsegError(f"XML cannot store the file name {name!r}; rename it, or write .json")
            return _open_sink(path, _write_cvat, label, files)
    raise UsageError(f"annotations must end in .json (COCO) or .xml (CVAT), not {path.name!r}")


@contextmanager
def _open_sink(path: Path, write_format: FormatWriter, label: str, files: Sequence[Path]) -> Iterator[Sink]:
    def write_result(result: Result, _: ImageBuffer) -> None:
        if result.analysed:
            frame = result.frame
            write_frame(result, frame.name + (files[frame.index].suffix if files else ".png"))

    with (
        write_incrementally(path) as partial_path,
        partial_path.open("w", encoding="utf-8") as file,
        write_format(file, label) as write_frame,
    ):
        yield write_result


@contextmanager
def _write_coco(file: TextIO, label: str) -> Iterator[FrameWriter]:
    """Write the images at once, and spool the annotations, which follow them in the document."""
    image_ids, annotation_ids = count(1), count(1)

    def write_entry(target: TextIO, entry: dict[str, Any]) -> None:
        target.write(("\n" if entry["id"] == 1 else ",\n") + json.dumps(entry, separators=(",", ":")))

    def write_frame(result: Result, file_name: str) -> None:
        bounds, image_id = result.frame.picture.bounds, next(image_ids)
        image = {"id": image_id, "file_name": file_name, "width": bounds.width, "height": bounds.height}
        timing = {"frame_id": result.frame.index, "pts_seconds": round(result.pts_seconds, 6)}
        write_entry(file, image | timing)
        for detection in result.detections:
            ids = {"id": next(annotation_ids), "image_id": image_id, "category_id": 1}
            write_entry(spool, ids | _create_coco_annotation(detection, bounds))

    # The spool is beside the output, because the default temporary directory may be in memory.
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=Path(file.name).parent) as spool:
        categories = json.dumps([{"id": 1, "name": label, "supercategory": ""}])
        file.write('{"info": {"description": "streamseg predictions"}, "licenses": [],\n')
        file.write(f'"categories": {categories},\n"images": [')
        try:
            yield write_frame
        finally:  # the partial file of a failed run is a valid document too
            file.write('\n],\n"annotations": [')
            spool.seek(0)
            file.writelines(spool)
            file.write("\n]}\n")


def _create_coco_annotation(detection: Detection, bounds: Box) -> dict[str, Any]:
    box, tracking = detection.box, {} if detection.track_id is None else {"track_id": detection.track_id}
    # COCO's runs are column-major over the whole image.
    counts = _encode_runs(detection.patch.T, box.x * bounds.height + box.y, bounds.height, bounds.area)
    return {
        "bbox": list(box),
        "area": detection.area_pixels,
        "iscrowd": 0,
        "score": round(detection.confidence, 4),
        **tracking,
        "attributes": tracking,  # where CVAT and Datumaro read it
        "segmentation": {"size": [bounds.height, bounds.width], "counts": counts},
    }


@contextmanager
def _write_cvat(file: TextIO, label: str) -> Iterator[FrameWriter]:
    """Write "CVAT for images 1.1". CVAT has no tracks of masks, so a track is a group of masks."""

    def write_frame(result: Result, file_name: str) -> None:
        bounds = result.frame.picture.bounds
        size = {"width": str(bounds.width), "height": str(bounds.height)}
        image = Element("image", {"id": str(result.frame.index), "name": file_name} | size)
        image.extend(_create_cvat_mask(detection, label) for detection in result.detections)
        print(tostring(image, encoding="unicode"), file=file)

    file.write(_CVAT_HEADER.format(label=label))
    try:
        yield write_frame
    finally:
        file.write("</annotations>\n")


def _create_cvat_mask(detection: Detection, label: str) -> Element:
    box = detection.box
    counts = _encode_runs(detection.patch, 0, box.width, box.area)  # row-major over the box
    mask = Element("mask", label=label, source="auto", occluded="0", z_order="0")
    mask.attrib |= zip(("left", "top", "width", "height"), map(str, box), strict=True)
    mask.set("rle", ", ".join(map(str, counts)))
    if detection.track_id is not None:
        mask.set("group_id", str(detection.track_id))
        SubElement(mask, "attribute", name="track_id").text = str(detection.track_id)
    SubElement(mask, "attribute", name="score").text = f"{detection.confidence:.4f}"
    return mask


def _encode_runs(patch: Mask, offset: int, stride: int, length: int) -> list[int]:
    """Return the alternating run lengths, zeros first, of a flat array that is zero outside `patch`.

    The array has `length` items, and row `i` of `patch` starts at `offset + i * stride`.
    """
    padded = np.zeros((patch.shape[0], patch.shape[1] + 2), np.bool_)
    padded[:, 1:-1] = patch
    rows, columns = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), patch.shape[1] + 1)
    edges, edge_counts = np.unique(offset + rows * stride + columns, return_counts=True)
    # An edge that occurs twice joins the end of one row to the start of the next.
    edges = edges[(edge_counts == 1) & (edges < length)]
    return list(np.diff(edges, prepend=0, append=length).tolist())
