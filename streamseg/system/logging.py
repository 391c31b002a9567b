"""The library's logger. Only the command line attaches a handler to it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("streamseg")


class _ConsoleHandler(logging.Handler):
    """Writes through the progress bars' console, so that a message does not overwrite a bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from streamseg.system.progress import console

        console.print(self.format(record))


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the logger's messages of level INFO and above inside the block."""
    handler, previous_level = _ConsoleHandler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
        logger.removeHandler(handler)
