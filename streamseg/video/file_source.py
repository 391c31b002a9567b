"""A video file as a source."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import IO, TYPE_CHECKING

import av
from av.codec.hwaccel import HWAccel

from streamseg.errors import StreamsegError
from streamseg.types import Frame
from streamseg.video.acceleration import choose_decoder, is_worthwhile
from streamseg.video.completeness import is_truncated
from streamseg.video.decoding import LOCAL_ONLY_OPTIONS, Decoder, open_container
from streamseg.video.source import Source

if TYPE_CHECKING:
    from streamseg.video.dicom import DicomVideo

# A track's format is in its first packet. FFmpeg buffers all earlier packets, hence the limit.
_LATE_AUDIO_OPTIONS = {"analyzeduration": str(600 * av.time_base), "probesize": str(256 << 20)}


class FileSource(Source):
    """A video file. `rate` replaces its timestamps with a constant frame rate, and drops its audio."""

    def __init__(self, path: Path, *, rate: Fraction | None = None) -> None:
        super().__init__()
        self.name, self.files, self._forced_rate = str(path), (path,), rate
        self.is_retimed = rate is not None
        self._resources = ExitStack()
        self._open_decoder(path, None)
        decoder, first_frame = self._decoder, self._decoder.first_frame
        self.rate, self.pixel_aspect = rate or decoder.rate, decoder.pixel_aspect
        self.frame_count = (
            decoder.declared_frame_count or round(decoder.declared_seconds * decoder.rate) or None
        )
        self._frame_times: tuple[Fraction, ...] = ()
        if self._dicom:
            self._apply_dicom_attributes(self._dicom)
        if is_worthwhile(self.frame_count, first_frame.width, first_frame.height):
            with ExitStack() as trial_resources:
                hardware = choose_decoder(
                    lambda hardware: _open_container(path, trial_resources, hardware)[0]
                )
            if hardware:
                self._open_decoder(path, hardware)
        self.audio = None if rate else self._decoder.audio

    def _apply_dicom_attributes(self, dicom: "DicomVideo") -> None:
        stream = self._decoder.stream
        self.frame_count = stream.frames or dicom.frame_count or self.frame_count
        # JPEG encoders write a density of 1:1 whatever the pixel aspect is.
        if dicom.pixel_aspect and (dicom.is_jpeg or not stream.sample_aspect_ratio):
            self.pixel_aspect = dicom.pixel_aspect
        is_raw = self._container.format.flags & av.format.Flags.no_timestamps.value
        if dicom.is_jpeg or (is_raw and not stream.cctx.framerate):
            self._frame_times = dicom.frame_times

    def _open_decoder(self, path: Path, hardware: HWAccel | None) -> None:
        self._resources.close()
        with ExitStack() as resources:
            self._container, self._dicom = _open_container(path, resources, hardware, find_audio=True)
            self._decoder = Decoder(self._container, self.name, self.damage)
            self._resources = resources.pop_all()

    def close(self) -> None:
        super().close()
        self._resources.close()

    def _read(self) -> Iterator[Frame]:
        try:
            for index, (image, pts) in enumerate(self._decoder.iterate_images()):
                if self._frame_times:  # the demuxer counts frames, damaged ones included, at the mean rate
                    pts += self._get_time_offset(round(pts * self._decoder.rate))
                pts = index / self._forced_rate if self._forced_rate else pts
                yield Frame(index, pts, image, f"{index:06}", time.perf_counter())
        except av.FFmpegError as error:
            raise StreamsegError(
                f"cannot read {self.name} past frame {self.first_index + self.frames_read}: {error.strerror}"
            ) from error
        if is_truncated(self.files[0], self._container, self._decoder):
            frame_count = self.first_index + self.frames_read
            raise StreamsegError(f"{self.name} is truncated: it ends after {frame_count} frames")

    def _get_time_offset(self, frame_index: int) -> Fraction:
        """Return the DICOM time of a frame minus its time at the mean frame rate, in seconds."""
        frame_index = min(frame_index, len(self._frame_times) - 1)
        return self._frame_times[frame_index] - frame_index / self._decoder.rate


def _open_container(
    path: Path, resources: ExitStack, hardware: HWAccel | None, *, find_audio: bool = False
) -> tuple[av.container.InputContainer, "DicomVideo | None"]:
    file = resources.enter_context(path.open("rb"))
    header = file.read(132)
    if not header:
        raise StreamsegError(f"{path} is empty")
    # With the prefix, a name such as "tcp:host" stays a file's name.
    target: str | IO[bytes] = f"file:{path}"
    options, dicom = LOCAL_ONLY_OPTIONS, None
    if header[128:] == b"DICM":
        from streamseg.video.dicom import open_embedded_video

        dicom = open_embedded_video(file, path)
        target = dicom.stream
        if dicom.frame_rate:  # demuxers use it only for a stream without timing of its own
            options = options | {"framerate": str(dicom.frame_rate.limit_denominator(100_000))}
    try:
        container = resources.enter_context(open_container(target, options, hwaccel=hardware))
        has_unprobed_audio = any(track.cctx and not track.cctx.rate for track in container.streams.audio)
        if find_audio and has_unprobed_audio and isinstance(target, str):
            container.close()
            container = resources.enter_context(
                open_container(target, options | _LATE_AUDIO_OPTIONS, hwaccel=hardware)
            )
        return container, dicom
    except av.FFmpegError as error:
        if hardware:
            raise
        if header[4:8] == b"ftyp":
            raise StreamsegError(f"{path} is truncated or damaged: its index is missing") from error
        raise StreamsegError(f"{path} is not a video, or not in a format that can be read") from error
