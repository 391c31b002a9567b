"""Small real videos, and watching a batch from outside."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from streamseg.types import Result
from streamseg.video.sinks import open_video_sink
from streamseg.video.synthetic_source import SyntheticSource

WAIT_SECONDS = 120  # workers take longer to start than a single run
BATCH = [sys.executable, "-m", "streamseg", "batch"]


def write_clip(path, frames=6):
    source = SyntheticSource(frames, 160, 128)
    with open_video_sink(path, source) as write:
        for frame in source.frames():
            write(Result(frame, frame.picture.bounds, frame.picture.bounds, (), None), frame.picture)
    return path


def create_environment():
    return os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}


@contextmanager
def start_batch(*arguments):
    with subprocess.Popen(
        [*BATCH, *map(str, arguments)], env=create_environment(), stderr=subprocess.PIPE, text=True
    ) as batch:
        try:
            yield batch
        finally:
            batch.kill()


def list_descendants(pid):
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, listing.read_text().split()):
            yield child
            yield from list_descendants(child)


def find_log_writer(log, excluded_pids=()):
    """The process under this one that is part of the way through writing `log`, if there is one."""
    partial = log.with_suffix(".partial.jsonl")
    with suppress(OSError):  # files and processes come and go
        if partial.stat().st_size:
            for pid in set(list_descendants(os.getpid())) - set(excluded_pids):
                if any(link.readlink() == partial for link in Path(f"/proc/{pid}/fd").iterdir()):
                    return pid
    return None


def read_files(directory, pattern):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob(pattern)}
