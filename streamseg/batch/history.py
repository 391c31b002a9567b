"""The videos of earlier commands on the same output directory, which stay in its index."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from streamseg.batch.jobs import STATE_DIRECTORY, SUFFIXES, JobResult
from streamseg.batch.records import FORMAT_VERSION, read_records
from streamseg.system.files import write_json

_UNFINISHED_FILE = ".unfinished.json"  # hidden files are never inputs, so no record has this name


@dataclass(frozen=True)
class IndexEntry:
    source: Path
    result: JobResult


def read_history(output_directory: Path) -> dict[str, IndexEntry]:
    """Return an entry, by name, for each video that has results or that still needs processing."""
    entries = {}
    for name, record in read_records(output_directory):
        is_done = "figures" in record and (output_directory / f"{name}{SUFFIXES['report']}").is_file()
        result = (
            JobResult(name, "unchanged", figures=record["figures"]) if is_done else JobResult(name, "waiting")
        )
        entries[name] = IndexEntry(Path(record["source"]), result)
    # A missing or damaged file loses only the causes of earlier failures.
    with suppress(OSError, KeyError, TypeError, ValueError):
        for row in json.loads((output_directory / STATE_DIRECTORY / _UNFINISHED_FILE).read_bytes())[
            "entries"
        ]:
            entry = IndexEntry(Path(row["source"]), JobResult(**row["outcome"]))
            recorded_entry = entries.get(entry.result.name)
            if not recorded_entry or recorded_entry.result.status != "unchanged":
                entries[entry.result.name] = entry
    return {
        name: entry
        for name, entry in entries.items()
        if entry.result.status == "unchanged" or entry.source.exists()
    }


def write_history(output_directory: Path, entries: Iterable[IndexEntry]) -> None:
    """Store the entries that have no record of a finished run."""
    rows = [
        {"source": str(entry.source), "outcome": asdict(entry.result)}
        for entry in entries
        if entry.result.status not in ("done", "unchanged")
    ]
    write_json(
        output_directory / STATE_DIRECTORY / _UNFINISHED_FILE,
        {"format_version": FORMAT_VERSION, "entries": rows},
    )
