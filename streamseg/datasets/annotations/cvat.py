"""CVAT XML 1.1, for images and for video."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from streamseg.datasets.annotations.outlines import (
    Polygons,
    Size,
    create_ellipse,
    create_run_lengths,
    parse_coordinates,
    parse_polygon,
)
from streamseg.datasets.annotations.parsing import iterate_xml_events
from streamseg.datasets.annotations.shapes import (
    Shape,
    check_class,
    locate_errors,
    parse_box,
    parse_corners,
    rotate_box,
)
from streamseg.datasets.annotations.store import FrameRecord, ShapeStore
from streamseg.types import Box

MAX_FRAME_COUNT = 5_000_000  # 23 hours at 60 frames per second


def read_cvat(path: Path) -> ShapeStore:
    return _CvatReader(path).read_file()


class _CvatReader:
    def __init__(self, path: Path) -> None:
        self._path, self._store = path, ShapeStore(path, "CVAT")
        self._image_count = 0
        self._size: Size | None = None
        self._frames: range | None = None  # the labelled frames of a video
        self._previous: tuple[int, Shape] | None = None  # the current track's last shape, if it is visible

    def read_file(self) -> ShapeStore:
        ancestors: list[Element] = []
        for event, element in iterate_xml_events(self._path):
            if event == "start":
                ancestors.append(element)
                continue
            ancestors.pop()
            if len(ancestors) == 2 and ancestors[1].tag == "track" and element.tag != "attribute":
                self._read_tracked_shape(ancestors[1], element)
            elif len(ancestors) != 1:
                continue
            elif element.tag == "meta":
                with locate_errors(self._path, "meta"):
                    self._read_meta(element)
            elif element.tag == "image":
                self._read_image(element)
            elif element.tag == "track":
                self._previous = None
            ancestors[-1].remove(element)  # keeps memory constant
        if not self._image_count:
            for index in self._frames or ():
                self._store.add_frame(index, FrameRecord(f"frame {index}", (), index, self._size))
        return self._store

    def _read_meta(self, meta: Element) -> None:
        names = [(label.findtext("name") or "").strip() for label in meta.iterfind(".//labels/label")]
        self._store.class_names.update({name: name for name in names})
        if (size := meta.find(".//original_size")) is not None:
            self._size = int(size.findtext("width", "")), int(size.findtext("height", ""))
        tasks = meta.findall("job") or meta.findall(".//task")
        if len(tasks) != 1:
            return
        start = int(tasks[0].findtext("start_frame") or 0)
        step_match = re.search(r"step\s*=\s*(\d+)", tasks[0].findtext("frame_filter") or "")
        step = int(step_match[1]) if step_match else 1
        if frame_count := tasks[0].findtext("size"):
            self._frames = range(start, start + int(frame_count) * step, step)
        elif stop := tasks[0].findtext("stop_frame"):
            self._frames = range(start, int(stop) + 1, step)
        if start < 0 or len(self._frames or ()) > MAX_FRAME_COUNT:
            raise ValueError(f"start_frame must not be negative, and size at most {MAX_FRAME_COUNT:,}")

    def _read_image(self, image: Element) -> None:
        entry = f"image {image.get('id', self._image_count)} ({image.get('name')})"
        with locate_errors(self._path, entry):
            name, subset = image.attrib["name"], image.get("subset")
            size = (int(image.attrib["width"]), int(image.attrib["height"])) if image.get("width") else None
            file_names = (f"images/{subset}/{name}", name) if subset else (name,)
            self._store.add_frame(self._image_count, FrameRecord(entry, file_names, None, size))
            for element in image:
                if element.tag != "tag":
                    shape = self._parse_shape(element, f"{element.tag} in {entry}", element.attrib["label"])
                    track_id = element.findtext("attribute[@name='track_id']") or None
                    self._store.add_shape(self._image_count, shape._replace(track_id=track_id))
        self._image_count += 1

    def _read_tracked_shape(self, track: Element, element: Element) -> None:
        entry = f"track {track.get('id')}, frame {element.get('frame')}"
        with locate_errors(self._path, entry):
            if self._frames is None or self._image_count:
                raise ValueError("tracks need the size of one task or job in <meta>; export each on its own")
            index, is_outside = int(element.attrib["frame"]), element.get("outside") == "1"
            if not is_outside and index not in self._frames:
                raise ValueError(f"the task has the frames {self._frames.start} to {self._frames.stop - 1}")
            shape = None if is_outside else self._parse_shape(element, entry, track.attrib["label"])
            shape = shape and shape._replace(track_id=track.attrib["id"])
            if self._previous:
                self._fill_gap(*self._previous, min(index, self._frames.stop), shape, self._frames.step)
            if shape:
                self._store.add_shape(index, shape)
            self._previous = (index, shape) if shape else None

    def _fill_gap(self, start: int, first: Shape, stop: int, last: Shape | None, step: int) -> None:
        """Interpolate between keyframes. CVAT's own export has no gaps, but files made for import do."""
        for index in range(start + step, stop, step):
            shape = first
            if last and first.box and last.box:
                fraction = (index - start) / (stop - start)
                shape = first._replace(box=parse_box(first.box + fraction * np.subtract(last.box, first.box)))
            elif last:
                raise ValueError(
                    f"the track has no shape in frame {index}, and only boxes are interpolated; "
                    "export the file from CVAT, which writes every frame"
                )
            self._store.add_shape(index, shape)

    def _parse_shape(self, element: Element, entry: str, class_name: str) -> Shape:
        check_class(class_name, self._store.class_names)
        attributes, shape = element.attrib, Shape(entry, class_name)
        degrees = float(attributes.get("rotation", 0))
        match element.tag:
            case "box":
                box = parse_corners(attributes[name] for name in ("xtl", "ytl", "xbr", "ybr"))
                return shape._replace(
                    box=rotate_box(box, (box[0] + box[2] / 2, box[1] + box[3] / 2), degrees)
                )
            case "polygon":
                points = parse_polygon(re.split("[,;]", attributes["points"].strip("; ")))
                return shape._replace(outline=Polygons([points]))
            case "ellipse":
                x, y, *radii = parse_coordinates(attributes[name] for name in ("cx", "cy", "rx", "ry"))
                return shape._replace(outline=create_ellipse((x, y), (radii[0], radii[1]), degrees))
            case "mask":
                region = Box(*(int(attributes[name]) for name in ("left", "top", "width", "height")))
                counts = map(int, attributes["rle"].split(","))
                return shape._replace(outline=create_run_lengths(counts, region, "C"))
        return shape
