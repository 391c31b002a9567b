"""Terminal tables for `streamseg eval` and `streamseg compare`."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from streamseg.reports.comparison_tables import DIFFERENCE_FORMATS, format_table_rows
from streamseg.reports.formatting import (
    Scores,
    format_interval,
    format_method_rows,
    format_model_label,
    format_overlap_note,
    format_score_rows,
    format_setting,
    get_main_metrics,
)
from streamseg.reports.rendering import MISSING, format_number, format_percent

_VARIANTS = {"plain": "neither", "crf": "CRF", "tta": "TTA", "both": "CRF + TTA"}


def print_scores(scores: Scores) -> None:
    print(f"{format_model_label(scores)}, {scores['protocol']} protocol")
    for name, value in format_method_rows(scores).items():
        print(f"  {name}: {value}")
    seen = ["Seen"] if scores["seen"] else []
    columns = get_main_metrics(scores)
    _print_table(
        [
            "Set" if scores["stills"] else "Video",
            "Frames",
            "With polyp",
            *seen,
            *columns.values(),
            "False alarms",
        ],
        (
            [
                video["name"],
                *(
                    format_number(video[name], 0)
                    for name in ["frames", "polyp_frames", *["seen_frames"] * len(seen)]
                ),
                *(format_number(video[name]) for name in columns),
                format_percent(video["false_alarm_rate"]),
            ]
            for video in scores["videos"]
        ),
    )
    if scores["frames"]:
        frames = f"{scores['frames']:,} {'unseen ' if seen else ''}frames"
        _print_table([f"Over {frames}", scores["protocol"], "95% interval"], format_score_rows(scores))
    print(format_overlap_note(scores))
    if seen:
        name, label = next(iter(columns.items()))
        values = (format_number(scores[group][name]) for group in ("seen", "all_frames"))
        print(f"{label} is {next(values)} on the seen frames, and {next(values)} on all frames.")


def print_comparison(comparison: Scores) -> None:
    labels = [result["label"] for result in comparison["results"]]
    for label, differences in zip(labels[1:], comparison["differences"], strict=True):
        print(f"A: {labels[0]}\nB: {label}\n{comparison['protocol']} protocol")
        _print_differences(differences, "images" if comparison["stills"] else "videos")
    if len(labels) > 2:
        heading, *rows = format_table_rows(comparison, DIFFERENCE_FORMATS)
        _print_table(heading, rows)
    if excluded_count := comparison["seen_frames_left_out"]:
        print(f"Left out: {excluded_count:,} frames that one of the models has seen.")


def _print_differences(comparison: Scores, units: str) -> None:
    if setting_differences := comparison["setting_differences"]:
        _print_table(
            ["Settings that differ", "A", "B"],
            ([name, *map(_format_setting, values)] for name, values in setting_differences.items()),
        )
    for name, title, format_value in (
        ("dice", "Dice", format_number),
        ("false_alarm_rate", "False alarms", format_percent),
    ):
        if (overall := comparison[name])["difference"] is None:
            continue
        parts = [(video["name"], video[name]) for video in comparison["videos"]]
        _print_table(
            [title, "A", "B", "B - A", "95% interval"],
            (
                [
                    part,
                    format_value(difference["first"]),
                    format_value(difference["second"]),
                    *_format_difference(difference, name),
                ]
                for part, difference in [*parts, ("Overall", overall)]
                if difference["difference"] is not None
            ),
        )
        print(
            f"B is higher on {overall['higher']:,} and lower on {overall['lower']:,} of the {units}.",
            _format_significance(overall),
        )


def print_ablation(ablation: Scores) -> None:
    plain = ablation["results"]["plain"]
    print(f"{format_model_label(plain)} on {plain['dataset']}, {ablation['protocol']} protocol")
    changes = {
        name: _format_difference(difference["dice"], "dice")
        for name, difference in ablation["differences"].items()
    }
    _print_table(
        ["With", "Dice", "Change", "95% interval", "False alarms"],
        (
            [
                _VARIANTS[name],
                format_number(scores["dice"], 4),
                *changes.get(name, ("", "")),
                format_percent(scores["false_alarm_rate"]),
            ]
            for name, scores in ablation["results"].items()
        ),
    )
    print(format_overlap_note(plain))


def _format_setting(value: object) -> str:
    # 20 characters identify a digest, and keep the table within a terminal's width.
    return MISSING if value is None else format_setting(value)[:20]


def _format_difference(difference: Scores, score: str) -> tuple[str, str]:
    def format_signed(value: float | None) -> str:
        return MISSING if value is None else format(value, DIFFERENCE_FORMATS[score])

    return format_signed(difference["difference"]), format_interval(difference["interval"], format_signed)


def _format_significance(difference: Scores) -> str:
    if not (interval := difference["interval"]):
        return "There are too few for an interval."
    return f"The interval {'includes' if interval[0] <= 0 <= interval[1] else 'excludes'} zero."


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for position, heading in enumerate(headings):
        table.add_column(
            heading, justify="right" if position else "left", no_wrap=bool(position), overflow="fold"
        )
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False).print(table)
