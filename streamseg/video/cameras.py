"""Enumeration of the cameras that FFmpeg's driver for this platform can open."""

import os
import re
import struct
import sys
from contextlib import suppress
from pathlib import Path

import av
import av.logging

CAMERA_DRIVER = {"win32": "dshow", "darwin": "avfoundation"}.get(sys.platform, "v4l2")
DEVICE_DIRECTORY, V4L2_SYSFS_DIRECTORY = Path("/dev"), Path("/sys/class/video4linux")

# From linux/videodev2.h. Only `capabilities` and `device_caps` of struct v4l2_capability are unpacked.
_VIDIOC_QUERYCAP = 0x80685600
_V4L2_CAPABILITY = struct.Struct("=84xII12x")
_V4L2_CAP_CAPTURE = 0x1 | 0x1000  # single-planar or multi-planar video
_V4L2_CAP_DEVICE_CAPS = 0x80000000
_DSHOW_LOG_ENTRY = re.compile(r'^"(.*)" \((.*)\)\s+Alternative name "(.*)"$', re.MULTILINE)


def list_cameras(driver: str = CAMERA_DRIVER) -> list[tuple[str, str]]:
    """Return (device, description) pairs. A camera's number is its index in this list."""
    try:
        devices = [
            (device.name, device.description, device.media_types)
            for device in av.enumerate_input_devices(driver)
        ]
    except av.FFmpegError:
        # DirectShow's list fails as a whole if there is no audio input. Other drivers fail if it is empty.
        devices = _parse_dshow_log(_capture_dshow_log()) if driver == "dshow" else []
    cameras = [(device, description) for device, description, types in devices if set(types) != {"audio"}]
    if driver == "avfoundation":
        return [camera for camera in cameras if not camera[1].startswith("Capture screen")]
    if driver == "v4l2":
        cameras = [camera for camera in cameras if _is_capture_node(camera[0])] + _list_denied_cameras()
        cameras.sort(key=lambda camera: (len(camera[0]), camera[0]))
    return cameras


def is_access_denied(device: str) -> bool:
    """Return whether `device` is a device file that this user may not open."""
    return device.startswith("/") and Path(device).exists() and not os.access(device, os.R_OK | os.W_OK)


def _is_capture_node(device: str) -> bool:
    """Return False for a UVC camera's metadata node, which FFmpeg also lists."""
    import fcntl

    try:
        with os.fdopen(os.open(device, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as file:
            response = fcntl.ioctl(file, _VIDIOC_QUERYCAP, bytes(_V4L2_CAPABILITY.size))
    except OSError:
        return True  # opening it reports the cause
    camera_flags, node_flags = _V4L2_CAPABILITY.unpack(response)
    return bool((node_flags if camera_flags & _V4L2_CAP_DEVICE_CAPS else camera_flags) & _V4L2_CAP_CAPTURE)


def _list_denied_cameras() -> list[tuple[str, str]]:
    """List the inaccessible cameras, which FFmpeg omits. In sysfs, a camera's first node has index 0."""
    cameras = []
    for node in V4L2_SYSFS_DIRECTORY.glob("video*"):
        device = str(DEVICE_DIRECTORY / node.name)
        with suppress(OSError):
            if is_access_denied(device) and (node / "index").read_text().strip() == "0":
                cameras.append((device, (node / "name").read_text(errors="replace").strip()))
    return cameras


def _capture_dshow_log() -> str:
    """Return the output of the `list_devices` option, which continues past a missing device category."""
    previous_level = av.logging.get_level()
    av.logging.set_level(av.logging.INFO)
    try:
        with av.logging.Capture() as records, suppress(av.FFmpegError, ValueError):
            av.open("dummy", format="dshow", options={"list_devices": "true"}).close()
    finally:
        av.logging.set_level(previous_level)
    return "".join(message for _, _, message in records)


def _parse_dshow_log(log: str) -> list[tuple[str, str, list[str]]]:
    return [(device, name, types.split(", ")) for name, types, device in _DSHOW_LOG_ENTRY.findall(log)]
