"""Errors whose message is written for the user."""

import re
from collections.abc import Collection, Iterable, Sequence


class StreamsegError(Exception):
    """An operation failed, and the message names the cause. The command line exits with 1.

    Args:
        message: The cause. Stream URLs that may hold credentials are redacted.
    """

    def __init__(self, message: str) -> None:
        # A stream's URL that was given in place of a file may hold a password or a token.
        super().__init__(re.sub(r"(?i)\b(rt[sm]ps?|https?|srt|tcp|udp):/\S*[@=]\S*", r"\1://…", message))


class UsageError(StreamsegError, ValueError):
    """An argument is unknown or invalid. Also a `ValueError`. The command line exits with 2."""


def create_choice_error(kind: str, value: object, valid_values: Iterable[str]) -> UsageError:
    """Create the error for a `value` that is not one of `valid_values`."""
    return UsageError(f"unknown {kind} {value!r}; choose from: {', '.join(valid_values)}")


def format_names(names: Iterable[object], max_count: int = 5) -> str:
    """Join at most `max_count` names for a message."""
    items = list(map(str, names))
    return ", ".join(items[:max_count]) + (
        f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    )


def format_install_command(extra: str) -> str:
    """Return the commands that install `extra`. streamseg is not on PyPI, so they name a clone."""
    pip_command = f"pip install '.[{extra}]'"
    if extra == "crf":  # pydensecrf2's own build requirements do not compile on Python 3.14
        pip_command = "pip install 'cython>=3.1' setuptools && pip install --no-build-isolation pydensecrf2"
    return f"in streamseg's clone, run `uv sync --inexact --extra {extra}` or `{pip_command}`"


def check_keys(keys: Iterable[str], valid_values: Collection[str]) -> None:
    if unknown_keys := sorted(set(keys).difference(valid_values)):
        raise ValueError(f"unknown key {unknown_keys[0]!r}; valid keys: {', '.join(valid_values)}")


def raise_combined_error(messages: Sequence[str], max_count: int = 10) -> None:
    """Raise one error with the first `max_count` of `messages`, if there are any."""
    if messages:
        remainder = [f"and {len(messages) - max_count:,} more"] * (len(messages) > max_count)
        raise StreamsegError("; ".join([*messages[:max_count], *remainder]))


def describe_failure(error: BaseException) -> str:
    """Return one message that names the cause of `error`, without a traceback."""
    if isinstance(error, StreamsegError):
        message = str(error)
    elif isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    else:
        message = f"{type(error).__name__}: {error}"
    return "; ".join([message, *getattr(error, "__notes__", ())])
