"""Text formatting of results, shared by the terminal tables and the reports."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from streamseg.errors import format_names
from streamseg.reports.rendering import MISSING, format_number, format_percent

MIN_RELIABLE_VIDEO_COUNT = 10

Scores = Mapping[str, Any]  # an evaluation result, or one group of its metrics
Format = Callable[[float | None], str]


def format_pixels(value: float | None) -> str:
    return MISSING if value is None else f"{value:,.1f} px"


_METRIC_FORMATS: dict[str, tuple[str, Format]] = {
    "dice": ("Dice", format_number),
    "iou": ("IoU", format_number),
    "miou": ("mIoU, with background", format_number),
    "precision": ("Precision", format_number),
    "recall": ("Recall", format_number),
    "f2": ("F2", format_number),
    "thresholded_jaccard": ("Thresholded Jaccard", format_number),
    "roc_auc": ("ROC AUC", format_number),
    "hd95": ("Boundary distance, 95th percentile", format_pixels),
    "assd": ("Boundary distance, mean", format_pixels),
    "box_ap": ("Box AP", format_number),
    "box_ap50": ("Box AP50", format_number),
    "box_ap75": ("Box AP75", format_number),
    "lesion_recall": ("Lesion recall", format_number),
    "false_alarm_rate": ("False alarms, of clean frames", format_percent),
}
_SIZES = {"small": "under 1%", "medium": "1% to 10%", "large": "10% or more"}


def format_interval(interval: Sequence[float] | None, format_value: Format = format_number) -> str:
    return " to ".join(map(format_value, interval)) if interval else ""


def format_score_rows(group: Scores) -> Iterator[tuple[str, str, str]]:
    """Yield the label, value and interval of each metric in `group`."""
    for name, (label, format_value) in _METRIC_FORMATS.items():
        if group.get(name) is not None:
            interval = format_interval(group["intervals"].get(name), format_value)
            yield label, format_value(group[name]), interval
    yield from _format_lesion_rows(group.get("lesions") or {})
    if group["polyp_frames"]:
        localisation = group["localisation"]
        for name, label in {"precision": "precision", "recall": "recall", "f1": "F1", "f2": "F2"}.items():
            yield f"Localisation {label}", format_number(localisation[name]), ""
    if (reaction := group["reaction"]) and reaction["polyps"]:
        if reaction["median_ms"] is not None:
            yield "Reaction time, median", f"{reaction['median_ms']:,.0f} ms", ""
        yield "Polyps never found", f"{reaction['never_found']} of {reaction['polyps']}", ""
    if (events := group["false_alarm_events"]) and events["clean_minutes"]:
        for length, rate in events["per_minute"].items():
            duration_label = "any length" if length == "any" else f"{length.removesuffix('s')} s or more"
            yield f"False alarms a minute, {duration_label}", format_number(rate, 1), ""
    if group["flicker"] is not None:
        yield "Flicker", format_percent(group["flicker"]), ""
    subsets = {f"polyp {_SIZES[size]} of frame": subset for size, subset in group["by_size"].items()}
    for label, subset in (subsets | {"sessile": group["sessile"]}).items():
        if subset and subset["dice"] is not None:
            yield (
                f"Dice, {label} (n={subset['polyp_frames']:,})",
                format_number(subset["dice"]),
                format_interval(subset["dice_interval"]),
            )


def _format_lesion_rows(lesions: Scores) -> Iterator[tuple[str, str, str]]:
    if (rate := lesions.get("false_positive_frame_rate")) is not None:
        yield "Clean frames with a box above 0.5", format_percent(rate), ""
    if (early := lesions.get("early_detection")) and lesions["count"]:
        yield f"Lesions hit for {early['seconds']:g} s of their first 3", format_percent(early["recall"]), ""
        yield (
            f"False {early['seconds']:g} s events a video",
            format_number(early["false_events_per_video"], 1),
            "",
        )


def get_main_metrics(scores: Scores) -> dict[str, str]:
    """Return the labels, by name, of the two metrics that summarize a video."""
    names = ("box_ap", "box_ap50") if scores.get("box_only") else ("dice", "iou")
    return {name: _METRIC_FORMATS[name][0] for name in names}


def format_overlap_note(scores: Scores) -> str:
    if (overlap := scores["overlap"]) is None:
        cause = "the model carries no fingerprints" if scores["model"] else "saved predictions do not tell"
        return f"Overlap with training data is unknown: {cause}."
    if not (seen := scores["seen"]):
        return "No frame is among the images that the model was made with."
    reasons = {"training": "trained on", "validation": "validated on", "same_video": "from the same videos"}
    parts = ", ".join(
        f"{overlap[reason]:,} {description}" for reason, description in reasons.items() if overlap[reason]
    )
    total = scores["all_frames"]["frames"]
    return f"The model has seen {seen['frames']:,} of these {total:,} frames ({parts}). " + (
        "The headline leaves them out." if scores["frames"] else "None is left for a fair score."
    )


def format_setting(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def format_method_rows(scores: Scores) -> dict[str, Any]:
    rate = f"{scores['fps']:g} a second" if scores["fps"] else "each video's own"
    origins = {"given": "as given", "assumed": "assumed", "files": "from the files"}
    label_options = {name: scores[name] for name in ("classes", "ignore_label") if scores.get(name)}
    settings = scores["settings"] | label_options
    metric, metric_label = next(iter(get_main_metrics(scores).items()))
    scored = sum(
        video[metric] is not None and video["seen_frames"] != video["frames"] for video in scores["videos"]
    )
    caveat = (
        f"; too narrow, with only {scored} videos that have a {metric_label}"
        if 1 < scored < MIN_RELIABLE_VIDEO_COUNT
        else ""
    )
    rows = {
        "Data set": scores["dataset"],
        "Ground truth": ", ".join(scores.get("annotation_formats", ()))
        + ("; boxes only, so there is no Dice" if scores.get("box_only") else ""),
        "Not read": format_names(scores["unread"]),
        "Engine": scores["model"] and f"{scores['engine']}, {scores['engine_precision']}",
        "Settings": ", ".join(f"{name} {format_setting(value)}" for name, value in settings.items()),
        "Frame rate": None if scores["stills"] else f"{rate}, {origins[scores['fps_from']]}",
        "Intervals": f"95%, from resampling {'images' if scores['stills'] else 'whole videos' + caveat}",
    }
    return {name: value for name, value in rows.items() if value}


def format_model_label(scores: Scores) -> str:
    """Return the name of the scored model or predictions, such as "polyp-fast + CRF + TTA"."""
    settings = scores["settings"]
    extras = {
        "CRF": settings.get("crf") == "paper",
        "dense CRF": settings.get("crf") == "dense",
        "TTA": settings.get("tta"),
    }
    return " + ".join(
        [
            scores["model"] or scores["predictions"],
            *(name for name, is_enabled in extras.items() if is_enabled),
        ]
    )


def format_run_label(run: Mapping[str, Any]) -> str:
    pipeline = run["pipeline"]
    settings = pipeline["settings"]
    extras = (
        " + TTA" * bool(settings["tta"])
        + {"none": "", "paper": " + CRF", "dense": " + dense CRF"}[settings["crf"]]
    )
    size = f"{run['width']}×{run['height']}"
    return f"{pipeline['model']}{extras}, {pipeline['engine']} {pipeline['precision']}, {size}"
