"""Paired differences between results on the same frames."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamseg.errors import StreamsegError, UsageError, format_names
from streamseg.evaluation.intervals import compute_interval, compute_mean, group_units
from streamseg.reports.comparison_tables import get_table_writer
from streamseg.reports.formatting import Scores, format_model_label
from streamseg.system.files import PathLike, check_outputs, write_json
from streamseg.types import Mask

FORMAT_VERSION = 1  # of results and of comparisons
_COMPARED_FIELDS = (
    "model_sha256",
    "engine",
    "engine_precision",
    "fps",
    "classes",
    "ignore_label",
    "streamseg",
)
_STORED_METRICS = ("iou", "precision", "recall", "box_ap", "box_ap50")

PairedValues = NDArray[Any]  # 2×frames: one video's values in the first result and in the second


def compare(
    *results: Scores | PathLike,
    json: PathLike | None = None,
    table: PathLike | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Compare evaluation results with the first one, on the frames that none of the models has seen.

    Args:
        *results: Two or more results of `evaluate`, or paths of their JSON files, with the same protocol,
            frames and masks.
        json: The path to write the comparison to.
        table: The path of a table with one row per result: `.csv`, `.md` (Markdown) or `.tex` (LaTeX).
        force: Whether to overwrite existing output files.

    Returns:
        `results` has each result's `label`, metrics and `intervals`. `differences` has each later result
        minus the first in `dice` and `false_alarm_rate`, with paired bootstrap intervals, overall and under
        `videos`, and its `setting_differences`. For two results, these fields are also at the top level.

    Raises:
        UsageError: There are fewer than two results, or `table` has an unknown suffix.
        StreamsegError: A result is invalid, the results are not comparable, every frame is seen, or an
            output exists without `force`.
        OSError: A file cannot be read.
    """
    if len(results) < 2:
        raise UsageError(f"compare needs at least two results, not {len(results)}")
    json, table = (None if path is None else Path(path) for path in (json, table))
    write_table = get_table_writer(table) if table else None
    paths = [None if isinstance(result, Mapping) else Path(result) for result in results]
    try:
        comparison = _compare_results(list(map(_load_result, results)), paths)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise StreamsegError(f"one of the results is damaged ({type(error).__name__}: {error})") from error
    check_outputs([json, table], force=force, inputs=filter(None, paths))
    if json:
        write_json(json, comparison)
    if write_table:
        write_table(comparison)
    return comparison


def _load_result(result: Scores | PathLike) -> Scores:
    if isinstance(result, Mapping):
        return result
    try:
        scores = json.loads(Path(result).read_bytes())
    except (ValueError, RecursionError) as error:
        raise StreamsegError(f"{result} is not JSON: {error}") from error
    if not isinstance(scores, dict) or scores.get("kind") != "evaluation":
        raise StreamsegError(f"{result} is not the result of one `streamseg eval --json`")
    if (version := scores.get("format_version")) != FORMAT_VERSION:
        raise StreamsegError(
            f"{result} has format version {version!r}; this streamseg reads {FORMAT_VERSION}"
        )
    return scores


def _compare_results(results: list[Scores], paths: list[Path | None]) -> dict[str, Any]:
    labels = _create_labels(results, paths)
    for result, label in zip(results[1:], labels[1:], strict=True):
        try:
            _check_comparable(results[0], result)
        except StreamsegError as error:
            raise StreamsegError(f"cannot compare {labels[0]} with {label}: {error}") from None
    videos = zip(*(result["videos"] for result in results), strict=True)
    unseen = [_select_unseen_frames(*video_results) for video_results in videos]
    if not any(selected.any() for selected in unseen):
        raise StreamsegError("there is nothing to compare: every frame was seen by one of the models")
    common_fields = {
        "kind": "comparison",
        "format_version": FORMAT_VERSION,
        "protocol": results[0]["protocol"],
        "stills": results[0]["stills"],
        "frames": sum(int(selected.sum()) for selected in unseen),
        "seen_frames_left_out": sum(int((~selected).sum()) for selected in unseen),
    }
    differences = [_compare_pair(results[0], result, unseen) for result in results[1:]]
    rows = [
        {"label": label} | _summarize_result(result, unseen)
        for result, label in zip(results, labels, strict=True)
    ]
    pair_fields = differences[0] if len(results) == 2 else {}
    return common_fields | pair_fields | {"results": rows, "differences": differences}


def _create_labels(results: list[Scores], paths: list[Path | None]) -> list[str]:
    """Return each result's model name. A repeated one gets its file name, or else its position."""
    labels = list(map(format_model_label, results))
    file_names = [path and path.name for path in paths]
    suffixes = [
        name if name and file_names.count(name) == 1 else position
        for position, name in enumerate(file_names, start=1)
    ]
    return [
        f"{label} ({suffix})" if labels.count(label) > 1 else label
        for label, suffix in zip(labels, suffixes, strict=True)
    ]


def _select_values(result: Scores, name: str, unseen: list[Mask]) -> list[NDArray[Any]]:
    """Return each video's per-frame values of `name` on its unseen frames."""
    return [
        np.array(video["per_frame"][name], np.float64)[selected]
        for video, selected in zip(result["videos"], unseen, strict=True)
    ]


def _summarize_result(result: Scores, unseen: list[Mask]) -> dict[str, Any]:
    by_video, stills = result["averaged_over"] == "videos", result["stills"]
    units = {
        "dice": group_units(_select_values(result, "dice", unseen), stills=stills, by_video=by_video),
        "false_alarm_rate": group_units(
            _select_values(result, "false_alarm", unseen), stills=stills, by_video=False
        ),
    }
    # A result has no per-frame values of its other metrics, so they apply only to its own unseen frames.
    has_same_frames = all(map(np.array_equal, map(_select_unseen_frames, result["videos"]), unseen))
    stored = result if has_same_frames else {"intervals": {}}
    return {
        **{name: compute_mean(metric_units) for name, metric_units in units.items()},
        **{name: stored.get(name) for name in _STORED_METRICS},
        "intervals": {name: compute_interval(metric_units) for name, metric_units in units.items()}
        | {name: stored["intervals"].get(name) for name in _STORED_METRICS},
    }


def _compare_pair(first: Scores, second: Scores, unseen: list[Mask]) -> dict[str, Any]:
    dice, alarms = (
        [
            np.array(pair)
            for pair in zip(
                *(_select_values(result, name, unseen) for result in (first, second)), strict=True
            )
        ]
        for name in ("dice", "false_alarm")
    )
    stills, by_video = first["stills"], first["averaged_over"] == "videos"
    return {
        "first": format_model_label(first),
        "second": format_model_label(second),
        "setting_differences": _find_setting_differences(first, second),
        "dice": _summarize_difference(dice, stills, by_video),
        "false_alarm_rate": _summarize_difference(alarms, stills, by_video=False),
        "videos": [
            {
                "name": video["name"],
                "dice": _summarize_difference([video_dice], stills, by_video),
                "false_alarm_rate": _summarize_difference([video_alarms], stills, by_video=False),
            }
            for video, video_dice, video_alarms in zip(first["videos"], dice, alarms, strict=True)
        ],
    }


def _find_setting_differences(first: Scores, second: Scores) -> dict[str, list[Any]]:
    """Return the first and the second result's value of each setting that differs. None means unset."""
    first_settings, second_settings = (
        # The JSON round trip makes a tuple in a returned result equal to the list in a saved one.
        json.loads(json.dumps(scores["settings"] | {name: scores.get(name) for name in _COMPARED_FIELDS}))
        for scores in (first, second)
    )
    return {
        name: [first_settings.get(name), second_settings.get(name)]
        for name in first_settings | second_settings
        if first_settings.get(name) != second_settings.get(name)
    }


def _check_comparable(first: Scores, second: Scores) -> None:
    if first["protocol"] != second["protocol"]:
        raise StreamsegError(
            f"the results use different protocols: {first['protocol']} and {second['protocol']}"
        )
    if first["stills"] != second["stills"]:
        raise StreamsegError("one result takes the frames as stills, and the other as video")
    first_digests, second_digests = (
        [video["frames_sha256"] for video in scores["videos"]] for scores in (first, second)
    )
    if first_digests != second_digests:
        common_digests = set(first_digests) & set(second_digests)
        mismatched = {
            video["name"]: 0
            for video in (*first["videos"], *second["videos"])
            if video["frames_sha256"] not in common_digests
        }
        raise StreamsegError(
            "the results are on different frames or masks: "
            f"{format_names(mismatched) or 'their videos differ'}"
        )


def _select_unseen_frames(*video_results: Scores) -> Mask:
    """Return which frames of a video are unseen in all of its results."""
    seen = [video["per_frame"]["seen"] or [0] * video["frames"] for video in video_results]
    return np.asarray(~np.any(seen, axis=0))


def _summarize_difference(videos: list[PairedValues], stills: bool, by_video: bool) -> dict[str, Any]:
    first, second = (
        group_units((pair[side] for pair in videos), stills=stills, by_video=by_video) for side in (0, 1)
    )
    differences = group_units((pair[1] - pair[0] for pair in videos), stills=stills, by_video=by_video)
    return {
        "first": compute_mean(first),
        "second": compute_mean(second),
        "difference": compute_mean(differences),
        "interval": compute_interval(differences),
        "higher": int((differences[:, 0] > 0).sum()),
        "lower": int((differences[:, 0] < 0).sum()),
    }
