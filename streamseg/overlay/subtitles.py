"""The overlay as an ASS subtitle track, which a player draws over the unmodified recording."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TextIO

import numpy as np

from streamseg.errors import UsageError
from streamseg.overlay.drawing import (
    AMBER,
    BLACK,
    GREEN,
    NOT_ANALYSED,
    Style,
    compute_box_corners,
    compute_line_thickness,
    compute_notice_scale,
    compute_outlines,
    get_notice_text,
)
from streamseg.system.files import write_incrementally
from streamseg.system.logging import logger
from streamseg.types import Box, Colour, FloatMap, ImageBuffer, Result
from streamseg.video.image_source import ImageSource
from streamseg.video.sinks import Sink
from streamseg.video.source import EndReason, Source

SUBTITLE_SUFFIX = ".ass"

_TICKS_PER_SECOND = 100  # ASS times are in centiseconds
_ROUNDING_MARGIN_SECONDS = Fraction(1, 1000)  # players round or truncate a frame's time to milliseconds
_UNKNOWN_DURATION_TICKS = 10 * 3600 * _TICKS_PER_SECOND - 1  # the longest that one hour digit can express
_FALLBACK_BOUNDS = Box(0, 0, 1920, 1080)  # for a track that has only notices
_DRAWING_MODE, _UNITS_PER_PIXEL = r"\p3", 4

# Coordinates are the upright frame's pixels. LayoutRes makes a player stretch them with anamorphic video.
_HEADER = """[Script Info]
Title: streamseg overlay
ScriptType: v4.00+
PlayResX: {width}
PlayResY: {height}
LayoutResX: {width}
LayoutResY: {height}
ScaledBorderAndShadow: yes
WrapStyle: 2
YCbCr Matrix: None

[V4+ Styles]
Format: Name, Fontname, Fontsize, PrimaryColour, SecondaryColour, OutlineColour, BackColour, Bold, Italic, \
Underline, StrikeOut, ScaleX, ScaleY, Spacing, Angle, BorderStyle, Outline, Shadow, Alignment, MarginL, \
MarginR, MarginV, Encoding
{styles}

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
"""

_Event = tuple[str, str]  # the name of an ASS style, and the text
_Content = str | tuple[_Event, ...]  # a notice's text, or the events of a frame's detections


def check_subtitle_options(style: Style, *, is_retimed: bool) -> None:
    """Raise `UsageError` for the options that a subtitle track cannot honour."""
    if style.blank_outside:
        raise UsageError("blank_outside needs an overlay video, as does anonymize: subtitles hide no pixels")
    if is_retimed:
        raise UsageError("fps needs an overlay video: a subtitle track must keep the recording's timestamps")


def create_subtitle_sink(path: Path, source: Source, style: Style) -> AbstractContextManager[Sink]:
    """Return a sink for each frame's final result. Nothing is written until it is entered."""
    check_subtitle_options(style, is_retimed=source.is_retimed)
    if source.stills and isinstance(source, ImageSource):
        raise UsageError(f"cannot write {path.name}: a subtitle track needs a video, not still images")
    return _open_sink(path, source, style)


@contextmanager
def _open_sink(path: Path, source: Source, style: Style) -> Iterator[Sink]:
    with write_incrementally(path) as partial_path, partial_path.open("w", encoding="utf-8") as file:
        writer, is_complete = _TrackWriter(file, style), False
        try:
            yield writer.write_result
            is_complete = source.end_reason is EndReason.COMPLETED
        finally:
            writer.finish(1 / source.rate, is_complete=is_complete)
    if writer.has_shared_ticks:
        logger.warning(f"{path} counts in centiseconds, so frames within one show each other's outlines")


@dataclass
class _Segment:
    """Consecutive frames with the same content. Times are in ticks, and `end` is exclusive."""

    content: _Content
    start: int
    end: int


class _TrackWriter:
    """Writes a segment when the next one starts, because a frame lasts until the next frame."""

    def __init__(self, file: TextIO, style: Style) -> None:
        self._file, self._style = file, style
        self._bounds: Box | None = None  # of the first analysed frame: other results may have no image
        self._pending: list[_Segment] = []
        self._last_index = -1
        self._last_pts: Fraction | None = None
        self.has_shared_ticks = False

    def write_result(self, result: Result, _: ImageBuffer) -> None:
        frame = result.frame
        if (step := frame.index - self._last_index) > 1:  # omitted or unreadable frames
            last_pts = self._last_pts
            self._add_frame(Fraction(0) if last_pts is None else last_pts + (frame.pts - last_pts) / step)
        self._last_index = frame.index
        if result.analysed and self._bounds is None:
            self._write_header(frame.picture.bounds)
        self._add_frame(frame.pts, get_notice_text(result) or tuple(self._create_detection_events(result)))
        if self._bounds:
            self._write_segments(self._bounds, self._pending[:-1])
            del self._pending[:-1]

    def finish(self, frame_seconds: Fraction, *, is_complete: bool) -> None:
        """End the last frame. Unless `is_complete`, mark the rest of the recording as not analysed."""
        if self._last_pts is None:
            return
        end_pts = self._last_pts + frame_seconds
        if not is_complete:
            self._add_frame(end_pts)
        end = math.ceil(end_pts * _TICKS_PER_SECOND)
        self._pending[-1].end = (
            end if is_complete else (end // _UNKNOWN_DURATION_TICKS + 1) * _UNKNOWN_DURATION_TICKS
        )
        if self._bounds is None:
            self._write_header(_FALLBACK_BOUNDS)
        self._write_segments(self._bounds or _FALLBACK_BOUNDS, self._pending)

    def _add_frame(self, pts: Fraction, content: _Content = NOT_ANALYSED) -> None:
        tick = max(math.floor(pts * _TICKS_PER_SECOND), 0)
        start = max(math.floor((pts - _ROUNDING_MARGIN_SECONDS) * _TICKS_PER_SECOND), 0)
        self._last_pts = pts
        if self._pending:
            previous = self._pending[-1]
            # If two frames share a tick, both contents cover it, so that neither is lost.
            start = min(max(start, previous.end), tick)
            previous.end = max(previous.end, start)
            if previous.content == content:
                previous.end = tick + 1
                return
            self.has_shared_ticks |= start < previous.end
        self._pending.append(_Segment(content, start, tick + 1))

    def _write_header(self, bounds: Box) -> None:
        self._bounds, scale = bounds, compute_notice_scale(bounds)
        styles = [
            _format_style("Line", GREEN, GREEN),
            _format_style("Fill", GREEN, GREEN, opacity=self._style.fill),
            _format_style("Border", AMBER, AMBER),
            _format_style("Label", BLACK, AMBER, font_size=round(24 * scale), has_background=True),
        ]
        self._file.write(_HEADER.format(width=bounds.width, height=bounds.height, styles="\n".join(styles)))

    def _write_segments(self, bounds: Box, segments: Sequence[_Segment]) -> None:
        for segment in segments:
            content, times = segment.content, f"{_format_time(segment.start)},{_format_time(segment.end)}"
            for name, text in _create_notice_events(content, bounds) if isinstance(content, str) else content:
                self._file.write(f"Dialogue: 0,{times},{name},,0,0,0,,{text}\n")
                self._file.flush()

    def _create_detection_events(self, result: Result) -> Iterator[_Event]:
        bounds, thickness = result.frame.picture.bounds, compute_line_thickness(result.region)
        track_bounds = self._bounds or bounds
        # A player stretches the track over each frame, whatever its size.
        scale = np.array([track_bounds.width / bounds.width, track_bounds.height / bounds.height])
        for detection in result.detections:
            outlines = [(line + 0.5) * scale for line in compute_outlines(detection, spacing=2 * thickness)]
            if self._style.fill:
                yield "Fill", _format_drawing(outlines)
            yield "Line", _format_lines(outlines, thickness * scale.min())
            if self._style.box:
                corners = (compute_box_corners(detection, thickness, bounds) + 0.5) * scale
                yield "Line", _format_lines([corners], thickness // 2 * scale.min())


def _create_notice_events(text: str, bounds: Box) -> Iterator[_Event]:
    margin = round(8 * compute_notice_scale(bounds))
    corners = np.array([(0, 0), (bounds.width, 0), (bounds.width, bounds.height), (0, bounds.height)])
    yield "Border", _format_lines([corners], margin)
    yield "Label", rf"{{\pos({margin},{margin // 2})\bord{margin // 2}}}{text}"


def _format_lines(polylines: Sequence[FloatMap], thickness: float) -> str:
    """Format closed lines. ASS draws a border only outside a shape, so each path returns along itself."""
    paths = [np.concatenate([points, points[:1], points[::-1]]) for points in polylines]
    return _format_drawing(paths, border=(thickness + 1) / 2)  # OpenCV's lines are a pixel wider than nominal


def _format_drawing(polygons: Sequence[FloatMap], border: float = 0) -> str:
    commands = []
    for points in polygons:
        x, y, *others = map(str, np.rint(points * _UNITS_PER_PIXEL).astype(int).ravel().tolist())
        commands.append(f"m {x} {y} l {' '.join(others or (x, y))}")
    return rf"{{\pos(0,0)\bord{border:.3g}{_DRAWING_MODE}}}{' '.join(commands)}"


def _format_style(
    name: str,
    colour: Colour,
    border_colour: Colour,
    *,
    opacity: float = 1,
    font_size: int = 20,
    has_background: bool = False,
) -> str:
    primary, border = _format_colour(colour, opacity), _format_colour(border_colour, 1)
    return (
        f"Style: {name},Arial,{font_size},{primary},{primary},{border},{border},-1,0,0,0,100,100,0,0,"
        f"{3 if has_background else 1},0,0,7,0,0,0,1"
    )


def _format_colour(colour: Colour, opacity: float) -> str:
    return "&H" + bytes([round(255 * (1 - opacity)), *reversed(colour)]).hex().upper()


def _format_time(ticks: int) -> str:
    seconds, centiseconds = divmod(ticks, _TICKS_PER_SECOND)
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}.{centiseconds:02}"
