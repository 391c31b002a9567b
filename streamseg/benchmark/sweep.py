"""Parsing and expansion of benchmark parameter sweeps."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from streamseg.errors import UsageError, create_choice_error
from streamseg.video.images import check_size

AXES = ("model", "engine", "tta", "crf", "size")
MAX_CASES = 256
_SWITCHES: dict[str, dict[str, bool | str]] = {
    "tta": {"off": False, "on": True},
    "crf": {"off": False, "on": True, "dense": "dense"},
}


def parse_sweep(terms: Sequence[str]) -> dict[str, list[Any]]:
    """Parse terms such as "tta=off,on"."""
    sweep: dict[str, list[Any]] = {}
    for term in terms:
        axis, _, values = term.partition("=")
        for value in values.split(","):
            choices = _SWITCHES.get(axis)
            if choices and value not in choices:
                raise create_choice_error(f"value of {axis}", value, choices)
            sweep.setdefault(axis, []).append(choices[value] if choices else value)
    return sweep


def list_cases(sweep: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    count = 1
    for axis, values in sweep.items():
        if axis not in AXES:
            raise create_choice_error("sweep axis", axis, AXES)
        count *= len(values)
    if not 0 < count <= MAX_CASES:
        raise UsageError(f"the sweep has {count} combinations; it may have from 1 to {MAX_CASES}")
    for size in sweep.get("size", ()):
        parse_size(size)
    return [dict(zip(sweep, values, strict=True)) for values in product(*sweep.values())]


def parse_size(size: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d{1,4})[x×]([1-9]\d{1,4})", size)):
        raise UsageError(f"a size must be WIDTHxHEIGHT, such as 1920x1080, not {size!r}")
    check_size(int(match[1]), int(match[2]), "the size")
    return int(match[1]), int(match[2])
