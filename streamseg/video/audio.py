"""Copying or transcoding of a source's audio into the output."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction

import av
from av.container import OutputContainer

from streamseg.video.timeline import Timeline


class AudioFeed:
    """A queue of audio packets from the reader to the writer."""

    def __init__(self, tracks: dict[av.AudioStream, Timeline]) -> None:
        self.tracks = tracks
        self.packets: deque[av.Packet[av.AudioStream]] = deque()
        self.has_writer = False

    def start(self) -> None:
        """Discard all later packets, unless a writer is attached."""
        if not self.has_writer:
            self.tracks = {}

    def discard_before(self, seconds: float) -> None:
        while self.packets and (self.packets[0].pts or 0) * self.packets[0].time_base < seconds:
            self.packets.popleft()

    def add_packet(self, packet: "av.Packet[av.AudioStream]") -> None:
        if packet.size and packet.stream and (timeline := self.tracks.get(packet.stream)):
            packet.pts = packet.dts = timeline.normalize_pts(packet.pts, packet.duration or 0)
            self.packets.append(packet)


class _AacTranscoder:
    """Transcodes one track to AAC. The input format may change, as in concatenated recordings."""

    def __init__(self, output_stream: av.AudioStream) -> None:
        self._output_stream = output_stream
        self._input_format: tuple[str, str, int] | None = None
        self._resampler = av.AudioResampler()

    def transcode_packet(self, packet: "av.Packet[av.AudioStream]") -> Iterator["av.Packet[av.AudioStream]"]:
        # Only a corrupt packet's own samples are lost.
        with suppress(av.InvalidDataError):
            for frame in packet.decode():
                if (input_format := (frame.format.name, frame.layout.name, frame.rate)) != self._input_format:
                    self._input_format = input_format
                    codec = self._output_stream.cctx
                    self._resampler = av.AudioResampler("fltp", codec.layout, codec.rate)
                for resampled in self._resampler.resample(frame):
                    if resampled.pts is not None and resampled.time_base:
                        resampled.pts = round(resampled.pts * resampled.time_base * resampled.rate)
                    resampled.time_base = Fraction(1, resampled.rate)
                    yield from self._output_stream.encode(resampled)

    def flush(self) -> list["av.Packet[av.AudioStream]"]:
        return self._output_stream.encode(None)


class AudioWriter:
    """Copies the tracks that browsers can play, and transcodes the others to AAC."""

    def __init__(self, feed: AudioFeed, container: OutputContainer, start_seconds: float) -> None:
        self._container, self._start_seconds = container, start_seconds
        self._packets, self._tracks, feed.has_writer = feed.packets, feed.tracks, True
        self._last_dts: dict[int, int] = {}
        self._copied_streams: dict[int, av.AudioStream] = {}
        self._transcoders: dict[int, _AacTranscoder] = {}

    def add_streams(self) -> None:
        for track in self._tracks:
            codec, name = track.cctx, track.cctx.codec.canonical_name
            # MP4 does not support MP3 below 16 kHz, and AAC from MPEG-TS lacks the required header.
            if (name == "mp3" and codec.rate >= 16000) or (name == "aac" and codec.extradata):
                self._copied_streams[track.index] = self._container.add_stream_from_template(track)
            else:
                layout = "mono" if codec.layout.nb_channels == 1 else "stereo"
                self._transcoders[track.index] = _AacTranscoder(
                    self._container.add_stream("aac", 48000, layout=layout)
                )

    def write_pending(self) -> None:
        while self._packets:
            packet = self._packets.popleft()
            if self._start_seconds:
                packet.pts = packet.dts = (packet.pts or 0) - round(
                    self._start_seconds / float(packet.time_base)
                )
                if packet.pts < 0:
                    continue
            if transcoder := self._transcoders.get(packet.stream_index):
                self._mux_packets(transcoder.transcode_packet(packet))
            else:
                packet.stream = self._copied_streams[packet.stream_index]
                self._mux_packets([packet])

    def flush(self) -> None:
        self.write_pending()
        for transcoder in self._transcoders.values():
            self._mux_packets(transcoder.flush())

    def _mux_packets(self, packets: Iterable["av.Packet[av.AudioStream]"]) -> None:
        for packet in packets:
            index = packet.stream_index
            # Muxers reject a non-increasing DTS.
            if packet.dts is not None and packet.dts > self._last_dts.get(index, packet.dts - 1):
                self._last_dts[index] = packet.dts
                self._container.mux(packet)
