"""Runs stages concurrently, preserves their items' order, and stops them together."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Self, TypeVar

from streamseg.pipeline.bounded_queue import BoundedQueue
from streamseg.pipeline.timing import StageTimes

T = TypeVar("T")
U = TypeVar("U")


class Pipeline:
    """Threads connected by queues. Errors propagate downstream, and leaving the block stops every stage."""

    def __init__(self, times: StageTimes, depth: int) -> None:
        self._times, self._depth = times, depth
        self._cancellations = ExitStack()
        self._threads = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cancellations.close()
        self._threads.close()

    def on_exit(self, unblock: Callable[[], object]) -> None:
        """Register a callback that unblocks a stage that waits on something other than a queue."""
        self._cancellations.callback(unblock)

    def start_stage(self, name: str, items: Iterable[T], *, depth: int | None = None) -> BoundedQueue[T]:
        """Iterate over `items` on a new thread, and return the queue that receives them."""
        queue: BoundedQueue[T] = BoundedQueue(depth or self._depth)

        def record_depth(item: T) -> T:
            self._times.record_depth(name, len(queue), queue.capacity)
            return item

        # A daemon, so that a generator that is never closed cannot block the interpreter's exit.
        thread = threading.Thread(
            target=lambda: queue.put_all(map(record_depth, items)), name=f"streamseg-{name}", daemon=True
        )
        self.on_exit(queue.cancel)
        thread.start()
        self._threads.callback(thread.join)
        return queue

    def map(self, name: str, function: Callable[[T], U], items: Iterable[T], workers: int = 1) -> Iterator[U]:
        """Apply `function` on `workers` threads. The results keep the items' order."""
        function = self._times.time_function(name, function, workers)
        if workers == 1:
            return self.start_stage(name, map(function, items))
        pool = ThreadPoolExecutor(workers, f"streamseg-{name}")
        self._threads.callback(pool.shutdown, cancel_futures=True)
        futures = self.start_stage(
            name, (pool.submit(function, item) for item in items), depth=self._depth + workers
        )
        return (future.result() for future in futures)
