"""Selection of hardware codecs. One is used only if a short trial shows that it is accurate and faster."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import NamedTuple, cast

import av
import cv2
import numpy as np
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.container import InputContainer
from av.video.codeccontext import VideoCodecContext

from streamseg.system.hardware import get_core_count
from streamseg.types import Pixels

TRIAL_FRAME_COUNT = 24
MIN_TRIAL_PIXEL_COUNT = 1500 * 1280 * 720  # a shorter video would not amortise the trial
MIN_PSNR = 42


class Encoder(NamedTuple):
    name: str
    options: dict[str, str]


HARDWARE_ENCODERS = (
    Encoder("h264_nvenc", {"preset": "p1", "rc": "constqp", "qp": "23", "bf": "0", "a53cc": "0"}),
    Encoder("h264_amf", {"quality": "speed", "rc": "cqp", "qp_i": "21", "qp_p": "23", "bf": "0"}),
    Encoder("h264_videotoolbox", {"flags": "+qscale", "global_quality": "7670", "bf": "0", "a53cc": "0"}),
)


def get_x264_encoder(height: int) -> Encoder:
    """Return the software encoder's settings for frames of this `height`.

    A constant quantiser needs no look-ahead, which is a third of this preset's time. A smaller frame has
    more detail per pixel, and needs a finer quantiser for the same PSNR.
    """
    quantiser = 26 if height >= 1000 else 23 if height >= 720 else 20
    search_options = {"x264-params": "merange=4:chroma-me=0"}  # a larger range gains nothing at this preset
    return Encoder("libx264", {"preset": "ultrafast", "qp": str(quantiser), "a53cc": "0"} | search_options)


def get_codec_thread_count() -> int:
    """Return 1 on two cores, which the stages already saturate, and otherwise up to 8."""
    core_count = get_core_count()
    return 1 if core_count <= 2 else min(core_count, 8)


def is_worthwhile(frame_count: int | None, width: int, height: int) -> bool:
    """Return whether a video is long enough to amortise a codec trial."""
    return (frame_count or 0) * width * height >= MIN_TRIAL_PIXEL_COUNT


def choose_encoder(sample: av.VideoFrame, candidates: Sequence[Encoder] = HARDWARE_ENCODERS) -> Encoder:
    """Return the fastest accurate encoder, timed on a pan across the yuv420p frame `sample`."""
    sample_planes, software = sample.to_ndarray(), get_x264_encoder(sample.height)

    def measure_trial(encoder: Encoder) -> float:
        codec = cast(VideoCodecContext, av.CodecContext.create(encoder.name, "w"))
        codec.width, codec.height, codec.pix_fmt = sample.width, sample.height, "yuv420p"
        codec.time_base, codec.options = Fraction(1, 25), dict(encoder.options)
        codec.thread_type, codec.thread_count = "FRAME", get_codec_thread_count()
        codec.open()
        frames = [
            av.VideoFrame.from_ndarray(np.roll(sample_planes, 6 * step, 1), "yuv420p")
            for step in range(TRIAL_FRAME_COUNT)
        ]
        start_time = time.perf_counter()
        packets = [packet for frame in (*frames, None) for packet in codec.encode(frame)]
        seconds = time.perf_counter() - start_time
        decoder = av.CodecContext.create("h264", "r")
        decoded = [frame for packet in (*packets, None) for frame in decoder.decode(packet)]
        is_accurate = (
            len(decoded) == len(frames)
            and cv2.PSNR(_extract_planes(decoded[-1]), _extract_planes(frames[-1])) >= MIN_PSNR
        )
        return seconds if is_accurate or encoder is software else math.inf

    return _select_fastest(
        software, [encoder for encoder in candidates if encoder.name in av.codecs_available], measure_trial
    )


def select_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the decodable track that is flagged as default, or else the largest. Cover art is ignored."""
    cover_flag, default_flag = av.stream.Disposition.attached_pic, av.stream.Disposition.default
    tracks = (track for track in container.streams.video if track.cctx and not track.disposition & cover_flag)
    return max(
        tracks,
        key=lambda track: (bool(track.disposition & default_flag), track.cctx.width * track.cctx.height),
        default=None,
    )


def choose_decoder(open_container: Callable[[HWAccel | None], InputContainer]) -> HWAccel | None:
    """Return the fastest hardware decoder if it is bit-exact and faster than software, or else None."""
    last_images: dict[str | None, Pixels] = {}

    def measure_trial(device: str | None) -> float:
        with open_container(HWAccel(device, allow_software_fallback=False) if device else None) as container:
            if not (stream := select_video_stream(container)):
                return math.inf
            stream.cctx.thread_type, stream.cctx.thread_count = "AUTO", get_codec_thread_count()
            start_time = time.perf_counter()
            for frame in islice(container.decode(stream), TRIAL_FRAME_COUNT):
                last_images[device] = _extract_planes(frame)
            return time.perf_counter() - start_time if device in last_images else math.inf

    device = _select_fastest(None, hwdevices_available(), measure_trial)
    is_exact = device and np.array_equal(last_images[device], last_images.get(None, ()))
    return HWAccel(device) if device and is_exact else None


def _select_fastest[T](software: T, candidates: Iterable[T], measure_trial: Callable[[T], float]) -> T:
    def measure_seconds(choice: T) -> float:
        # FFmpeg also lists codecs whose hardware is absent, which fail only when opened.
        with suppress(av.FFmpegError, RuntimeError, ValueError):
            return measure_trial(choice)
        return math.inf

    best_seconds, best = min(
        ((measure_seconds(candidate), candidate) for candidate in candidates),
        key=lambda pair: pair[0],
        default=(math.inf, software),
    )
    return best if best_seconds < math.inf and best_seconds < measure_seconds(software) else software


def _extract_planes(frame: av.VideoFrame) -> Pixels:
    return frame.to_ndarray(format="yuv420p")
