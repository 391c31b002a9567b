"""Prints the outcome of a run."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamseg.errors import StreamsegError


def report_run(summary: dict[str, Any], outputs: Sequence[Path | None], *, watched: bool = False) -> None:
    """Print `summary` to stderr. Raise if an interruption left `outputs` incomplete."""
    written_count = summary["frames_written"]
    paths = [str(path) for path in outputs if path]
    if summary["interrupted"] and paths:
        raise StreamsegError(
            f"stopped early; only the first {written_count} frames are in {', '.join(paths)}"
        )
    engine = "{model} on the {engine} engine ({precision})".format(**summary)
    lines = [f"{written_count} frames at {summary['fps']:.1f} a second, with {engine}"]
    if skipped_count := summary["frames_skipped"]:
        lines.append(f"{skipped_count} were not analysed, to stay on time; --no-live analyses them all")
    if outages := summary["no_signal"]:
        seconds = sum(outage["end_seconds"] - outage["start_seconds"] for outage in outages)
        lines.append(f"No signal for {seconds:.1f} s, first at {outages[0]['start_seconds']:.1f} s")
    if intervals := summary["out_of_body"]:
        lines.append(
            f"{sum(interval['frames'] for interval in intervals)} were outside the body and not marked, "
            f"the first at {intervals[0]['start_seconds']:.1f} s; --no-body-filter marks them too"
        )
    if dropped_count := summary["frames_read"] - written_count:
        lines.append(
            f"{dropped_count} more were left out of the overlay, because the outputs could not keep up"
        )
    if damage := summary["damage"]["at_seconds"]:
        lines.append(
            f"Damaged or missing frames: {summary['damage']['frames']}, the first near {damage[0]:.1f} s"
        )
    if paths:
        lines.append(f"Wrote {', '.join(paths)}")
    elif not watched:
        lines.append("Nothing was saved; add -o FILE, --masks DIR or --log FILE")
    print(*lines, sep="\n", file=sys.stderr)
