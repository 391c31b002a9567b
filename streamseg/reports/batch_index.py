"""The HTML index of a batch."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from streamseg.reports.procedure import format_time
from streamseg.reports.rendering import write_html


def write_batch_index(path: Path, rows: Sequence[Mapping[str, Any]], csv_name: str) -> None:
    """Write the index to `path`. `rows` are those of the CSV file `csv_name`, in the same directory."""
    write_html(
        path,
        "batch.html",
        rows=rows,
        name=path.parent.name,
        spreadsheet=csv_name,
        clock=format_time,
        url=lambda name: quote(os.fsencode(name)),
    )
