"""Reading and validation of the review file that a procedure's report saves."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamseg.errors import StreamsegError
from streamseg.reports.review import REVIEW_FORMAT, REVIEW_FORMAT_VERSION

_NONE = type(None)


@dataclass(frozen=True)
class ReviewedFinding:
    id: int
    first_seconds: float
    best_seconds: float
    last_seconds: float
    decision: str | None  # "accepted" or "rejected"; for a merged finding, that of its target
    merged_into: int | None
    note: str


@dataclass(frozen=True)
class MissedPolyp:
    seconds: float
    note: str


@dataclass(frozen=True, kw_only=True)
class Review:
    source_name: str
    source_fingerprint: str | None
    fps: float
    stills: bool
    model_name: str
    model_sha256: str | None
    settings: dict[str, Any]
    findings: tuple[ReviewedFinding, ...]
    missed: tuple[MissedPolyp, ...]


def read_review(path: Path) -> Review:
    """Raise StreamsegError with the cause if `path` is not a complete review of a supported version."""
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StreamsegError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise StreamsegError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(document, dict) or document.get("format") != REVIEW_FORMAT:
        raise StreamsegError(f"{path} is not a review; create one with Save review in a report")
    if (version := document.get("format_version")) != REVIEW_FORMAT_VERSION:
        raise StreamsegError(
            f"{path} has format_version {version!r}, and this streamseg reads {REVIEW_FORMAT_VERSION}"
        )
    try:
        return _parse_review(document)
    except ValueError as error:
        raise StreamsegError(f"{path} is damaged: {error}") from error


def _parse_review(document: dict[str, Any]) -> Review:
    source, model = _get_field(document, "source", dict), _get_field(document, "model", dict)
    records = _get_field(document, "findings", list)
    root_decisions = {
        _get_field(record, "id", int): _get_field(record, "decision", str, _NONE)
        for record in records
        if _get_field(record, "merged_into", int, _NONE) is None
    }
    return Review(
        source_name=_get_field(source, "name", str),
        source_fingerprint=_get_field(source, "fingerprint", str, _NONE),
        fps=_get_number(source, "fps"),
        stills=_get_field(source, "stills", bool),
        model_name=_get_field(model, "name", str),
        model_sha256=_get_field(model, "sha256", str, _NONE),
        settings=_get_field(document, "settings", dict),
        findings=tuple(_parse_finding(record, root_decisions) for record in records),
        missed=tuple(
            MissedPolyp(_get_number(record, "seconds"), _get_field(record, "note", str))
            for record in _get_field(document, "missed", list)
        ),
    )


def _parse_finding(record: dict[str, Any], root_decisions: dict[int, str | None]) -> ReviewedFinding:
    finding_id, merged_into = _get_field(record, "id", int), record["merged_into"]
    if (root_id := finding_id if merged_into is None else merged_into) not in root_decisions:
        raise ValueError(f"finding {finding_id} has merged_into {merged_into}, which is missing or merged")
    if (decision := root_decisions[root_id]) not in (None, "accepted", "rejected"):
        raise ValueError(f"finding {root_id} has decision {decision!r}; valid: accepted, rejected, null")
    first, best, last = (_get_number(record, f"{name}_seconds") for name in ("first", "best", "last"))
    if not first <= best <= last:
        raise ValueError(f"finding {finding_id} has best_seconds {best} outside {first} to {last}")
    note = _get_field(record, "note", str)
    return ReviewedFinding(finding_id, first, best, last, decision, merged_into, note)


def _get_field(record: object, key: str, *valid_types: type) -> Any:
    if not isinstance(record, dict) or key not in record:
        raise ValueError(f"{key} is missing")
    if type(record[key]) not in valid_types:
        raise ValueError(f"{key} must be of type {valid_types[0].__name__}, not {record[key]!r:.40}")
    return record[key]


def _get_number(record: object, key: str) -> float:
    if not 0 <= (value := _get_field(record, key, float, int)) < math.inf:
        raise ValueError(f"{key} must be finite and at least 0, not {value}")
    return float(value)
