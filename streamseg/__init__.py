"""Real-time polyp segmentation for colonoscopy video. Research software; not a medical device."""

import importlib
from typing import TYPE_CHECKING, Any

from streamseg.errors import StreamsegError, UsageError

if TYPE_CHECKING:
    from streamseg.batch.archive import run_batch
    from streamseg.benchmark.bench import bench
    from streamseg.evaluation.comparison import compare
    from streamseg.evaluation.evaluate import evaluate
    from streamseg.extraction.extract import extract
    from streamseg.models.spec import Preprocessing
    from streamseg.runner.run import run
    from streamseg.segmenter import Segmenter
    from streamseg.streaming.session import Session
    from streamseg.types import Box, Detection, Result

__all__ = [
    "Box",
    "Detection",
    "Preprocessing",
    "Result",
    "Segmenter",
    "Session",
    "StreamsegError",
    "UsageError",
    "bench",
    "compare",
    "evaluate",
    "extract",
    "run",
    "run_batch",
]

# Loaded on first use, so that `streamseg --help` imports no runtime or video library.
_MODULE_BY_NAME = {
    "Box": "types",
    "Detection": "types",
    "Preprocessing": "models.spec",
    "Result": "types",
    "Segmenter": "segmenter",
    "Session": "streaming.session",
    "bench": "benchmark.bench",
    "compare": "evaluation.comparison",
    "evaluate": "evaluation.evaluate",
    "extract": "extraction.extract",
    "run": "runner.run",
    "run_batch": "batch.archive",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'streamseg' has no attribute {name!r}")
    return getattr(importlib.import_module(f"streamseg.{_MODULE_BY_NAME[name]}"), name)
