from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from streamseg.cli.options import Force, add_options
from streamseg.errors import create_choice_error
from streamseg.options import (
    FrameOptions,
    SegmenterOptions,
)

_CHART_SUFFIXES = (".svg", ".png", ".pdf")


@add_options(FrameOptions, SegmenterOptions)
def command(
    source: Annotated[
        Path | None, Argument(help="A video or directory of frames. Default: a rendered clip.")
    ] = None,
    baseline: Annotated[
        bool, Option("--baseline", help="Also time a plain OpenCV and PyTorch loop.")
    ] = False,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write every metric, and the hardware.")] = None,
    chart: Annotated[Path | None, Option(metavar="FILE.svg", help="Draw rates and latencies.")] = None,
    sweep: Annotated[
        list[str] | None,
        Option(
            metavar="WHAT=A,B", help="Vary model, engine, tta, crf or size, as in tta=off,on. Repeatable."
        ),
    ] = None,
    frames: Annotated[int, Option(metavar="N", min=1, help="The most frames to time.")] = 300,
    rounds: Annotated[int, Option(metavar="N", min=1, help="Runs to take the median rate of.")] = 3,
    force: Force = False,
    *,
    options: dict[str, Any],
) -> None:
    """Measure speed, latency and memory, from source to overlay file."""
    from streamseg.benchmark.bench import bench
    from streamseg.benchmark.sweep import parse_sweep
    from streamseg.cli.benchmark_tables import print_benchmark
    from streamseg.system.files import check_outputs, write_json

    if chart and chart.suffix not in _CHART_SUFFIXES:
        raise create_choice_error("chart format", chart.suffix, _CHART_SUFFIXES)
    inputs = [path for path in (source, Path(options["model"])) if path and path.exists()]
    check_outputs([json, chart], inputs=inputs, force=force)
    result = bench(
        source,
        baseline=baseline,
        sweep=parse_sweep(sweep or ()),
        frames=frames,
        rounds=rounds,
        progress=True,
        **options,
    )
    print_benchmark(result)
    if json:
        write_json(json, result)
    if chart:
        from streamseg.reports.speed_chart import write_speed_chart

        write_speed_chart(chart, result)
