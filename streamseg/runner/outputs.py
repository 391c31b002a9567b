"""The output paths of a run, which are validated before any work and then opened as sinks."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from streamseg.datasets.annotation_writers import create_annotation_sink
from streamseg.datasets.protection import check_outside_annotations
from streamseg.errors import UsageError
from streamseg.overlay.subtitles import SUBTITLE_SUFFIX
from streamseg.reports.findings import Findings
from streamseg.system.files import PathLike, check_outputs
from streamseg.video.images import IMAGE_SUFFIXES
from streamseg.video.sinks import (
    Sink,
    open_image_directory_sink,
    open_image_sink,
    open_log_sink,
    open_mask_sink,
    open_video_sink,
)
from streamseg.video.source import Source
from streamseg.video.writer import CONTAINERS

ReportWriter = Callable[[dict[str, Any], "Outputs"], None]  # takes the summary and the paths to use


@dataclass(frozen=True)
class Outputs:
    overlay: Path | None
    masks: Path | None
    log: Path | None
    summary: Path | None
    report: Path | None = None
    annotations: Path | None = None

    @property
    def video(self) -> Path | None:
        return self.overlay if self.overlay and self.overlay.suffix.lower() in CONTAINERS else None

    @property
    def subtitles(self) -> Path | None:
        return self.overlay if self.overlay and self.overlay.suffix.lower() == SUBTITLE_SUFFIX else None

    def check_writable(self, inputs: Sequence[Path], *, force: bool) -> None:
        directory = self.overlay if self.overlay and _is_directory_name(self.overlay) else None
        files = [None if directory else self.overlay, self.log, self.summary, self.report, self.annotations]
        check_outputs(files, directories=[directory, self.masks], inputs=inputs, force=force)

    def would_replace_any(self) -> bool:
        return any(path and (path.is_file() or any(path.glob("*"))) for path in astuple(self))

    def create_sinks(self, source: Source, *, isic_names: bool = False) -> list[AbstractContextManager[Sink]]:
        """Return the sinks as context managers. Nothing is written until they are entered."""
        if isic_names and not self.masks:
            raise UsageError("isic_names applies to masks, so give a directory for the masks too")
        check_outside_annotations(filter(None, astuple(self)), source.files)
        sinks = [_create_overlay_sink(self.overlay, source)] if self.overlay and not self.subtitles else []
        sinks += [open_mask_sink(self.masks, source, "_segmentation" * isic_names)] if self.masks else []
        return sinks + ([open_log_sink(self.log, source)] if self.log else [])

    def create_annotation_sinks(
        self, source: Source, *, endoscopic: bool
    ) -> list[AbstractContextManager[Sink]]:
        label = "polyp" if endoscopic else "lesion"
        return [create_annotation_sink(self.annotations, source, label)] if self.annotations else []

    def create_report_writer(
        self, source: Source, *, cropped: bool, index: PathLike | None = None
    ) -> tuple[Findings, ReportWriter]:
        """Return the sink that collects findings, and a function that writes the report."""
        if (report := self.report) is None:
            return Findings(source), lambda *_: None
        from streamseg.reports.procedure import write_report
        from streamseg.reports.review import identify_source
        from streamseg.reports.snapshots import Snapshots

        snapshots = Snapshots(source.pixel_aspect, find_view=not cropped)
        identity, index_path = identify_source(source), Path(index) if index else None
        return Findings(source, snapshots), lambda summary, paths: write_report(
            paths.report or report,
            summary,
            snapshots.get_by_finding_id(),
            paths.video,
            identity=identity,
            index=index_path,
        )


def _is_directory_name(path: Path) -> bool:
    """Return whether `path` lacks a suffix. The end of a date, as in "case 2024.03.01", is not one."""
    return not re.fullmatch(r"\.[A-Za-z]\w{1,3}", path.suffix)


def _create_overlay_sink(path: Path, source: Source) -> AbstractContextManager[Sink]:
    if _is_directory_name(path):
        return open_image_directory_sink(path, source)
    if path.suffix.lower() in CONTAINERS:
        return open_video_sink(path, source)
    if path.suffix.lower() in IMAGE_SUFFIXES and source.frame_count == 1:
        return open_image_sink(path, source)
    video_suffixes = ", ".join(CONTAINERS)
    raise UsageError(
        f"cannot write {path.name}: give a video ({video_suffixes}), a subtitle track ({SUBTITLE_SUFFIX}), "
        "a directory, or an image for one image"
    )
