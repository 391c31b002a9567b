"""The configuration, jobs and results that a batch exchanges with its workers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

STATE_DIRECTORY = ".streamseg"
INDEX_FILES = INDEX_HTML, INDEX_CSV = "index.html", "index.csv"
MAX_ATTEMPTS = 3  # for a video whose worker dies; one that raises an error is not retried

# Keyed by `run`'s keywords. Appended to the input's full name, so exam.mp4 and exam.avi do not collide.
SUFFIXES = {
    "output": ".overlay.mp4",
    "subtitles": ".overlay.ass",  # replaces the overlay video as `run`'s `output`
    "log": ".log.jsonl",
    "summary": ".summary.json",
    "report": ".report.html",
    "masks": ".masks",
}


@dataclass(frozen=True, kw_only=True)
class BatchConfig:
    """The configuration that all jobs of a batch share."""

    directory: Path
    masks: bool
    subtitles: bool
    segmenter_options: dict[str, Any]
    source_options: dict[str, Any]
    style_options: dict[str, Any]
    model_sha256: str | None
    settings: dict[str, Any]  # the Segmenter's, with the model's defaults filled in

    @property
    def engine(self) -> str:
        return str(self.segmenter_options.get("engine", "auto"))


@dataclass(frozen=True)
class Job:
    name: str  # the video's path relative to the input root
    source: Path
    config: BatchConfig

    def get_output_path(self, kind: str) -> Path:
        return self.config.directory / f"{self.name}{SUFFIXES[kind]}"

    @property
    def outputs(self) -> dict[str, Path]:
        is_enabled = {
            "output": not self.config.subtitles,
            "subtitles": self.config.subtitles,
            "masks": self.config.masks,
        }
        return {kind: self.get_output_path(kind) for kind in SUFFIXES if is_enabled.get(kind, True)}


@dataclass(frozen=True)
class JobResult:
    """The result of one video.

    `status` is "unchanged" for a video that an earlier run finished, and "waiting" until it is processed.
    "skipped" occurs only in the index, for a file that is not a video.
    """

    name: str
    status: Literal["done", "unchanged", "failed", "waiting", "skipped"]
    cause: str | None = None  # of a failure, or of skipping
    figures: dict[str, Any] = field(default_factory=dict)
    has_partial_report: bool = False  # the video failed, and its report covers the part that was read


def create_crash_result(job: Job) -> JobResult:
    cause = f"its worker died {MAX_ATTEMPTS} times; the video may crash the decoder, or memory may be short"
    return JobResult(job.name, "failed", cause)
