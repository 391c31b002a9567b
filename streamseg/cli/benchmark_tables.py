"""Terminal tables for `streamseg bench`."""

from rich import box
from rich.console import Console
from rich.table import Table

from streamseg.benchmark.phases import Metrics
from streamseg.pipeline.timing import PERCENTILES
from streamseg.reports.formatting import format_run_label


def print_benchmark(result: Metrics) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    machine = result["machine"]
    console.print(
        ", ".join(filter(None, [machine["processor"], f"{machine['cores']} cores", machine["gpu"]]))
    )
    for run in result["runs"]:
        pipeline, compile_seconds = run["pipeline"], run["pipeline"]["compile_seconds"]
        console.print(f"\n{format_run_label(run)}, {pipeline['frames']} frames", style="bold")
        console.print(_build_speed_table(run), _build_stage_table(pipeline))
        if "speedup" in run:
            console.print(f"{run['speedup']:.1f}× the plain loop's rate.")
        console.print(f"Bottleneck: {pipeline['bottleneck']}, with {pipeline['cores_busy']:.1f} cores busy.")
        analysed_fraction = pipeline["paced_analysed_share"]
        console.print(
            f"Latency is at {run['source_fps']:.4g} frames/s, with {analysed_fraction:.1%} analysed."
        )
        console.print(
            f"Compiling took {compile_seconds:.1f} s, once."
            if compile_seconds
            else "The engine was already compiled."
        )


def _create_table(*headings: str) -> Table:
    table = Table(headings[0], box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings[1:]:
        table.add_column(heading, justify="right")
    return table


def _build_speed_table(run: Metrics) -> Table:
    table = _create_table("", "frames/s", *(f"{name}\nms" for name in PERCENTILES), "start\ns", "peak\nMiB")
    for name, key in {"streamseg": "pipeline", "plain loop": "baseline"}.items():
        if metrics := run.get(key):
            speeds = [metrics["fps"], *(metrics["latency_ms"][percentile] for percentile in PERCENTILES)]
            costs = f"{metrics['startup_seconds']:.2f}", f"{metrics['peak_memory_mib']:.0f}"
            table.add_row(name, *(f"{value:.1f}" for value in speeds), *costs)
    return table


def _build_stage_table(pipeline: Metrics) -> Table:
    table = _create_table("stage", "ms a frame", "threads", "queue behind it")
    for name in ("read", "infer", "post-process", "draw + write"):
        stage = pipeline["stages"][name]
        queue = (
            f"{stage['mean_queue_depth']:.1f} of {stage['queue_capacity']}" if stage["queue_capacity"] else ""
        )
        table.add_row(name, f"{stage['ms_per_frame']:.2f}", str(stage["workers"]), queue)
    return table
