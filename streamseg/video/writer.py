"""H.264 output with the source's timing, pixel aspect, colour metadata and audio."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Self, cast

import av
from av.video.frame import PictureType

from streamseg.types import ImageBuffer
from streamseg.video.acceleration import (
    Encoder,
    choose_encoder,
    get_codec_thread_count,
    get_x264_encoder,
    is_worthwhile,
)
from streamseg.video.audio import AudioWriter
from streamseg.video.conversion import FilterGraph
from streamseg.video.decoding import DEFAULT_TIME_BASE
from streamseg.video.source import Source
from streamseg.video.yuv import YuvImage, copy_colour_tags

# Fragmented, so that the file plays after a crash. Closing it adds a regular index.
_MP4_OPTIONS = {"movflags": "hybrid_fragmented+empty_moov", "use_editlist": "1", "frag_duration": "500000"}
CONTAINERS = {
    ".mp4": ("mp4", _MP4_OPTIONS),
    ".m4v": ("mp4", _MP4_OPTIONS),
    ".mov": ("mov", _MP4_OPTIONS),
    ".mkv": ("matroska", {"cluster_time_limit": "500"}),
    ".ts": ("mpegts", {}),
}
KEYFRAME_SECONDS = 2


class VideoWriter:
    """Encodes overlays. The first frame determines the size, the colour tags and the default encoder."""

    def __init__(self, path: Path, source: Source, encoder: Encoder | None = None) -> None:
        name, options = CONTAINERS[path.suffix.lower()]
        # Long gaps in the audio must not make the muxer buffer video in memory.
        options = options | {"flush_packets": "1", "max_interleave_delta": "500000"}
        self._container = av.open(f"file:{path}", "w", format=name, container_options=options)
        self._source, self._encoder = source, encoder
        self._audio = (
            AudioWriter(source.audio, self._container, source.start_seconds) if source.audio else None
        )
        self._stream: av.VideoStream | None = None
        self._letterbox: tuple[tuple[int, ...], FilterGraph] | None = None
        self._last_pts = -1
        # 90 kHz is exact for the common rates; the 23.976 family needs the finer clock.
        self._time_base = (
            DEFAULT_TIME_BASE
            if (1 / source.rate / DEFAULT_TIME_BASE).denominator == 1
            else DEFAULT_TIME_BASE / 4
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        # After a failure, flush what is possible without masking the original exception.
        with suppress(*(av.FFmpegError, OSError) if error else ()), self._container:
            if self._stream:
                self._mux_packets(self._stream.encode(None))
                if self._audio:
                    self._audio.flush()

    def write(self, image: ImageBuffer, pts: Fraction) -> None:
        yuv = YuvImage.from_image(image)
        frame = (yuv.copy(even=True) if yuv.bounds.width % 2 or yuv.bounds.height % 2 else yuv).frame
        stream = self._stream = self._stream or self._add_streams(frame)
        if (size := (stream.cctx.width, stream.cctx.height)) != (frame.width, frame.height):
            frame = self._letterbox_frame(frame, *size)
        pts -= Fraction(self._source.start_seconds)  # browsers cannot seek in a file that starts late
        frame.pts = self._last_pts = max(round(pts / self._time_base), self._last_pts + 1)
        frame.time_base = self._time_base
        frame.pict_type = PictureType.NONE  # or the encoder would copy the source's frame types
        self._mux_packets(stream.encode(frame))
        if self._audio:
            self._audio.write_pending()

    def _add_streams(self, first_frame: av.VideoFrame) -> av.VideoStream:
        source = self._source
        is_long_file = not source.live and is_worthwhile(
            source.frame_count, first_frame.width, first_frame.height
        )
        encoder = self._encoder or (
            choose_encoder(first_frame) if is_long_file else get_x264_encoder(first_frame.height)
        )
        stream = cast(av.VideoStream, self._container.add_stream(encoder.name, source.rate, encoder.options))
        codec = stream.cctx
        codec.width, codec.height, codec.pix_fmt = first_frame.width, first_frame.height, "yuv420p"
        codec.time_base, codec.sample_aspect_ratio = self._time_base, source.pixel_aspect
        codec.gop_size = max(round(KEYFRAME_SECONDS * source.rate), 1)
        codec.thread_type, codec.thread_count = "SLICE" if source.live else "FRAME", get_codec_thread_count()
        copy_colour_tags(first_frame, codec)
        if self._audio:
            self._audio.add_streams()
        return stream

    def _letterbox_frame(self, frame: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
        format_key = frame.width, frame.height, frame.colorspace, frame.color_range
        if self._letterbox is None or self._letterbox[0] != format_key:
            filters = [
                f"scale={width}:{height}:force_original_aspect_ratio=decrease:force_divisible_by=2",
                f"pad={width}:{height}:-1:-1",
            ]
            self._letterbox = format_key, FilterGraph(frame, filters)
        return next(self._letterbox[1](frame))

    def _mux_packets(self, packets: list["av.Packet[av.VideoStream]"]) -> None:
        for packet in packets:
            # The muxer derives durations from the next PTS, but needs this one for the last frame.
            packet.duration = round(1 / self._source.rate / packet.time_base)
            self._container.mux(packet)
