"""Conversion of decoded frames to the drawing format: upright, progressive, limited-range SDR yuv420p."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorRange

from streamseg.video.tone_mapping import build_tone_mapping_filters, is_hdr
from streamseg.video.yuv import rgb_to_yuv

# The filters that apply a display matrix, by the signs of its top left 2×2.
_ORIENTATIONS: dict[tuple[int, ...], tuple[str, ...]] = {
    (-1, 0, 0, 1): ("hflip",),
    (1, 0, 0, -1): ("vflip",),
    (-1, 0, 0, -1): ("hflip", "vflip"),
    (0, 1, -1, 0): ("transpose=clock",),
    (0, -1, 1, 0): ("transpose=cclock",),
    (0, 1, 1, 0): ("transpose=cclock_flip",),
    (0, -1, -1, 0): ("transpose=clock_flip",),
}


class FilterGraph:
    """A chain of FFmpeg filters for frames of one size and format."""

    def __init__(self, template: av.VideoFrame, filters: Sequence[str]) -> None:
        self._graph = Graph()
        buffer_node = self._graph.add(
            "buffer",
            f"video_size={template.width}x{template.height}:pix_fmt={template.format.name}:pixel_aspect=1"
            f":time_base={template.time_base or 1}:colorspace={template.colorspace}"
            f":range={template.color_range}",
        )
        nodes = [
            self._graph.add(name, options or None)
            for name, _, options in (description.partition("=") for description in filters)
        ]
        self._graph.link_nodes(buffer_node, *nodes, self._graph.add("buffersink")).configure()

    def __call__(self, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        """Push `frame`, or None to flush, and yield the available output frames."""
        self._graph.vpush(frame)
        while True:
            try:
                yield self._graph.vpull()
            except (av.BlockingIOError, av.EOFError):
                return


def get_orientation_filters(frame: av.VideoFrame) -> tuple[str, ...]:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return ()
    corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
    return _ORIENTATIONS.get(tuple(np.round(corner / max(np.abs(corner).max(), 1)).astype(int).tolist()), ())


def normalize_frames(
    frames: Iterable[av.VideoFrame], orientation_filters: Sequence[str]
) -> Iterator[av.VideoFrame]:
    """Yield each frame in the drawing format, with its PTS. A frame already in it is not copied."""
    for _, group in groupby(map(_convert_rgb_frame, frames), _get_format_key):
        graph = None
        for frame in group:
            if graph is None and (descriptions := _select_filters(frame, orientation_filters)):
                graph = FilterGraph(frame, descriptions)
            yield from graph(frame) if graph else (frame,)
        if graph:
            yield from graph(None)


def _convert_rgb_frame(frame: av.VideoFrame) -> av.VideoFrame:
    is_rgb = frame.format.is_rgb or frame.format.has_palette
    return rgb_to_yuv(frame) if is_rgb and not is_hdr(frame) else frame


def _get_format_key(frame: av.VideoFrame) -> tuple[object, ...]:
    return (
        frame.width,
        frame.height,
        frame.format.name,
        frame.colorspace,
        frame.color_range,
        frame.color_trc,
        frame.color_primaries,
        frame.interlaced_frame,
    )


def _select_filters(frame: av.VideoFrame, orientation_filters: Sequence[str]) -> list[str]:
    descriptions = ["bwdif=mode=send_frame"] if frame.interlaced_frame else []
    if is_hdr(frame):
        descriptions += build_tone_mapping_filters(frame)
    elif frame.format.name != "yuv420p" or frame.color_range == ColorRange.JPEG:
        descriptions += ["scale=out_range=tv:flags=bilinear+accurate_rnd", "format=yuv420p"]
    return [*descriptions, *orientation_filters]
