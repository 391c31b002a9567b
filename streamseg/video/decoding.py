"""Decoding of an open container to upright frames with increasing timestamps."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from typing import IO, Any

import av
from av.container import InputContainer

from streamseg.errors import StreamsegError
from streamseg.video.acceleration import get_codec_thread_count, select_video_stream
from streamseg.video.audio import AudioFeed
from streamseg.video.conversion import get_orientation_filters, normalize_frames
from streamseg.video.images import MAX_PIXELS, check_size
from streamseg.video.source import DEFAULT_RATE, Damage
from streamseg.video.timeline import Timeline
from streamseg.video.yuv import YuvImage

# Formats that contain their own frames. A playlist would make FFmpeg open the URLs in it.
SELF_CONTAINED_FORMATS = (
    "asf,avi,dv,flv,gif,h264,hevc,ivf,jpeg_pipe,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,ogg,"
    "yuv4mpegpipe"
)
LOCAL_ONLY_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": SELF_CONTAINED_FORMATS}
MAX_RATE = 240
MIN_REGULAR_INTERVALS = 8
DEFAULT_TIME_BASE = Fraction(1, 90000)  # for streams without a time base
_UNKNOWN_AVI_FRAME_COUNT = 1 << 30  # written by FFmpeg if its output is not seekable


def open_container(target: str | IO[bytes], options: dict[str, str], **kwargs: Any) -> InputContainer:
    # The limit applies while probing too, which decodes a few frames.
    options = options | {"max_pixels": str(MAX_PIXELS)}
    container: InputContainer = av.open(target, "r", options=options, **kwargs)
    return container


class Decoder:
    """Decodes a container's video stream, normalises its timestamps, and records corrupt frames."""

    def __init__(
        self,
        container: InputContainer,
        name: str,
        damage: Damage,
        *,
        low_delay: bool = False,
        packets: "Iterable[av.Packet[Any]] | None" = None,
    ) -> None:
        """`packets` replaces `container.demux()` if another thread demuxes."""
        self._packets: Iterable[av.Packet[Any]] = packets or container.demux()
        if not (stream := select_video_stream(container)):
            raise StreamsegError(f"{name} contains no decodable video stream")
        self._container, self._damage, self.stream = container, damage, stream
        codec = stream.cctx
        check_size(codec.width, codec.height, name)
        codec.options = {"max_pixels": str(MAX_PIXELS)}
        # Frame threading adds a delay of several frames.
        codec.thread_type, codec.thread_count = "SLICE" if low_delay else "AUTO", get_codec_thread_count()

        # For irregular timestamps, FFmpeg guesses the time base's rate instead of the frame rate.
        rates = map(_convert_rational, (stream.guessed_rate, stream.average_rate))
        self.rate = next((rate for rate in rates if rate and rate <= MAX_RATE), DEFAULT_RATE)
        # The length according to the header, or 0 if it is unknown.
        has_length = stream.frames != _UNKNOWN_AVI_FRAME_COUNT
        self.declared_frame_count = stream.frames if has_length else 0
        self.declared_seconds = (container.duration or 0) / av.time_base if has_length else 0.0
        origin = Fraction(container.start_time or 0, av.time_base)
        allow_discontinuity = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
        self._timeline = Timeline(
            _convert_rational(stream.time_base) or DEFAULT_TIME_BASE,
            origin,
            allow_discontinuity=allow_discontinuity,
        )
        self.audio = AudioFeed(
            {
                track: Timeline(
                    _convert_rational(track.time_base) or DEFAULT_TIME_BASE,
                    origin,
                    allow_discontinuity=allow_discontinuity,
                )
                for track in container.streams.audio
                if track.cctx and track.cctx.rate
            }
        )
        self.end_seconds = 0.0  # the end time of the packets read so far, on the container's clock
        self._pts_seconds = 0.0

        self._frames = self._decode_packets()
        first_frame = next(self._frames, None)
        if first_frame is None:
            raise StreamsegError(f"no frame of {name} can be decoded")
        self.first_frame = first_frame
        self._orientation_filters = get_orientation_filters(first_frame)
        aspect = _convert_rational(stream.sample_aspect_ratio or codec.sample_aspect_ratio) or Fraction(1)
        self.pixel_aspect = (
            1 / aspect if any("transpose" in step for step in self._orientation_filters) else aspect
        )

    def iterate_images(self) -> Iterator[tuple[YuvImage, Fraction]]:
        """Yield each image with its time in seconds from the start of the container."""
        self.audio.start()
        for frame in normalize_frames(
            self._assign_timestamps(chain([self.first_frame], self._frames)), self._orientation_filters
        ):
            assert frame.pts is not None
            yield YuvImage(frame), frame.pts * frame.time_base

    def _assign_timestamps(self, frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        time_base = self._timeline.time_base
        interval = max(round(1 / self.rate / time_base), 1)
        # AVI has only decoding times, which lead the images by the decoder's delay.
        delay = None
        if self._container.format.name == "avi":
            delay = (self.first_frame.dts or 0) - (self.stream.start_time or 0)
        # MP4 indexes every frame, so its gaps are intended.
        # In other formats, a gap in a constant frame rate means lost frames.
        gaps_are_losses, regular_count = not self._container.format.name.startswith("mov"), 0
        previous_pts, damaged_count = None, self._damage.frames
        for frame in frames:
            timestamp = frame.pts if delay is None else None if frame.dts is None else frame.dts - delay
            frame.pts, frame.time_base = self._timeline.normalize_pts(timestamp, interval), time_base
            interval_count = 1 if previous_pts is None else round((frame.pts - previous_pts) / interval)
            if gaps_are_losses and regular_count >= MIN_REGULAR_INTERVALS:
                self._damage.record(
                    self._pts_seconds, interval_count - 1 - (self._damage.frames - damaged_count)
                )
            regular_count = regular_count + 1 if interval_count == 1 else 0
            self._pts_seconds = float(frame.pts * time_base)
            self._damage.record(self._pts_seconds, int(frame.is_corrupt))
            previous_pts, damaged_count = frame.pts, self._damage.frames
            yield frame
        if delay is not None and previous_pts is not None:  # in AVI, lost frames reduce the frame count
            missing_count = round((self.declared_frame_count - previous_pts) / interval) - 1
            self._damage.record(self._pts_seconds, missing_count)

    def _decode_packets(self) -> Iterator[av.VideoFrame]:
        for packet in self._packets:
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                end_seconds = float((start + (packet.duration or 0)) * packet.time_base)
                self.end_seconds = max(self.end_seconds, end_seconds)
            if isinstance(packet.stream, av.AudioStream):
                self.audio.add_packet(packet)
            elif packet.stream is self.stream:
                try:
                    yield from self.stream.cctx.decode(packet)
                except av.FFmpegError:
                    self._damage.record(self._pts_seconds)


def _convert_rational(value: av.AVRational) -> Fraction:
    """Return `value` as a fraction, or 0 if it is unknown."""
    return Fraction(value.num, value.den) if value else Fraction(0)
