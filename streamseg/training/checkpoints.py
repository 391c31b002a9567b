"""Versioned checkpoint files."""

import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from streamseg.errors import StreamsegError
from streamseg.system.files import write_atomically

FORMAT_VERSION = 2

Checkpoint = dict[str, Any]


def get_run_paths(stem: Path) -> tuple[Path, Path]:
    """Return the paths of a training loop's checkpoint and HTML report."""
    return stem.with_name(f"{stem.name}.checkpoint"), stem.with_name(f"{stem.name}.html")


class CheckpointStore:
    """Loads and saves the checkpoints of one run: its networks, folds and teachers.

    The format version determines the train/validation split, so a run keeps the version that it started with.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self._preloaded: dict[Path, Checkpoint] = {}
        self._format_version = FORMAT_VERSION
        if path := next(filter(Path.exists, paths), None):
            self._preloaded[path] = _read_checkpoint(path)
            self._format_version = self._preloaded[path]["format_version"]

    @property
    def split_videos(self) -> bool:
        """Whether file names divide a directory into videos. In version 1, a directory is one sequence."""
        return self._format_version > 1

    def load(self, path: Path) -> Checkpoint | None:
        """Return the checkpoint at `path`, or None if the file does not exist."""
        if path in self._preloaded:
            return self._preloaded.pop(path)
        return _read_checkpoint(path) if path.exists() else None

    def save(self, path: Path, checkpoint: Checkpoint) -> None:
        with write_atomically(path) as temporary_path:
            torch.save(checkpoint | {"format_version": self._format_version}, temporary_path)


def _read_checkpoint(path: Path) -> Checkpoint:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise StreamsegError(f"cannot read {path}; delete it to start again") from error
    if not isinstance(checkpoint, dict):
        raise StreamsegError(f"{path} is not a streamseg checkpoint; delete it to start again")
    version = checkpoint.setdefault("format_version", 1)  # version 1 did not store its number
    if version not in range(1, FORMAT_VERSION + 1):
        raise StreamsegError(
            f"{path} has format version {version!r}; this streamseg reads versions 1 to {FORMAT_VERSION}. "
            "Upgrade streamseg, or delete the file to start again"
        )
    return checkpoint
