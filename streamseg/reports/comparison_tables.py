"""A comparison as a CSV, Markdown or LaTeX table, with one row per result."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from streamseg.errors import create_choice_error
from streamseg.reports.formatting import Scores, format_interval
from streamseg.reports.rendering import MISSING
from streamseg.reports.spreadsheets import write_csv
from streamseg.system.files import write_atomically

# The heading and the format specification of each metric.
_METRICS = {
    "dice": ("Dice", ".3f"),
    "iou": ("IoU", ".3f"),
    "precision": ("Precision", ".3f"),
    "recall": ("Recall", ".3f"),
    "box_ap": ("Box AP", ".3f"),
    "box_ap50": ("Box AP50", ".3f"),
    "false_alarm_rate": ("False alarms", ".1%"),
}
DIFFERENCE_FORMATS = {"dice": "+.4f", "false_alarm_rate": "+.1%"}
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After \\ or a rule, LaTeX would parse these as an argument.
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        MISSING: "--",
    }
)


class _Column(NamedTuple):
    key: str
    heading: str
    format_spec: str
    cells: list[tuple[float | None, list[float] | None]]  # each result's value and interval


def get_table_writer(path: Path) -> Callable[[Scores], None]:
    """Return a function that writes a comparison to `path`, in the format that its suffix selects."""
    writers = {".csv": _write_csv_table, ".md": _write_markdown_table, ".tex": _write_latex_table}
    if (writer := writers.get(path.suffix.lower())) is None:
        raise create_choice_error("table suffix", path.suffix, writers)
    return partial(writer, path)


def format_table_rows(comparison: Scores, metrics: Iterable[str] = _METRICS) -> list[list[str]]:
    """Return the headings, and then each result's label and "value (low to high)" cells, unescaped."""
    columns = list(_create_columns(comparison, metrics))
    rows = [["Model", *(f"{column.heading} (95% CI)" for column in columns)]]
    for index, result in enumerate(comparison["results"]):
        label = "".join(character if character.isprintable() else " " for character in result["label"])
        rows.append([label, *(_format_cell(*column.cells[index], column.format_spec) for column in columns)])
    return rows


def _create_columns(comparison: Scores, metrics: Iterable[str]) -> Iterator[_Column]:
    for name in metrics:
        cells = [(result[name], result["intervals"][name]) for result in comparison["results"]]
        if all(value is None for value, _ in cells):
            continue
        heading, format_spec = _METRICS[name]
        yield _Column(name, heading, format_spec, cells)
        if name in DIFFERENCE_FORMATS:
            cells = [(pair[name]["difference"], pair[name]["interval"]) for pair in comparison["differences"]]
            yield _Column(
                f"{name}_difference", "Difference", DIFFERENCE_FORMATS[name], [(None, None), *cells]
            )


def _format_cell(value: float | None, interval: list[float] | None, format_spec: str) -> str:
    def format_value(number: float | None) -> str:
        return MISSING if number is None else format(number, format_spec)

    return format_value(value) + (f" ({format_interval(interval, format_value)})" if interval else "")


def _write_csv_table(path: Path, comparison: Scores) -> None:
    header, rows = ["model"], [[result["label"]] for result in comparison["results"]]
    for column in _create_columns(comparison, _METRICS):
        header += [column.key, f"{column.key}_low", f"{column.key}_high"]
        for row, (value, interval) in zip(rows, column.cells, strict=True):
            row += [value, *(interval or (None, None))]
    write_csv(path, header, rows)


def _write_markdown_table(path: Path, comparison: Scores) -> None:
    headings, *rows = format_table_rows(comparison)
    rows = [[re.sub(r"[\\`*_\[\]<>|&~$:@]", r"\\\g<0>", label), *cells] for label, *cells in rows]
    alignments = ["---", *["---:"] * (len(headings) - 1)]
    _write_lines(path, (f"| {' | '.join(row)} |" for row in (headings, alignments, *rows)))


def _write_latex_table(path: Path, comparison: Scores) -> None:
    headings, *rows = (
        [cell.translate(_LATEX_ESCAPES) for cell in row] for row in format_table_rows(comparison)
    )
    rows = [[label, *(re.sub(r"[+-](?=\d)", r"$\g<0>$", cell) for cell in cells)] for label, *cells in rows]
    heading_line, *lines = (" & ".join(row) + r" \\" for row in (headings, *rows))
    begin = r"\begin{tabular}{l" + "r" * (len(headings) - 1) + "}"
    _write_lines(
        path, [begin, r"\toprule", heading_line, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}"]
    )


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
