"""Class selection, and the conversion of shapes to the masks and boxes that are scored."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from streamseg.datasets.annotations.outlines import Polygons, Size
from streamseg.datasets.annotations.shapes import FloatBox, FrameShapes, Shape, ShapeSource, locate_errors
from streamseg.datasets.labels import Annotation, LabelError, LabelSelection
from streamseg.errors import StreamsegError, format_names
from streamseg.system.logging import logger
from streamseg.types import Mask

_POLYP_NAME = re.compile("polyp|lesion", re.IGNORECASE)
_HINT = (
    "pass --classes NAME,... (the polyp classes) or --classes all; in a recipe, set classes under [data.NAME]"
)


class TargetBox(NamedTuple):
    box: FloatBox
    track_id: str | None = None
    is_ignored: bool = False  # a crowd or an ignored class: a detection in it is neither true nor false


class GroundTruth(NamedTuple):
    annotation: Annotation  # with box-only ground truth, the filled boxes
    boxes: list[TargetBox] | None = None  # None for a mask file, which has no instances


@dataclass(frozen=True)
class ShapeRule:
    """The meaning of the shapes of a whole data set."""

    foreground: frozenset[str]
    ignored: frozenset[str]
    box_only_entry: str | None  # the first polyp without an outline, if there is one

    def apply(self, frame: FrameShapes | None, size: Size, frame_description: str) -> GroundTruth:
        foreground, ignored, boxes = np.zeros(size[::-1], np.bool_), None, []
        if frame is None:
            return GroundTruth(Annotation(foreground, ~foreground), [])
        if frame.size and frame.size != size:
            raise StreamsegError(
                f"{frame.path}, {frame.entry}: the size is {frame.size[0]}×{frame.size[1]}, "
                f"but {frame_description} is {size[0]}×{size[1]}"
            )
        for shape in frame.shapes:
            if shape.class_name not in self.foreground and shape.class_name not in self.ignored:
                continue
            is_ignored = shape.is_crowd or shape.class_name in self.ignored
            with locate_errors(frame.path, shape.entry):
                box, mask = _rasterize_shape(shape, frame, size)
            boxes.append(TargetBox(box, shape.track_id, is_ignored))
            if is_ignored and self.box_only_entry:
                continue
            if is_ignored and ignored is None:
                ignored = np.zeros_like(foreground)
            plane = ignored if is_ignored and ignored is not None else foreground
            if mask is None or self.box_only_entry:
                plane[_get_box_slices(box, size)] = True
            else:
                plane |= mask
        return GroundTruth(
            Annotation(foreground, ignored if ignored is None else ignored & ~foreground), boxes
        )


def decide_shape_rule(sources: Iterable[ShapeSource], selection: LabelSelection) -> ShapeRule:
    """Read every shape once, which validates it, and decide which classes are polyps.

    Raises:
        LabelError: The classes are ambiguous, or `selection` names an unknown one.
        StreamsegError: An annotation is invalid.
    """
    declared: set[tuple[str, str]] = set()
    # The location of the first shape of each kind, by class name.
    first_entries: dict[str, dict[str, str]] = {}
    for source in sources:
        declared.update(source.class_names.items())
        for frame in source.iterate_frames():
            for shape in frame.shapes:
                kind = "outline" if shape.outline else "crowd" if shape.is_crowd else "box"
                entries = first_entries.setdefault(shape.class_name, {})
                entries.setdefault(
                    kind if shape.outline or shape.box else "none", f"{frame.path}, {shape.entry}"
                )
    known = {name for _, name in declared} | first_entries.keys()

    def resolve_names(values: Iterable[str]) -> frozenset[str]:
        names: set[str] = set()
        for value in values:
            matches = {name for name in known if name.casefold() == value.casefold()}
            if not (matches := matches or {name for class_id, name in declared if class_id == value}):
                raise LabelError(
                    f"unknown class {value!r}; the annotations have: {format_names(sorted(known), 24)}"
                )
            names |= matches
        return frozenset(names)

    ignored = resolve_names(selection.get_ignored_names())
    foreground = resolve_names(selection.get_class_names()) or frozenset(first_entries.keys() - ignored)
    if selection.classes is None:
        # A single class is the polyp, unless another declared class is named as one.
        candidates = foreground
        if not any(map(_POLYP_NAME.search, foreground)):
            candidates |= set(filter(_POLYP_NAME.search, known - ignored))
        if foreground and len({name.casefold() for name in candidates}) > 1:
            descriptions = (
                f"{name!r} ({next(iter(first_entries.get(name, {}).values()), 'unused')})"
                for name in sorted(candidates)
            )
            raise LabelError(f"the annotations have the classes {format_names(descriptions, 12)}; {_HINT}")

    def find_entry(kind: str, names: frozenset[str]) -> str | None:
        return next(
            (first_entries[name][kind] for name in sorted(names) if kind in first_entries.get(name, ())), None
        )

    if entry := find_entry("none", foreground | ignored):
        raise StreamsegError(f"{entry}: the shape has no area; use a box, polygon, ellipse or mask")
    if (box_only_entry := find_entry("box", foreground)) and find_entry("outline", foreground):
        logger.warning(f"{box_only_entry} is a box without an outline, so all outlines are read as boxes")
    return ShapeRule(foreground, ignored, box_only_entry)


def _rasterize_shape(shape: Shape, frame: FrameShapes, size: Size) -> tuple[FloatBox, Mask | None]:
    """Return the shape's box in pixels, and its mask if it has an outline."""
    scale, outline = size if frame.is_normalized else (1, 1), shape.outline
    if isinstance(outline, Polygons):
        outline = Polygons([part * scale for part in outline.parts])
    mask = outline.rasterize(size) if outline else None
    if shape.box is None:
        assert mask is not None
        x, y, width, height = map(float, cv2.boundingRect(mask.view(np.uint8)))
        return (x, y, width, height), mask
    x, y, width, height = (value * factor for value, factor in zip(shape.box, scale * 2, strict=True))
    if x > size[0] or y > size[1] or x + width < 0 or y + height < 0:
        raise ValueError(
            f"the box {x:g}, {y:g}, {width:g}×{height:g} is outside the {size[0]}×{size[1]} frame"
        )
    if frame.clamps_boxes:
        right, bottom, x, y = min(x + width, size[0]), min(y + height, size[1]), max(x, 0), max(y, 0)
        width, height = right - x, bottom - y
    return (x, y, width, height), mask


def _get_box_slices(box: FloatBox, size: Size) -> tuple[slice, slice]:
    """Return the pixels that the box touches: at least one, so that its frame counts as positive."""
    left, top = (
        min(max(math.floor(start), 0), limit - 1) for start, limit in zip(box[:2], size, strict=True)
    )
    right, bottom = math.ceil(box[0] + box[2]), math.ceil(box[1] + box[3])
    return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))
