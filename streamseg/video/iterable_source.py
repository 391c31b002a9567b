"""A caller's iterable of arrays or tensors as a source."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

from streamseg.options import ColorOrder
from streamseg.pipeline.bounded_queue import BoundedQueue, Cancelled
from streamseg.types import Frame
from streamseg.video.arrays import FrameFactory
from streamseg.video.source import Source

JOIN_TIMEOUT_SECONDS = 1.0


class IterableSource(Source):
    """Iterates on a thread of its own, so that an iterator that blocks cannot prevent a stop."""

    name = "iterable of frames"

    def __init__(self, arrays: Iterable[Any], rate: Fraction, color_order: ColorOrder) -> None:
        super().__init__()
        self.rate = rate
        # Each array is copied before the next is requested, so the iterator may reuse one buffer.
        frames = map(FrameFactory(rate, color_order).create_frame, arrays)
        self._queue: BoundedQueue[Frame] = BoundedQueue(1)
        self._reader = threading.Thread(
            target=self._queue.put_all, args=(frames,), name="streamseg-iterate", daemon=True
        )

    def stop(self) -> None:
        super().stop()
        self._queue.cancel()

    def close(self) -> None:
        """Stop, and wait for a pending `next()`, because the caller may then release its capture device."""
        super().close()
        if self._reader.is_alive():
            self._reader.join(JOIN_TIMEOUT_SECONDS)

    def _read(self) -> Iterator[Frame]:
        self._reader.start()
        with suppress(Cancelled):
            yield from self._queue
