"""Latency and per-stage timing, in constant memory."""

import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

PERCENTILES = {"p50": 50, "p95": 95, "p99": 99, "p99.9": 99.9, "max": 100}
_BUCKET_RATIO = 1.002


class Latencies:
    """A logarithmic histogram whose percentiles are accurate to 0.2%."""

    def __init__(self) -> None:
        self._buckets: Counter[int] = Counter()
        self._max_ms = 0.0

    def add(self, seconds: float) -> None:
        milliseconds = max(1000 * seconds, 1e-3)
        self._buckets[math.ceil(math.log(milliseconds, _BUCKET_RATIO))] += 1
        self._max_ms = max(self._max_ms, milliseconds)

    def compute_percentile_ms(self, percent: float) -> float:
        remaining = percent / 100 * self._buckets.total()
        for bucket, count in sorted(self._buckets.items()):
            remaining -= count
            if remaining <= 1e-9:
                return min(_BUCKET_RATIO**bucket, self._max_ms)
        return self._max_ms

    def to_json(self) -> dict[str, float]:
        return {name: round(self.compute_percentile_ms(percent), 3) for name, percent in PERCENTILES.items()}


@dataclass
class _StageStatistics:
    busy_seconds: float = 0.0
    workers: int = 1
    depth_sum: int = 0
    put_count: int = 0
    capacity: int = 0


class StageTimes:
    """Each stage's busy time, excluding waits on queues, and the depth of its output queue."""

    def __init__(self) -> None:
        self._stages: defaultdict[str, _StageStatistics] = defaultdict(_StageStatistics)
        self._lock = threading.Lock()

    def time_function(self, name: str, function: Callable[P, T], workers: int = 1) -> Callable[P, T]:
        stage = self._stages[name]
        stage.workers = workers

        def timed_function(*args: P.args, **kwargs: P.kwargs) -> T:
            start_time = time.perf_counter()
            result = function(*args, **kwargs)
            elapsed = time.perf_counter() - start_time
            with self._lock:
                stage.busy_seconds += elapsed
            return result

        return timed_function

    def time_iterator(self, name: str, items: Iterable[T]) -> Iterator[T]:
        iterator = iter(items)
        return iter(self.time_function(name, lambda: next(iterator)), None)

    def record_depth(self, name: str, depth: int, capacity: int) -> None:
        stage = self._stages[name]
        stage.depth_sum, stage.put_count, stage.capacity = (
            stage.depth_sum + depth,
            stage.put_count + 1,
            capacity,
        )

    def to_json(self, frame_count: int) -> dict[str, dict[str, float]]:
        return {
            name: {
                "ms_per_frame": round(1000 * stage.busy_seconds / max(frame_count, 1), 3),
                "workers": stage.workers,
                "mean_queue_depth": round(stage.depth_sum / max(stage.put_count, 1), 2),
                "queue_capacity": stage.capacity,
            }
            for name, stage in self._stages.items()
        }
