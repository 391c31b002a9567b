"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import importlib
import os
import sys
import warnings

import typer

from streamseg.errors import UsageError, describe_failure
from streamseg.system.logging import log_to_stderr

COMMANDS = {
    "demo": "demo",
    "run": "run",
    "eval": "evaluate",
    "compare": "compare",
    "bench": "bench",
    "batch": "batch",
    "extract": "extract",
    "train": "train",
    "build": "build",
    "export": "export",
    "import": "import_onnx",
    "models": "models",
    "cameras": "cameras",
    "doctor": "doctor",
}

app = typer.Typer(
    help="Real-time polyp segmentation for colonoscopy video. Research software; not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, module in COMMANDS.items():
    app.command(name)(importlib.import_module(f"streamseg.cli.{module}").command)


def main(arguments: list[str] | None = None) -> None:
    # We do no large linear algebra in numpy, and its idle threads spin for 0.1 s in every process.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    warnings.filterwarnings("ignore", "Image size", module="PIL")  # we have our own, lower, limit
    try:
        with log_to_stderr():
            app(arguments, prog_name="streamseg")
    except Exception as error:
        if os.environ.get("STREAMSEG_TRACEBACK"):
            raise
        print(f"streamseg: {describe_failure(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
