"""A camera, stream or pipe as a source. It reports a lost signal and reconnects instead of blocking."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain, count
from typing import Any, NamedTuple

import av
import numpy as np

from streamseg.errors import StreamsegError
from streamseg.pipeline.bounded_queue import BoundedQueue, Cancelled
from streamseg.types import Frame, ImageBuffer
from streamseg.video.acceleration import select_video_stream
from streamseg.video.completeness import is_shorter_than_header
from streamseg.video.decoding import Decoder
from streamseg.video.endpoints import Endpoint
from streamseg.video.images import RgbImage
from streamseg.video.pacing import PROBE_TIMEOUT_SECONDS, OutageFilter, probe_sender, replay_packets
from streamseg.video.packet_reader import PacketReader
from streamseg.video.source import Source
from streamseg.video.yuv import YuvImage

CONNECT_TIMEOUT_SECONDS = 8.0
OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS = 6.0, 3.0
RETRY_DELAY_SECONDS = 0.5
SIGNAL_TIMEOUT_SECONDS = 0.5  # with no frame for this long, the signal is lost
POLL_INTERVAL_SECONDS = 0.1  # between "no signal" frames, and between checks for a stop
MAX_JUMP_SECONDS = 2  # a larger forward jump means that the sender's clock was reset
MAX_BLOCKED_READER_COUNT = 8  # abandoned threads that FFmpeg has not returned from


class _ReceivedFrame(NamedTuple):
    image: ImageBuffer
    pts: Fraction  # on the clock of its connection
    connection_index: int
    arrival_time: float
    is_keyframe: bool


class LiveSource(Source):
    """Without `live`, every frame is analysed, and the run ends when the sender does.

    If `live` is None, the source is live unless its sender runs ahead of its timestamps.
    """

    is_recording = False

    def __init__(self, endpoint: Endpoint, *, live: bool | None = None) -> None:
        super().__init__()
        self.name, self.live, self._endpoint = endpoint.name, live is not False, endpoint
        self._needs_probe = endpoint.has_back_pressure and live is not True
        self._readers: list[PacketReader] = []
        self._arrivals: BoundedQueue[_ReceivedFrame] = BoundedQueue(2)
        self._connected: BoundedQueue[Decoder] = BoundedQueue(1)
        self._reading, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._receive_frames, name="streamseg-receive", daemon=True)
        self._thread.start()
        try:
            timeout_seconds = CONNECT_TIMEOUT_SECONDS + PROBE_TIMEOUT_SECONDS * self._needs_probe
            if not self._connected.wait(None if endpoint.is_pipe else timeout_seconds):
                raise StreamsegError(f"no video from {self.name} within {timeout_seconds:.0f} seconds")
            decoder = next(self._connected)
        except BaseException:
            self.close()
            raise
        self.rate, self.pixel_aspect = decoder.rate, decoder.pixel_aspect
        # A track cannot continue across connections.
        self.audio = None if self._can_reconnect else decoder.audio

    @property
    def _can_reconnect(self) -> bool:
        return self.live and not self.is_recording and not self._endpoint.is_pipe

    def close(self) -> None:
        super().close()
        self._closed.set()
        self._reading.set()
        self._arrivals.cancel()
        self._thread.join(0.5)

    def _read(self) -> Iterator[Frame]:
        self._reading.set()
        interval = 1 / self.rate
        signal_timeout = max(SIGNAL_TIMEOUT_SECONDS, 3 * float(interval))
        last_frame: Frame | None = None
        last_arrival: _ReceivedFrame | None = None
        outage_filter: OutageFilter | None = None
        offset = Fraction(0)
        while not self.stopped.is_set():
            index = last_frame.index + 1 if last_frame else 0
            if self._arrivals.wait(POLL_INTERVAL_SECONDS):
                if (arrival := next(self._arrivals, None)) is None:
                    return
                if last_arrival and last_arrival.connection_index != arrival.connection_index:
                    outage_filter = None  # a new connection has no buffered frames
                if outage_filter is None or outage_filter.is_current(
                    arrival.arrival_time, float(arrival.pts), is_keyframe=arrival.is_keyframe
                ):
                    if last_frame is None:
                        offset = -arrival.pts if self._can_reconnect else offset
                    elif not self.is_recording and (
                        not _is_continuous(last_arrival, arrival) or arrival.pts + offset <= last_frame.pts
                    ):
                        offset = _compute_next_pts(last_frame, arrival.arrival_time, interval) - arrival.pts
                    last_frame = Frame(
                        index, arrival.pts + offset, arrival.image, f"{index:06}", arrival.arrival_time
                    )
                    last_arrival, outage_filter = arrival, None
                    yield last_frame
                    continue
            if not (self.live and not self.is_recording and last_frame and last_arrival):
                continue
            now = time.perf_counter()
            if now - last_frame.available_at >= (
                signal_timeout if last_frame.has_signal else POLL_INTERVAL_SECONDS
            ):
                outage_filter = outage_filter or OutageFilter(
                    last_arrival.arrival_time, float(last_arrival.pts), signal_timeout
                )
                black_image = (
                    _create_black_image(last_frame.picture) if last_frame.has_signal else last_frame.picture
                )
                last_frame = Frame(
                    index,
                    _compute_next_pts(last_frame, now, interval),
                    black_image,
                    f"{index:06}",
                    now,
                    has_signal=False,
                )
                yield last_frame

    def _receive_frames(self) -> None:
        start_time = time.perf_counter()
        try:
            for connection_index in count():
                try:
                    with suppress(Cancelled):
                        self._receive_connection(connection_index)
                except (av.FFmpegError, OSError, StreamsegError):
                    if not (self._can_reconnect and self._reading.is_set()):
                        raise
                if not self._can_reconnect or self.stopped.wait(RETRY_DELAY_SECONDS):
                    return
        except Exception as error:
            # RTSP reports a silent server as invalid data.
            is_timeout = (
                not self._reading.is_set() and time.perf_counter() - start_time > OPEN_TIMEOUT_SECONDS
            )
            failure = self._describe_error(error, timed_out=is_timeout and not self._endpoint.is_pipe)
            self._connected.end(failure)
            self._arrivals.end(failure)

    def _receive_connection(self, connection_index: int) -> None:
        endpoint = self._endpoint
        self._readers = [reader for reader in self._readers if reader.is_running()]
        if len(self._readers) >= MAX_BLOCKED_READER_COUNT:
            return
        # A timeout triggers a reconnection, or replaces the end-of-stream signal that UDP lacks.
        # A sender that may be a recording can pause for any length of time.
        has_read_timeout = (self._can_reconnect and not self._needs_probe) or endpoint.target.startswith(
            "udp:"
        )
        ffmpeg_timeout = (
            None
            if endpoint.is_pipe
            else (OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS if has_read_timeout else None)
        )
        with closing(PacketReader(endpoint, ffmpeg_timeout, self._closed)) as reader:
            self._readers.append(reader)
            container = reader.get_container(
                math.inf if endpoint.is_pipe else OPEN_TIMEOUT_SECONDS + RETRY_DELAY_SECONDS
            )
            probed_packets: deque[av.Packet[Any]] = deque()
            if self._needs_probe and (stream := select_video_stream(container)):
                self.is_recording, probed_packets = probe_sender(reader, stream)
                self.live, self._needs_probe = self.live and not self.is_recording, False
            packets = chain(
                replay_packets(probed_packets, is_live=self.live),
                reader.read_packets(READ_TIMEOUT_SECONDS if self._can_reconnect else math.inf),
            )
            decoder = Decoder(container, self.name, self.damage, low_delay=self.live, packets=packets)
            self._connected.replace(decoder)
            self._reading.wait()
            failure = None
            try:
                with suppress(av.ExitError):
                    for image, pts in decoder.iterate_images():
                        now = time.perf_counter()
                        self._arrivals.put(
                            _ReceivedFrame(image, pts, connection_index, now, image.frame.key_frame)
                        )
                if self.is_recording and is_shorter_than_header(container, decoder):
                    raise StreamsegError(f"{self.name} is truncated: it ends at {decoder.end_seconds:.1f} s")
            except (av.FFmpegError, OSError, StreamsegError) as error:
                failure = self._describe_error(error)
            if not self._can_reconnect:
                self._arrivals.end(failure)
                self._closed.wait()  # the writer still needs the container's audio decoders

    def _describe_error(self, error: Exception, *, timed_out: bool = False) -> Exception:
        if not isinstance(error, av.FFmpegError | OSError):
            return error
        # FFmpeg's own message contains the whole URL, with its password.
        return StreamsegError(f"cannot read {self.name}: {'it timed out' if timed_out else error.strerror}")


def _is_continuous(previous: _ReceivedFrame | None, current: _ReceivedFrame) -> bool:
    if previous is None or previous.connection_index != current.connection_index:
        return False
    return current.pts - previous.pts <= current.arrival_time - previous.arrival_time + MAX_JUMP_SECONDS


def _compute_next_pts(frame: Frame, now: float, interval: Fraction) -> Fraction:
    """Return the PTS that follows `frame` at time `now`. The output's clock advances during an outage."""
    return frame.pts + interval * max(round((now - frame.available_at) / interval), 1)


def _create_black_image(image: ImageBuffer) -> ImageBuffer:
    return YuvImage.from_image(RgbImage(np.zeros((image.bounds.height, image.bounds.width, 3), np.uint8)))
