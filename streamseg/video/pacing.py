"""Comparison of a sender's timestamps with the wall clock: recordings lead it, and stale frames lag it."""

import math
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import av

from streamseg.video.packet_reader import PacketReader
from streamseg.video.source import DEFAULT_RATE

LEAD_TOLERANCE_SECONDS = 0.1
PROBE_STEADY_SECONDS = 0.7  # with the tolerance, this accepts 0.86 to 1.14 times real time as paced
PROBE_TIMEOUT_SECONDS = 3.0
PROBE_IDLE_SECONDS = 1.0
# A paced sender first delivers what it buffered before it was read. More than this is not such a backlog.
MAX_BACKLOG_SECONDS, MAX_BACKLOG_BYTES = 60, 512 << 20
REPLAY_INTERVAL_SECONDS, MAX_REPLAY_SECONDS = 0.015, 0.7
RESUME_STEADY_SECONDS = 0.3
KEYFRAME_TIMEOUT_SECONDS = 3.0


class PaceMonitor:
    """Measures for how long a sender's lead, its media time minus the wall time, has been constant."""

    def __init__(self, lag_tolerance_seconds: float = LEAD_TOLERANCE_SECONDS) -> None:
        self._lag_tolerance_seconds = lag_tolerance_seconds
        self._reference_lead, self._reference_time = math.inf, 0.0

    def measure_steady_seconds(self, wall_seconds: float, media_seconds: float) -> float:
        lead = media_seconds - wall_seconds
        if not -self._lag_tolerance_seconds <= lead - self._reference_lead <= LEAD_TOLERANCE_SECONDS:
            self._reference_lead, self._reference_time = lead, wall_seconds
        return wall_seconds - self._reference_time


def probe_sender(reader: PacketReader, stream: av.VideoStream) -> tuple[bool, "deque[av.Packet[Any]]"]:
    """Read packets, without decoding them, until the sender's pace is known.

    Returns:
        Whether the sender is a recording, and the packets that were read.
    """
    packets: deque[av.Packet[Any]] = deque()
    rate = stream.guessed_rate
    interval = rate.den / rate.num if rate else float(1 / DEFAULT_RATE)
    idle_timeout = PROBE_IDLE_SECONDS + 3 * interval
    monitor, start_time = PaceMonitor(), time.perf_counter()
    media_seconds, byte_count = 0.0, 0
    previous_dts: int | None = None
    initial_lead = peak_lead = 0.0
    try:
        for packet in reader.read_packets(idle_timeout):
            packets.append(packet)
            byte_count += packet.size
            if packet.stream is stream and packet.size:
                step = 0.0
                if packet.dts is not None and previous_dts is not None:
                    step = float((packet.dts - previous_dts) * packet.time_base)
                media_seconds += step if 0 < step <= idle_timeout else interval
                previous_dts = packet.dts
            elapsed = time.perf_counter() - start_time
            peak_lead = max(peak_lead, media_seconds - elapsed)
            if peak_lead > MAX_BACKLOG_SECONDS or byte_count > MAX_BACKLOG_BYTES:
                break
            if monitor.measure_steady_seconds(elapsed, media_seconds) >= PROBE_STEADY_SECONDS:
                return False, packets
            if elapsed < PROBE_TIMEOUT_SECONDS / 3:
                initial_lead = peak_lead
            elif elapsed > PROBE_TIMEOUT_SECONDS:  # an irregular sender: is its lead still growing?
                return peak_lead - initial_lead > 2 * LEAD_TOLERANCE_SECONDS, packets
    except (av.FFmpegError, OSError):
        pass  # an idle sender, or a read error, which the reader raises again after these packets
    return True, packets


def replay_packets(packets: "deque[av.Packet[Any]]", *, is_live: bool) -> Iterator["av.Packet[Any]"]:
    """Yield and release the probed packets. Live ones are spaced out, as inference would skip a burst."""
    delay_seconds = min(REPLAY_INTERVAL_SECONDS, MAX_REPLAY_SECONDS / max(len(packets), 1))
    while packets:
        yield packets.popleft()
        if is_live:
            time.sleep(delay_seconds)


class OutageFilter:
    """Rejects the frames of a resumed connection that date from before or during its outage.

    The demuxer and the decoder each buffer frames until more data arrives, and TCP delivers its whole
    backlog. `last_time` and `last_pts` are those of the last frame before the outage.
    """

    def __init__(self, last_time: float, last_pts: float, max_lag_seconds: float) -> None:
        self._min_lead = last_pts - last_time - max_lag_seconds
        self._previous_pts, self._max_lag_seconds = last_pts, max_lag_seconds
        self._monitor = PaceMonitor(max_lag_seconds)
        self._keyframe_deadline = -math.inf

    def is_current(self, arrival_time: float, pts: float, *, is_keyframe: bool) -> bool:
        if is_keyframe:
            self._keyframe_deadline = -math.inf
        elif pts - self._previous_pts > self._max_lag_seconds:
            # Frames are missing, so the next ones may be predicted from an image from before the outage.
            self._keyframe_deadline = arrival_time + KEYFRAME_TIMEOUT_SECONDS
        self._previous_pts = pts
        # A sender that paused or restarted its clock never catches up, but its lead becomes constant.
        is_steady = self._monitor.measure_steady_seconds(arrival_time, pts) >= RESUME_STEADY_SECONDS
        return arrival_time >= self._keyframe_deadline and (is_steady or pts - arrival_time >= self._min_lead)
