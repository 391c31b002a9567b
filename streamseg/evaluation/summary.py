"""Aggregation of per-frame tables into metrics per video, per group and per data set."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamseg.datasets.fingerprints import Seen
from streamseg.evaluation import events, lesions, metrics
from streamseg.evaluation.events import VideoSelection
from streamseg.evaluation.intervals import Units, compute_interval, compute_mean, group_units
from streamseg.evaluation.scoring import METRIC_COLUMNS, ScoredVideo, Table
from streamseg.types import Mask

# Ranges of the polyp area, as a fraction of the frame.
SIZES = {"small": (0.0, 0.01), "medium": (0.01, 0.1), "large": (0.1, math.inf)}


@dataclass(frozen=True)
class ResultSummarizer:
    stills: bool
    by_video: bool
    sessile: Collection[str]  # frames' names

    def summarize_dataset(self, videos: Sequence[ScoredVideo], *, has_fingerprints: bool) -> dict[str, Any]:
        """Aggregate all videos. The top-level metrics cover only unseen frames."""
        histograms = np.sum([video.histograms for video in videos], axis=0)
        has_probabilities = np.count_nonzero(histograms.sum(axis=(0, 1))) > 2
        if not has_probabilities:  # binary masks have one operating point, and no curve
            for video in videos:
                video.table["roc_auc"] = math.nan
        unseen = [(video, _is_labelled(video.table) & (video.table["seen"] == Seen.NO)) for video in videos]
        seen = [(video, _is_labelled(video.table) & ~selected) for video, selected in unseen]
        seen_counts = np.bincount(
            np.concatenate([video.table["seen"] for video in videos]), minlength=len(Seen)
        )
        overlaps = bool(seen_counts[1:].any())
        return self._summarize_group(unseen) | {
            "roc": _summarize_roc(histograms[0]) if has_probabilities else None,
            "overlap": {reason.name.lower(): int(seen_counts[reason]) for reason in Seen if reason}
            if has_fingerprints
            else None,
            "seen": self._summarize_group(seen) if overlaps else None,
            "all_frames": self._summarize_group([_select_labelled_frames(video) for video in videos])
            if overlaps
            else None,
            "videos": [self._summarize_video(video, has_fingerprints) for video in videos],
        }

    def _summarize_video(self, video: ScoredVideo, has_fingerprints: bool) -> dict[str, Any]:
        table = video.table
        return {
            "name": video.name,
            **self._compute_metrics([_select_labelled_frames(video)]),
            "seen_frames": int(np.count_nonzero(table["seen"])) if has_fingerprints else None,
            "fps": None if self.stills else float(video.rate),
            "frames_sha256": video.digest,
            "per_frame": {
                "dice": _to_json_list(table["dice"]),
                "false_alarm": _to_json_list(_flag_false_alarms(table)),
                "seen": table["seen"].tolist() if has_fingerprints else None,
            },
        }

    def _summarize_group(self, videos: Sequence[VideoSelection]) -> dict[str, Any]:
        def create_size_filter(low: float, high: float) -> Callable[[ScoredVideo], Mask]:
            return lambda video: (
                (low <= (area_fraction := video.table["true_pixels"] / video.table["pixels"]))
                & (area_fraction < high)
            )

        def select_sessile(video: ScoredVideo) -> Mask:
            return np.array([name in self.sessile for name in video.frame_names])

        return self._compute_metrics(videos) | {
            "intervals": {
                name: compute_interval(units) for name, units in self._group_metrics(videos).items()
            },
            "by_size": {
                name: self._summarize_subset(videos, create_size_filter(*bounds))
                for name, bounds in SIZES.items()
            },
            "lesions": lesions.summarize_lesions(videos, stills=self.stills),
            "sessile": self._summarize_subset(videos, select_sessile) if self.sessile else None,
        }

    def _summarize_subset(
        self, videos: Sequence[VideoSelection], select_frames: Callable[[ScoredVideo], Mask]
    ) -> dict[str, Any]:
        tables = [
            video.table[selected & select_frames(video) & (video.table["true_pixels"] > 0)]
            for video, selected in videos
        ]
        dice, recall = (self._group_values(table[name] for table in tables) for name in ("dice", "recall"))
        return {
            "polyp_frames": sum(map(len, tables)),
            "dice": compute_mean(dice),
            "dice_interval": compute_interval(dice),
            "recall": compute_mean(recall),
            "localisation_recall": _summarize_localisation(tables)["recall"],
        }

    def _compute_metrics(self, videos: Sequence[VideoSelection]) -> dict[str, Any]:
        tables = [video.table[selected] for video, selected in videos]
        return {
            "frames": sum(map(len, tables)),
            "polyp_frames": sum(int(np.count_nonzero(table["true_pixels"])) for table in tables),
            **{name: compute_mean(units) for name, units in self._group_metrics(videos).items()},
            **lesions.compute_box_metrics(videos),
            "boundary_frames": sum(int(np.isfinite(table["hd95"]).sum()) for table in tables),
            "localisation": _summarize_localisation(tables),
            "reaction": None if self.stills else events.compute_reaction_time(videos),
            "false_alarm_events": None if self.stills else events.count_false_alarm_events(videos),
            "flicker": None if self.stills else events.compute_flicker(videos),
        }

    def _group_metrics(self, videos: Sequence[VideoSelection]) -> dict[str, Units]:
        units = {
            name: self._group_values(video.table[name][selected] for video, selected in videos)
            for name in METRIC_COLUMNS
        }
        alarms = (_flag_false_alarms(video.table)[selected] for video, selected in videos)
        return units | {
            "false_alarm_rate": group_units(alarms, stills=self.stills, by_video=False),
            "lesion_recall": lesions.group_lesion_hits(videos, stills=self.stills),
        }

    def _group_values(self, values: Iterable[NDArray[Any]]) -> Units:
        return group_units(values, stills=self.stills, by_video=self.by_video)


def _select_labelled_frames(video: ScoredVideo) -> VideoSelection:
    return video, _is_labelled(video.table)


def _is_labelled(table: Table) -> Mask:
    """A frame whose pixels are all ignored counts in no metric."""
    return np.asarray(table["ignored_pixels"] < table["pixels"])


def _flag_false_alarms(table: Table) -> NDArray[Any]:
    return np.where((table["true_pixels"] > 0) | ~_is_labelled(table), math.nan, table["drawn_pixels"] > 0)


def _summarize_localisation(tables: Sequence[Table]) -> dict[str, Any]:
    polyps, true_positives, false_positives = (
        sum(int(table[name].sum()) for table in tables) for name in ("polyps", "polyps_found", "false_points")
    )
    counts = metrics.Counts(true_positives, polyps, true_positives + false_positives)
    scores = {"precision": counts.precision, "recall": counts.recall, "f1": counts.dice, "f2": counts.f2}
    totals = {
        "true_positives": true_positives,
        "false_positives": false_positives,
        "false_negatives": polyps - true_positives,
    }
    return totals | (scores if polyps else dict.fromkeys(scores))


def _summarize_roc(histograms: metrics.Histograms) -> dict[str, Any] | None:
    if math.isnan(area := metrics.compute_roc_auc(histograms)):
        return None
    false_rates, true_rates = metrics.compute_roc_curve(histograms)
    return {
        "pooled_auc": area,
        "false_positive_rate": _to_json_list(false_rates),
        "true_positive_rate": _to_json_list(true_rates),
    }


def _to_json_list(values: NDArray[Any]) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]
