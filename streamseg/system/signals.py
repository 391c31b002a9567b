"""Graceful shutdown on SIGINT and SIGTERM."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

DEBOUNCE_SECONDS = 0.5  # some programs signal a process and then its group


@contextmanager
def handle_stop_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on the first signal, and the previous handler on a later one. Main thread only."""
    first_signal_time = None

    def handle_signal(signal_number: int, _: object) -> None:
        nonlocal first_signal_time
        if first_signal_time is None:
            first_signal_time = time.monotonic()
            stop()
        elif time.monotonic() - first_signal_time > DEBOUNCE_SECONDS:
            signal.signal(signal_number, previous_handlers[signal_number])
            signal.raise_signal(signal_number)

    previous_handlers = {
        int(signal_number): signal.signal(signal_number, handle_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
