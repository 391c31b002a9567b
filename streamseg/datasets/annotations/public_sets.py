"""The files that are particular to SUN and REAL-Colon."""

import csv
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

from streamseg.datasets.annotations.parsing import read_lines
from streamseg.datasets.annotations.shapes import FrameKey, Shape, check_class, locate_errors, parse_corners
from streamseg.datasets.annotations.store import FrameRecord, ShapeStore, StoredShapes
from streamseg.datasets.pairing import Files
from streamseg.errors import StreamsegError, format_names


def find_sun_file(case_directory: Path) -> Path | None:
    """Return the boxes of a positive case. Part 1 holds those of both parts."""
    part = case_directory.absolute().parent
    parts = [part]
    if part.name.startswith("sundatabase_positive_part"):
        parts += [part.parent / "sundatabase_positive_part1", part.parent]
    candidates = (directory / "annotation_txt" / f"{case_directory.name}.txt" for directory in parts)
    return next(filter(Path.is_file, candidates), None)


def read_sun(path: Path, frames: Files) -> StoredShapes:
    store = ShapeStore(path, "SUN")
    positions = {name: position for position, name in enumerate(frames.names)}
    frame_ids: dict[FrameKey, int] = {}
    for entry, (name, *boxes) in read_lines(path):
        with locate_errors(path, entry):
            if name not in positions:
                raise ValueError(f"{frames.directory} has no image {name}")
            if name not in frame_ids:
                frame_ids[name] = positions[name]
                store.add_frame(positions[name], FrameRecord(entry, (name,)))
            for box in boxes:
                *corners, class_id = box.split(",")
                shape = Shape(entry, "polyp", parse_corners(corners))
                check_class(class_id, ["0"])
                store.add_shape(positions[name], shape)
    if missing := [name for name in frames.names if name not in frame_ids]:
        raise StreamsegError(f"{path} has no row for {format_names(missing)}")
    return StoredShapes(store, frame_ids)


def read_real_colon_rate(video_name: str, directories: Iterable[Path]) -> Fraction | None:
    """Return a video's frame rate from the first video_info.csv in `directories`, if there is one."""
    path = next(filter(Path.is_file, (directory / "video_info.csv" for directory in directories)), None)
    if path is None:
        return None
    with path.open(encoding="utf-8-sig", newline="") as file, locate_errors(path, f"video {video_name}"):
        for row in csv.DictReader(file):
            if row["unique_video_name"].strip() == video_name:
                if not 0 < (rate := float(row["fps"])) <= 1000:
                    raise ValueError(f"fps must be above 0 and at most 1000, not {rate}")
                return Fraction(rate).limit_denominator(100_000)
        raise ValueError("no row has this unique_video_name")
