"""The bounded queue between two stages."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator


class Cancelled(Exception):
    """The pipeline is shutting down, and the stage that receives this must exit."""


class BoundedQueue[T]:
    """A blocking queue that can be ended, be cancelled, and propagate its producer's error."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._items: deque[T] = deque()
        self._condition = threading.Condition()
        self._ended = False
        self._cancelled = False
        self._error: BaseException | None = None

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: T) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._cancelled or len(self._items) < self.capacity)
            if self._cancelled:
                raise Cancelled
            self._items.append(item)
            self._condition.notify_all()

    def put_all(self, items: Iterable[T]) -> None:
        """Put every item, then end the queue with the error that the iteration raised, if any."""
        try:
            for item in items:
                self.put(item)
        except BaseException as error:
            self.end(error)
        else:
            self.end()

    def replace(self, item: T) -> None:
        """Replace the queued items with `item`, without blocking."""
        with self._condition:
            self._items.clear()
            self.put(item)

    def wait(self, timeout_seconds: float | None = None) -> bool:
        """Wait until a read would not block. Return False on timeout."""
        with self._condition:
            return self._condition.wait_for(
                lambda: bool(self._items) or self._ended or self._cancelled, timeout_seconds
            )

    def end(self, error: BaseException | None = None) -> None:
        """Mark the end of the items. The consumer receives the queued ones, and then `error`."""
        with self._condition:
            self._ended, self._error = True, error
            self._condition.notify_all()

    def cancel(self) -> None:
        """Discard the items, and raise `Cancelled` in the producer and the consumer."""
        with self._condition:
            self._cancelled = True
            self._items.clear()
            self._condition.notify_all()

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._condition:
            self.wait()
            if self._cancelled:
                raise Cancelled
            if not self._items:
                raise self._error or StopIteration
            self._condition.notify_all()
            return self._items.popleft()
