"""The base class of frame sources."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from streamseg.errors import StreamsegError, UsageError, raise_combined_error
from streamseg.types import Frame
from streamseg.video.references import attach_references

if TYPE_CHECKING:
    from streamseg.video.audio import AudioFeed

DEFAULT_RATE = Fraction(25)
VIDEO_SUFFIXES = (
    *(".264", ".265", ".3g2", ".3gp", ".divx", ".f4v", ".h265", ".ivf", ".m2t", ".m2v", ".mjpeg", ".mjpg"),
    *(".asf", ".avi", ".dcm", ".dv", ".flv", ".h264", ".hevc", ".m2ts", ".m4v", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
)


class EndReason(StrEnum):
    """Why a run ended."""

    COMPLETED = auto()  # the source has no more frames
    STOPPED = auto()  # a stop or the duration limit ended a live source, which is its normal end
    DURATION_LIMIT = auto()  # the duration limit ended a recording
    INTERRUPTED = auto()  # a stop ended a recording
    TRUNCATED = auto()  # the source could not be read to its end

    @property
    def is_early(self) -> bool:
        """Whether the source had more frames than were read."""
        return self not in (EndReason.COMPLETED, EndReason.STOPPED)


@dataclass
class Damage:
    """The number of missing or corrupt frames, and their times. The field names are summary keys."""

    frames: int = 0
    at_seconds: list[float] = field(default_factory=list)  # the first hundred

    def record(self, seconds: float, frames: int = 1) -> None:
        if frames > 0:
            self.frames += frames
            if len(self.at_seconds) < 100:
                self.at_seconds.append(round(seconds, 3))


class Source(ABC):
    """A sequence of frames with its metadata. Subclasses implement `_read`."""

    name: str  # contains no credentials
    rate = DEFAULT_RATE  # nominal frames per second
    frame_count: int | None = None  # an estimate, for progress bars
    pixel_aspect = Fraction(1)
    files: tuple[Path, ...] = ()  # the input files, which no output may overwrite
    is_retimed = False  # a given frame rate replaces the video's own timestamps
    stills = False
    live = False  # the pipeline may skip inference on frames to limit latency
    paced = False  # each frame is delayed until its PTS
    is_recording = True  # False for a camera or a paced stream, which has no end of its own
    start_seconds = 0.0  # `frames` omits earlier frames; the others keep their indices and times
    first_index = 0  # of the first frame after those omitted
    is_anonymous = False  # frames are named by index
    max_duration_seconds: float | None = None  # `frames` ends after this much video
    audio: "AudioFeed | None" = None

    def __init__(self) -> None:
        self.frames_read = 0
        self.damage = Damage()
        self.unreadable: dict[int, str] = {}  # error messages by frame index
        self.stopped = threading.Event()
        self.end_reason = EndReason.COMPLETED  # valid once the pipeline has ended
        self.read_error: StreamsegError | None = None  # what `frames` or `check_readable` raised, if anything

    def frames(self) -> Iterator[Frame]:
        """Yield the frames, applying the pacing and the duration limit. Call it only once."""
        clock_origin = first_pts = None
        try:
            for frame in self._read() if self.stills else attach_references(self._read()):
                if first_pts is None and self.start_seconds:
                    if self.audio:
                        self.audio.discard_before(min(float(frame.pts), self.start_seconds))
                    if float(frame.pts) < self.start_seconds and not self.stopped.is_set():
                        self.first_index = frame.index + 1
                        continue
                if self.is_anonymous:
                    frame = replace(frame, name=f"{frame.index:06}")
                first_pts = frame.pts if first_pts is None else first_pts
                if self.max_duration_seconds and float(frame.pts - first_pts) >= self.max_duration_seconds:
                    self.set_stop_reason(EndReason.DURATION_LIMIT)
                    return
                if self.paced:
                    clock_origin = (
                        time.perf_counter() - float(frame.pts) if clock_origin is None else clock_origin
                    )
                    frame = replace(frame, available_at=clock_origin + float(frame.pts))
                    self.stopped.wait(frame.available_at - time.perf_counter())
                if self.stopped.is_set():
                    return
                self.frames_read += 1
                yield frame
        except StreamsegError as error:
            self.read_error = error
            if not self.unreadable:  # unreadable images are reported after the last one
                self.end_reason = EndReason.TRUNCATED
            raise
        if first_pts is None and self.first_index:
            raise UsageError(f"start is {self.start_seconds:g} s, after the last frame of {self.name}")

    def set_start(self, seconds: float) -> None:
        """Make `frames` begin at the first frame whose time is `seconds` or later."""
        if not 0 <= seconds < math.inf:
            raise UsageError(f"start must be 0 or more seconds, not {seconds}")
        if seconds and not self.is_recording:
            raise UsageError(f"start applies only to a recording, and {self.name} is live")
        self.start_seconds = seconds

    def anonymize(self) -> None:
        """Remove the audio, and the names of the source and of its frames."""
        self.name, self.audio, self.is_anonymous = "anonymous", None, True

    def set_stop_reason(self, reason: EndReason) -> None:
        """Record why a recording ended early. For a live source, any stop is `EndReason.STOPPED`."""
        self.end_reason = reason if self.is_recording else EndReason.STOPPED

    def check_readable(self, last_frame: float = math.inf) -> None:
        """Raise `StreamsegError` if any image up to index `last_frame` was unreadable."""
        try:
            raise_combined_error(
                [message for index, message in self.unreadable.items() if index <= last_frame]
            )
        except StreamsegError as error:
            self.read_error = error
            raise

    def stop(self) -> None:
        """Make `frames` end soon. Any thread, or a signal handler, may call this."""
        self.stopped.set()

    def close(self) -> None:
        self.stop()

    @abstractmethod
    def _read(self) -> Iterator[Frame]: ...
