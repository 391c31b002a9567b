"""The HTML report of one procedure."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from streamseg.reports.rendering import write_html
from streamseg.reports.review import SourceIdentity, create_review
from streamseg.reports.snapshots import MAX_SNAPSHOTS, Snapshot
from streamseg.video.source import DEFAULT_RATE

_FINDING_FIELDS = ("score", "confidence", "frames", "share_of_picture")
_UNKNOWN_SOURCE = SourceIdentity(None, float(DEFAULT_RATE))


def write_report(
    path: Path,
    summary: Mapping[str, Any],
    snapshots: Mapping[int, Snapshot],
    video: Path | None,
    *,
    identity: SourceIdentity = _UNKNOWN_SOURCE,
    index: Path | None = None,
) -> None:
    """Write the report. `video` (the overlay) and `index` (a batch's) are linked by relative URLs."""
    # Not the whole path: directories are often named after patients.
    name = PurePath(summary["source"]).name or summary["source"]
    if index and path.parent.is_relative_to(index.parent):  # the index shows these directories too
        name = (path.parent.relative_to(index.parent) / name).as_posix()
    details: dict[int, dict[str, Any]] = {
        finding["id"]: {field: finding[field] for field in _FINDING_FIELDS}
        | {"name": finding["best_name"] if summary["stills"] else None}
        | {"has_images": finding["id"] in snapshots}
        for finding in summary["findings"]
    }
    ids_by_score = sorted(snapshots, key=lambda finding_id: -details[finding_id]["score"])
    write_html(
        path,
        "procedure.html",
        summary=summary,
        name=name,
        review=create_review(summary, name, identity),
        details=details,
        snapshots={finding_id: snapshots[finding_id] for finding_id in ids_by_score},
        max_snapshots=MAX_SNAPSHOTS,
        video=_create_relative_url(video, path.parent) if video else None,
        index=_create_relative_url(index, path.parent) if index else None,
        duration=summary["duration_seconds"] or 1.0,
        clock=format_time,
    )


def format_time(seconds: float, *, tenths: bool = False) -> str:
    """Format a time as 4:07 or 1:04:07."""
    whole, tenth = divmod(int(max(seconds, 0) * 10 + 1e-4), 10)
    hours, minutes = divmod(whole // 60, 60)
    text = f"{hours}:{minutes:02}:{whole % 60:02}" if hours else f"{minutes}:{whole % 60:02}"
    return f"{text}.{tenth}" if tenths else text


def _create_relative_url(target: Path, directory: Path) -> str | None:
    """Return the URL of `target` relative to `directory`, so that both can be moved together.

    None if they are on different drives, since a report holds no absolute path.
    """
    target, directory = target.resolve(), directory.resolve()
    if target.drive != directory.drive:
        return None
    return quote(os.fsencode(Path(os.path.relpath(target, directory)).as_posix()))
