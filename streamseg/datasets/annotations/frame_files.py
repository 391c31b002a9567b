"""Formats with one annotation file per frame: Pascal VOC, YOLO and LDPolypVideo."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import yaml

from streamseg.datasets.annotations.outlines import Polygons, parse_coordinates, parse_polygon
from streamseg.datasets.annotations.parsing import read_lines, read_xml
from streamseg.datasets.annotations.shapes import (
    FrameKey,
    FrameShapes,
    Shape,
    check_class,
    locate_errors,
    parse_box,
    parse_corners,
)
from streamseg.datasets.names import get_stem
from streamseg.datasets.pairing import Files
from streamseg.errors import StreamsegError, format_names

VOC, YOLO, LDPOLYPVIDEO = "Pascal VOC", "YOLO", "LDPolypVideo"
YOLO_CLASS_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
_MAX_NORMALIZED_COORDINATE = 1.5  # exporters exceed 1 slightly; pixel coordinates exceed it by far


def read_voc(path: Path, _: Mapping[str, str]) -> FrameShapes:
    root, shapes = read_xml(path), []
    with locate_errors(path):
        if root.tag != "annotation":
            raise ValueError(f"the root element is <{root.tag}>, not Pascal VOC's <annotation>")
        width, height = (int(float(root.findtext(f"size/{name}") or 0)) for name in ("width", "height"))
    for number, element in enumerate(root.iterfind("object"), 1):
        with locate_errors(path, entry := f"object {number}"):
            fields = {
                child.tag: (child.text or "").strip() for child in (*element, *element.iterfind("bndbox/*"))
            }
            box = parse_corners(fields[name] for name in ("xmin", "ymin", "xmax", "ymax"))
            shapes.append(Shape(entry, fields["name"], box, track_id=fields.get("unique_id") or None))
    return FrameShapes(path, "size", shapes, (width, height) if width and height else None)


def read_yolo(path: Path, class_names: Mapping[str, str]) -> FrameShapes:
    shapes = []
    for entry, fields in read_lines(path):
        with locate_errors(path, entry):
            class_id, coordinates = f"{float(fields[0]):g}", parse_coordinates(fields[1:])
            check_class(class_id, class_names)
            if not class_id.isdecimal() or max(map(abs, coordinates), default=0) > _MAX_NORMALIZED_COORDINATE:
                raise ValueError(
                    f"expected a class id and coordinates from 0 to 1, not {' '.join(fields[:5])}"
                )
            shape = Shape(entry, class_names.get(class_id, class_id))
            if len(coordinates) == 4:
                x, y, width, height = coordinates
                shapes.append(shape._replace(box=parse_box([x - width / 2, y - height / 2, width, height])))
            else:
                shapes.append(shape._replace(outline=Polygons([parse_polygon(coordinates)])))
    return FrameShapes(path, "", shapes, is_normalized=True)


def read_ldpolypvideo(path: Path, _: Mapping[str, str]) -> FrameShapes:
    lines, shapes = read_lines(path), []
    if not lines or lines[0][1] != [str(len(lines) - 1)]:
        raise StreamsegError(f"{path}, line 1: expected the count of the boxes that follow it")
    for entry, fields in lines[1:]:
        with locate_errors(path, entry):
            shapes.append(Shape(entry, "polyp", parse_corners(fields)))
    return FrameShapes(path, "", shapes)


_READERS: dict[str, Callable[[Path, Mapping[str, str]], FrameShapes]] = {
    VOC: read_voc,
    YOLO: read_yolo,
    LDPOLYPVIDEO: read_ldpolypvideo,
}


def read_yolo_classes(path: Path) -> dict[str, str]:
    """Read class names by id. The paths in a YAML file are not followed."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        return {str(index): " ".join(fields) for index, (_, fields) in enumerate(read_lines(path))}
    with locate_errors(path):
        try:
            # BaseLoader constructs only strings, lists and dicts.
            names = dict(yaml.load(path.read_bytes(), yaml.BaseLoader) or {})["names"]
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
        items = list(names.items() if isinstance(names, dict) else enumerate(names))
        if isinstance(names, str) or not all(isinstance(name, str) for _, name in items):
            raise ValueError("names must be a list of class names, or map ids to class names")
        return {str(class_id): name for class_id, name in items}


def list_annotation_names(directory: Path, suffix: str) -> Iterator[str]:
    with os.scandir(directory) as entries:
        for entry in entries:
            name = entry.name
            if name.lower().endswith(suffix) and not name.startswith(".") and name not in YOLO_CLASS_FILES:
                yield name


def get_pairing_key(file_name: str) -> str:
    """Return the stem without a trailing ".0", as REAL-Colon writes some frame numbers as floats."""
    return re.sub(r"(?<=\d)\.0$", "", get_stem(file_name))


@dataclass(frozen=True, eq=False)
class FrameFiles:
    """The annotation files of one sequence, which are read on demand."""

    format_name: str
    directory: Path
    frames: Files
    class_names: Mapping[str, str] = field(default_factory=dict)

    @property
    def _suffix(self) -> str:
        return ".xml" if self.format_name == VOC else ".txt"

    @cached_property
    def _irregular_names(self) -> dict[str, str | None]:
        """Validate the pairing, and map each frame whose file is not <stem><suffix> to its file or None."""
        names = {get_pairing_key(name): name for name in list_annotation_names(self.directory, self._suffix)}
        irregular_names = {
            frame_name: name
            for frame_name in self.frames.names
            if (name := names.pop(get_pairing_key(frame_name), None)) != get_stem(frame_name) + self._suffix
        }
        # Beside the frames, a file such as README.txt is not an annotation.
        is_shared = self.directory == self.frames.directory
        if extra := sorted(name for name in names.values() if not is_shared or re.search(r"\d", name)):
            raise StreamsegError(
                f"{self.frames.directory} has no image for {format_names(extra)} in {self.directory}"
            )
        missing = [frame_name for frame_name, name in irregular_names.items() if name is None]
        if missing and self.format_name != YOLO:  # YOLO omits the file of an image without objects
            raise StreamsegError(f"{self.directory} has no annotation file for {format_names(missing)}")
        return irregular_names

    def list_files(self) -> Iterator[Path]:
        return filter(None, map(self._get_path, self.frames.names))

    def iterate_frames(self) -> Iterator[FrameShapes]:
        return map(self.read_frame, self.frames.names)

    def read_frame(self, key: FrameKey) -> FrameShapes:
        if (path := self._get_path(str(key))) is None:
            return FrameShapes(self.directory, "", [])
        return _READERS[self.format_name](path, self.class_names)

    def check_frame_count(self, frame_count: int, video: Path) -> None:
        """Do nothing: these formats label images, whose pairing is validated by name."""

    def _get_path(self, frame_name: str) -> Path | None:
        name = self._irregular_names.get(frame_name, get_stem(frame_name) + self._suffix)
        return self.directory / name if name else None


def detect_text_format(paths: Iterable[Path]) -> str:
    """Distinguish LDPolypVideo, whose first line is a count, from YOLO."""
    first_line = next((lines[0][1] for lines in map(read_lines, paths) if lines), [])
    return LDPOLYPVIDEO if len(first_line) == 1 else YOLO
