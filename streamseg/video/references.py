"""Pairing of each video frame with an earlier one, so that static text can be detected on demand."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from streamseg.types import Frame, ImageBuffer

REFERENCE_INTERVAL_SECONDS = 0.2


class ReferenceSelector:
    """Selects the reference of each frame of one video. No pixels are read or copied."""

    def __init__(self) -> None:
        self._reference: ImageBuffer | None = None
        self._next_reference: ImageBuffer | None = None
        self._update_seconds = 0.0

    def attach_reference(self, frame: Frame) -> Frame:
        """Set `Frame.reference` to a frame one to two intervals older.

        The first frame, and the first after a loss of signal, is its own reference.
        """
        if not frame.has_signal:
            self._reference = self._next_reference = None
            return frame
        seconds = float(frame.pts)
        if self._next_reference is None or seconds >= self._update_seconds:
            self._reference, self._next_reference = self._next_reference or frame.picture, frame.picture
            self._update_seconds = seconds + REFERENCE_INTERVAL_SECONDS
        return replace(frame, reference=self._reference)


def attach_references(frames: Iterable[Frame]) -> Iterator[Frame]:
    return map(ReferenceSelector().attach_reference, frames)
