"""The HTML report of an evaluation."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from streamseg.reports import evaluation_charts as charts
from streamseg.reports import formatting
from streamseg.reports.formatting import Scores, format_model_label
from streamseg.reports.rendering import encode_jpeg_uri, write_html

MAX_TIMELINES = 60


def _remove_parent_directories(scores: Scores) -> Scores:
    """Reports are shared, and parent directories are often named after users or patients."""
    root, predictions = Path(scores["dataset"]), scores.get("predictions")
    return {
        **scores,
        "dataset": root.name,
        "unread": [Path(path).relative_to(root).as_posix() for path in scores["unread"]],
        "predictions": predictions and Path(predictions).resolve().name,
    }


def write_evaluation_report(
    path: Path, scores: Scores, protocol_summary: str, worst_frames: Iterable[dict[str, Any]]
) -> None:
    scores = _remove_parent_directories(scores)
    # Videos with no Dice come last, those with the most false alarms first among them.
    videos = sorted(
        scores["videos"],
        key=lambda video: (video["dice"] is None, video["dice"] or 0, -(video["false_alarm_rate"] or 0)),
    )
    chart = charts.plot_dice_distribution if scores["stills"] else charts.plot_dice_over_time
    lesions = scores["lesions"]
    headline = "Unseen frames" if scores["seen"] else "Scores"
    write_html(
        path,
        "evaluation.html",
        scores=scores,
        model_label=format_model_label(scores),
        formatting=formatting,
        protocol=protocol_summary,
        groups={
            name: group
            for name, group in ((headline, scores), ("Seen frames", scores["seen"]))
            if group and group["frames"]
        },
        timelines=[(video, chart(video)) for video in videos[: 0 if scores["box_only"] else MAX_TIMELINES]],
        lesion_curve=lesions["count"] and lesions["curve"] and charts.plot_lesion_recall(lesions["curve"]),
        roc=scores["roc"] and charts.plot_roc(scores["roc"]),
        worst_frames=[frame | {"src": encode_jpeg_uri(frame["rgb"])} for frame in worst_frames],
    )
