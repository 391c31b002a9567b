"""A benchmark's rates and latencies as an image file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from streamseg.reports.formatting import format_run_label
from streamseg.system.files import write_atomically

_SERIES = (("streamseg", "#12855a"), ("plain loop", "#a9afb7"))


def write_speed_chart(path: Path, result: Mapping[str, Any]) -> None:
    """Plot a result of `bench`. The suffix of `path` selects the file format."""
    runs, machine = result["runs"], result["machine"]
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "svg.hashsalt": "streamseg", "text.parse_math": False}
    ):
        figure = Figure((10, 1.5 + 0.55 * len(runs)), layout="constrained")
        rate_axes, latency_axes = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
        has_baseline = "baseline" in runs[0]
        for column, (name, colour) in enumerate(_SERIES[: 1 + has_baseline]):
            results = [run["baseline" if column else "pipeline"] for run in runs]
            positions = [index + has_baseline * (0.38 * column - 0.19) for index in range(len(runs))]
            for axes, values in (
                (rate_axes, [metrics["fps"] for metrics in results]),
                (latency_axes, [metrics["latency_ms"]["p95"] for metrics in results]),
            ):
                bars = axes.barh(
                    positions, values, 0.36, color=colour, label=name if axes is rate_axes else None
                )
                axes.bar_label(bars, fmt="%.0f" if axes is rate_axes else "%.1f", padding=3, size=9)
        for axes, caption in (
            (rate_axes, "frames a second (more is better)"),
            (latency_axes, "p95 latency, ms (less is better)"),
        ):
            axes.set_xlabel(caption)
            axes.spines[["top", "right"]].set_visible(False)
            axes.margins(x=0.12)
        rate_axes.set_yticks(range(len(runs)), [format_run_label(run) for run in runs])
        rate_axes.invert_yaxis()
        figure.suptitle(machine["gpu"] or f"{machine['processor']}, {machine['cores']} cores")
        figure.legend(loc="outside lower left", ncols=2, frameon=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, metadata={"Date": None} if path.suffix == ".svg" else None)
