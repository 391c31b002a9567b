"""The review file of a run, before any decision. The report's script fills it in, and `extract` reads it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from streamseg.video.source import Source

REVIEW_FORMAT = "streamseg-review"
REVIEW_FORMAT_VERSION = 1
_SAMPLE_COUNT = 16  # of a source's files, and of the blocks in each file
_BLOCK_BYTES = 16_384
_TIME_FIELDS = ("first_seconds", "best_seconds", "last_seconds")


class SourceIdentity(NamedTuple):
    fingerprint: str | None  # None for a camera, a stream or a pipe, which cannot be read again
    fps: float


def identify_source(source: Source) -> SourceIdentity:
    return SourceIdentity(compute_file_fingerprint(source.files), float(source.rate))


def compute_file_fingerprint(files: Sequence[Path]) -> str | None:
    """Hash the sizes and evenly spaced blocks of `files`. Renaming or moving them keeps the result."""
    if not files:
        return None
    digest = hashlib.sha256(str(len(files)).encode())
    for path in files[:: max(len(files) // _SAMPLE_COUNT, 1)]:
        if not path.is_file():  # the run reports an unreadable image
            continue
        size = path.stat().st_size
        digest.update(str(size).encode())
        with path.open("rb") as file:
            for offset in range(0, size, max(size // _SAMPLE_COUNT, _BLOCK_BYTES)):
                file.seek(offset)
                digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()


def create_review(summary: Mapping[str, Any], name: str, identity: SourceIdentity) -> dict[str, Any]:
    """Return a review in which every finding of `summary` is undecided. `name` is the source's."""
    findings = [
        {field: finding[field] for field in ("id", *_TIME_FIELDS)}
        | {"decision": None, "merged_into": None, "note": ""}
        for finding in summary["findings"]
    ]
    # Ids have a meaning only within one list of findings.
    findings_digest = hashlib.sha256(json.dumps(findings).encode()).hexdigest()
    return {
        "format": REVIEW_FORMAT,
        "format_version": REVIEW_FORMAT_VERSION,
        "source": {"name": name, "stills": summary["stills"], **identity._asdict()},
        "model": {"name": summary["model"], "sha256": summary["model_sha256"]},
        "settings": summary["settings"],
        "findings_sha256": findings_digest,
        "caecum_seconds": None,
        "withdrawal_seconds": None,
        "missed": [],
        "findings": findings,
    }
