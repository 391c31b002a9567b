"""A temporary database for annotation files that describe many frames, which keeps them out of memory."""

import pickle
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from streamseg.datasets.annotations.outlines import Size
from streamseg.datasets.annotations.shapes import FrameKey, FrameShapes, Shape
from streamseg.errors import StreamsegError


class FrameRecord(NamedTuple):
    entry: str  # its position in the file, for error messages
    file_names: tuple[str, ...]  # alternative paths of its image; empty if it has only an index
    frame_index: int | None = None  # its position in a video
    size: Size | None = None


class ShapeStore:
    """The frames and shapes of one annotation file. Only records that this process wrote are unpickled."""

    def __init__(self, path: Path, format_name: str, *, clamps_boxes: bool = True) -> None:
        self.path, self.format_name, self._clamps_boxes = path, format_name, clamps_boxes
        self.class_names: dict[str, str] = {}
        self.has_tracks = False
        self._lock = threading.Lock()
        self._database = sqlite3.connect("", check_same_thread=False)  # SQLite deletes it when closed
        weakref.finalize(self, self._database.close)
        self._database.executescript(
            "CREATE TABLE frames (id INTEGER PRIMARY KEY, record); CREATE TABLE shapes (frame_id, record);"
            "CREATE INDEX shapes_by_frame ON shapes (frame_id)"
        )

    def add_frame(self, frame_id: int, record: FrameRecord) -> None:
        self._database.execute("INSERT INTO frames VALUES (?, ?)", (frame_id, pickle.dumps(tuple(record))))

    def add_shape(self, frame_id: int, shape: Shape) -> None:
        self.has_tracks |= shape.track_id is not None
        self._database.execute("INSERT INTO shapes VALUES (?, ?)", (frame_id, pickle.dumps(tuple(shape))))

    def iterate_records(self) -> Iterator[tuple[int, FrameRecord]]:
        for frame_id, record in self._database.execute("SELECT id, record FROM frames"):
            yield frame_id, FrameRecord(*pickle.loads(record))

    def read_frame(self, frame_id: int) -> FrameShapes:
        with self._lock:
            execute = self._database.execute
            (frame_row,) = execute("SELECT record FROM frames WHERE id = ?", (frame_id,)).fetchone()
            shape_rows = execute("SELECT record FROM shapes WHERE frame_id = ?", (frame_id,)).fetchall()
        record = FrameRecord(*pickle.loads(frame_row))
        shapes = [Shape(*pickle.loads(row)) for (row,) in shape_rows]
        return FrameShapes(self.path, record.entry, shapes, record.size, clamps_boxes=self._clamps_boxes)


@dataclass(frozen=True, eq=False)
class StoredShapes:
    """The part of a store that labels one sequence."""

    store: ShapeStore
    frame_ids: dict[FrameKey, int]

    @property
    def format_name(self) -> str:
        return self.store.format_name

    @property
    def class_names(self) -> Mapping[str, str]:
        return self.store.class_names

    def list_files(self) -> Iterator[Path]:
        yield self.store.path

    def iterate_frames(self) -> Iterator[FrameShapes]:
        return map(self.store.read_frame, self.frame_ids.values())

    def read_frame(self, key: FrameKey) -> FrameShapes | None:
        return self.store.read_frame(self.frame_ids[key]) if key in self.frame_ids else None

    def check_frame_count(self, frame_count: int, video: Path) -> None:
        for key, frame_id in self.frame_ids.items():
            if isinstance(key, int) and key >= frame_count:
                entry = self.store.read_frame(frame_id).entry
                raise StreamsegError(f"{self.store.path}, {entry}: {video} has only {frame_count} frames")
