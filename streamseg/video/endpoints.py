"""FFmpeg's target and options for each type of live source: a camera, a network stream or a pipe."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from streamseg.errors import StreamsegError, UsageError, create_choice_error
from streamseg.video.cameras import CAMERA_DRIVER, is_access_denied, list_cameras
from streamseg.video.decoding import LOCAL_ONLY_OPTIONS, SELF_CONTAINED_FORMATS

CAMERA_PREFIX = "camera:"
_CAMERA_DRIVER = CAMERA_DRIVER
_COMPRESSED_FORMATS = frozenset({"mjpeg", "h264"})
_SHORT_PROBE_OPTIONS = {"analyzeduration": "500000"}
# AVFMT_FLAG_NONBLOCK, which has no option name. A blocked read would keep a stalled camera busy.
_NON_BLOCKING_OPTIONS = {"fflags": "+4"}
_OPTIONS_BY_SCHEME = {
    # Over UDP, packet loss corrupts frames.
    "rtsp": {"protocol_whitelist": "tcp", "rtsp_transport": "tcp", "allowed_media_types": "video"},
    "tcp": {"protocol_whitelist": "tcp", "format_whitelist": SELF_CONTAINED_FORMATS},
    "udp": {
        "protocol_whitelist": "udp",
        "format_whitelist": SELF_CONTAINED_FORMATS,
        "overrun_nonfatal": "1",
        "buffer_size": "4194304",
    },
}


@dataclass(frozen=True)
class Endpoint:
    name: str  # contains no credentials
    target: str = field(repr=False)  # may contain a password
    options: dict[str, str]
    driver: str | None = None
    is_pipe: bool = False  # a pipe cannot be reopened, and has no read timeout
    find_target: Callable[[], str] | None = field(default=None, repr=False)  # if `target` can change

    @property
    def has_back_pressure(self) -> bool:
        """Return whether the sender may be a recording, sent as fast as it is read."""
        return self.is_pipe or self.target.startswith("tcp:")

    def resolve_target(self) -> str:
        return self.find_target() if self.find_target else self.target


def create_stdin_endpoint() -> Endpoint:
    options = LOCAL_ONLY_OPTIONS | _SHORT_PROBE_OPTIONS | {"protocol_whitelist": "pipe"}
    return Endpoint("standard input", "pipe:0", options, is_pipe=True)


def create_fifo_endpoint(path: Path) -> Endpoint:
    return Endpoint(str(path), f"file:{path}", LOCAL_ONLY_OPTIONS | _SHORT_PROBE_OPTIONS, is_pipe=True)


def create_network_endpoint(url: str) -> Endpoint:
    scheme, _, location = url.partition("://")
    if scheme.lower() not in _OPTIONS_BY_SCHEME:
        raise create_choice_error("kind of stream", scheme, _OPTIONS_BY_SCHEME)
    # Cameras also accept passwords in the path and the query, so only the host is displayed.
    # An unescaped password can make the host ambiguous.
    host_match = re.fullmatch(r"(?:[^/?#]*@)?((?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d+)?)(?:[/?][^@]*)?", location)
    host = host_match[1] if host_match else "…"
    scheme = scheme.lower()
    return Endpoint(
        f"{scheme}://{host}", f"{scheme}://{location}", _OPTIONS_BY_SCHEME[scheme] | _SHORT_PROBE_OPTIONS
    )


def create_camera_endpoint(
    selector: str, size: str | None, rate: Fraction | None, pixel_format: str | None
) -> Endpoint:
    """Create the endpoint of the camera whose number, device or description matches `selector`."""
    if size and not re.fullmatch(r"\d+x\d+", size):
        raise UsageError(f"size must be WIDTHxHEIGHT, such as 1920x1080, not {size!r}")
    cameras = list_cameras(_CAMERA_DRIVER)
    device, description = _select_camera(selector, cameras)
    if is_access_denied(device):
        raise StreamsegError(f"permission denied for camera {device}; add this user to the video group")

    def find_target() -> str:
        """Device numbers shift when a camera is unplugged: on macOS, a screen takes its number."""
        if (device, description) not in cameras:
            return _format_target(device)
        devices = [name for name, text in list_cameras(_CAMERA_DRIVER) if text == description]
        if device in devices:
            return _format_target(device)
        if len(devices) == [text for _, text in cameras].count(description) == 1:
            return _format_target(devices[0])
        raise StreamsegError(f"camera {description} is disconnected")

    format_option = {
        "v4l2": "input_format",
        "dshow": "vcodec" if pixel_format in _COMPRESSED_FORMATS else "pixel_format",
    }
    options = {
        "video_size": size,
        # AVFoundation's own default, 29.97, is one that most devices refuse.
        "framerate": str(rate) if rate else "30" if _CAMERA_DRIVER == "avfoundation" else None,
        format_option.get(_CAMERA_DRIVER, "pixel_format"): pixel_format,
        "rtbufsize": "128M",
    }
    selected_options = (
        {name: value for name, value in options.items() if value}
        | _SHORT_PROBE_OPTIONS
        | _NON_BLOCKING_OPTIONS
    )
    return Endpoint(
        f"camera {description}",
        _format_target(device),
        selected_options,
        _CAMERA_DRIVER,
        find_target=find_target,
    )


def _select_camera(selector: str, cameras: list[tuple[str, str]]) -> tuple[str, str]:
    for number, (device, description) in enumerate(cameras):
        if selector == str(number) or (
            not selector.isdigit() and (selector == device or selector.lower() in description.lower())
        ):
            return device, description
    # The list can be incomplete, so try the driver. AVFoundation's names also match screens.
    if (_CAMERA_DRIVER == "dshow" and not selector.isdigit()) or (
        selector.startswith("/") and Path(selector).exists()
    ):
        return selector, selector
    available = "; ".join(f"{number}: {description}" for number, (_, description) in enumerate(cameras))
    raise StreamsegError(f"there is no camera {selector!r}; found: {available or 'none'}")


def _format_target(device: str) -> str:
    return {"dshow": f"video={device}", "avfoundation": f"{device}:none"}.get(_CAMERA_DRIVER, device)
