"""Builds the rows of a batch's index, and writes its files."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from streamseg.batch.history import IndexEntry, write_history
from streamseg.batch.jobs import INDEX_CSV, INDEX_HTML, SUFFIXES, BatchConfig, JobResult
from streamseg.reports.batch_index import write_batch_index
from streamseg.reports.spreadsheets import write_csv

_METRIC_COLUMNS = (
    "duration_seconds",
    "findings",
    "top_confidence",
    "frames_analysed",
    "damaged_frames",
    "fps",
    "engine",
)
_FILE_COLUMNS = {"report": "report", "overlay": "output", "log": "log", "summary": "summary"}


def write_index(
    config: BatchConfig, entries: Mapping[str, IndexEntry], directories: Collection[Path]
) -> None:
    """Write the report and the CSV file. `directories` are removed from the paths in error messages."""
    write_history(config.directory, entries.values())
    prefixes = sorted((f"{path}{os.sep}" for path in directories if path.name), key=len, reverse=True)
    rows = [_create_row(entries[name].result, prefixes) for name in sorted(entries, key=Path)]
    write_csv(config.directory / INDEX_CSV, list(rows[0]), (row.values() for row in rows))
    write_batch_index(config.directory / INDEX_HTML, rows, INDEX_CSV)


def _remove_directories(message: str, prefixes: list[str]) -> str:
    """Remove directories from `message`: they are often named after users or patients."""
    for prefix in prefixes:  # these may contain spaces, unlike what the pattern below matches
        message = message.replace(prefix, "")
    return re.sub(r"""(?<![^\s'"(:])(?:[A-Za-z]:)?[\\/]+(?:[^\s\\/]+[\\/]+)+""", "", message)


def _create_row(result: JobResult, prefixes: list[str]) -> dict[str, Any]:
    is_done = result.status in ("done", "unchanged")
    file_columns = _FILE_COLUMNS | ({"overlay": "subtitles"} if result.figures.get("subtitles") else {})
    return (
        {"video": result.name, "status": "done" if is_done else result.status}
        | {name: result.figures.get(name) for name in _METRIC_COLUMNS}
        | {name: result.name + SUFFIXES[kind] if is_done else None for name, kind in file_columns.items()}
        | ({"report": result.name + SUFFIXES["report"]} if result.has_partial_report else {})
        | {"cause": result.cause and _remove_directories(result.cause, prefixes)}
    )
