"""Atomic and incremental writes, so that an unfinished file never has a finished file's name."""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamseg.errors import StreamsegError, UsageError

PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    # The stem is shortened, so that the temporary name fits wherever the final name does.
    temporary_path = path.with_name(f".{path.stem[:40]}.{secrets.token_hex(4)}{path.suffix}")
    try:
        yield temporary_path
        _replace_file(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_incrementally(path: Path) -> Iterator[Path]:
    """Like `write_atomically`, but after a failure the data remains, as `name.partial.ext`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = create_partial_file(path)
    previous_id = _get_file_id(path) if path.exists() else None
    try:
        yield partial_path
        if path.exists() and _get_file_id(path) != previous_id:
            raise StreamsegError(f"another process wrote {path} during this run")
        _replace_file(partial_path, path)
    except BaseException as error:
        if partial_path.stat().st_size:
            error.add_note(f"the partial output is in {partial_path}")
        else:
            partial_path.unlink()
        raise


def create_partial_file(path: Path) -> Path:
    """Create `name.partial.ext`, numbered if it exists: that may be a live procedure's only copy."""
    return create_numbered_file(
        lambda n: path.with_name(f"{path.stem}.partial{n if n > 1 else ''}{path.suffix}")
    )


def create_numbered_file(get_path: Callable[[int], Path]) -> Path:
    """Create the first of `get_path(1)`, `get_path(2)`, … that does not exist."""
    number = 1
    while True:
        with suppress(FileExistsError):
            get_path(number).touch(exist_ok=False)
            return get_path(number)
        number += 1


def _replace_file(new_path: Path, path: Path) -> None:
    with suppress(OSError):  # a file that was private stays so
        shutil.copymode(path, new_path)
    new_path.replace(path)


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def check_outputs(
    outputs: Iterable[Path | None],
    *,
    force: bool,
    inputs: Iterable[Path] = (),
    directories: Iterable[Path | None] = (),
) -> None:
    """Raise if an output is unwritable, is an input, or exists without `force`. None is skipped."""
    requested = [(path, False) for path in outputs if path] + [(path, True) for path in directories if path]
    if any(str(path) == "-" for path, _ in requested):
        raise UsageError("outputs cannot go to standard output; give a path instead of -")
    resolved_paths = [path.resolve() for path, _ in requested]
    if repeated := [candidate for candidate in resolved_paths if resolved_paths.count(candidate) > 1]:
        raise UsageError(f"{repeated[0]} is given for two outputs")
    for (path, is_directory), resolved_path in zip(requested, resolved_paths, strict=True):
        if not is_directory and any(resolved_path in other.parents for other in resolved_paths):
            raise UsageError(f"{path} is given both as an output file and as another output's directory")
    existing = {_get_file_id(path): path for path, _ in requested if path.exists()}
    for source in inputs if existing else ():
        for candidate in (source, source.resolve().parent):
            if conflict := existing.get(_get_file_id(candidate)):
                relation = "is" if candidate is source else "contains"
                raise StreamsegError(f"{conflict} {relation} the input, which is never replaced")
    for path, directory in requested:
        _check_writable(path, force=force, directory=directory)


def _get_file_id(path: Path) -> tuple[int, int]:
    """Return an id that is equal for every link and path to the same file."""
    file_stat = path.stat()
    return file_stat.st_dev, file_stat.st_ino


def _check_writable(path: Path, *, force: bool, directory: bool) -> None:
    if path.exists():
        if not (path.is_dir() if directory else path.is_file()):
            raise StreamsegError(
                f"cannot write {path}: it is not a {'directory' if directory else 'regular file'}"
            )
        if not force and (not directory or any(path.iterdir())):
            raise StreamsegError(f"{path} already exists; pass --force to replace it")
    parent = next(
        candidate
        for candidate in (path, *path.absolute().parents)[not directory :]
        if os.path.lexists(candidate)
    )
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise StreamsegError(f"cannot write {path}: {parent} is not a writable directory")
    # Permissions do not tell whether the file system accepts new files, or these names.
    try:
        with tempfile.TemporaryDirectory(prefix=".streamseg-", dir=parent) as probe_directory:
            for name in path.absolute().parts[len(parent.absolute().parts) :]:
                Path(probe_directory, name).mkdir(exist_ok=True)
    except OSError as error:
        raise StreamsegError(f"cannot write {path}: {error.strerror}") from error
