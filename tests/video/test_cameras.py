"""What each system's driver is asked for. No device is at hand, so only the list of devices is made up."""

import os
import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import pytest

from streamseg import StreamsegError
from streamseg.video import cameras, endpoints

DEVICES = {
    "v4l2": [("/dev/video10", "USB Capture HDMI"), ("/dev/video2", "Integrated Camera")],
    "dshow": [("@cam", "Integrated Camera"), ("@mic", "Microphone"), ("@card", "USB Capture HDMI")],
    "avfoundation": [("0", "FaceTime HD"), ("1", "USB Capture HDMI"), ("2", "Capture screen 0")],
}


@pytest.fixture(autouse=True)
def mock_devices(monkeypatch):
    def listed(driver):
        return [
            SimpleNamespace(name=name, description=text, media_types=["audio" if "mic" in name else "video"])
            for name, text in DEVICES[driver]
        ]

    monkeypatch.setattr(av, "enumerate_input_devices", listed)


@pytest.mark.parametrize("selector", ["1", "capture hdmi"])
@pytest.mark.parametrize(
    ("driver", "target", "format_option"),
    [
        ("v4l2", "/dev/video10", "input_format"),
        ("dshow", "video=@card", "vcodec"),
        ("avfoundation", "1:none", "pixel_format"),
    ],
)
def test_camera_endpoint_selects_device_by_number_or_name(
    selector, driver, target, format_option, monkeypatch
):
    monkeypatch.setattr(endpoints, "_CAMERA_DRIVER", driver)
    card = endpoints.create_camera_endpoint(selector, "1920x1080", Fraction(30000, 1001), "mjpeg")
    mode = {"video_size": "1920x1080", "framerate": "30000/1001", format_option: "mjpeg"}
    assert (card.driver, card.target) == (driver, target) and mode.items() <= card.options.items()


def test_camera_endpoint_error_lists_available_cameras(monkeypatch):
    monkeypatch.setattr(endpoints, "_CAMERA_DRIVER", "dshow")
    with pytest.raises(StreamsegError, match=r"0: Integrated Camera; 1: USB Capture HDMI$"):
        endpoints.create_camera_endpoint("2", None, None, None)


@pytest.mark.parametrize("selector", ["0", "screen"])
def test_macos_screen_is_not_a_camera(selector, monkeypatch):
    monkeypatch.setattr(endpoints, "_CAMERA_DRIVER", "avfoundation")
    monkeypatch.setitem(DEVICES, "avfoundation", [("0", "Capture screen 0")])
    with pytest.raises(StreamsegError, match="found: none"):
        endpoints.create_camera_endpoint(selector, None, None, None)


def test_reconnect_opens_only_the_same_camera(monkeypatch):
    monkeypatch.setattr(endpoints, "_CAMERA_DRIVER", "avfoundation")
    endpoint = endpoints.create_camera_endpoint("1", None, None, None)
    monkeypatch.setitem(DEVICES, "avfoundation", [("0", "FaceTime HD"), ("1", "Capture screen 0")])
    with pytest.raises(StreamsegError, match="disconnected"):
        endpoint.resolve_target()
    monkeypatch.setitem(DEVICES, "avfoundation", [("0", "USB Capture HDMI"), ("1", "FaceTime HD")])
    assert endpoint.resolve_target() == "0:none"


def test_windows_lists_cameras_without_an_audio_input(monkeypatch):
    def fail_enumeration(_):
        raise av.error.OSError(5, "I/O error")

    def log_devices(*_, **__):
        """The messages of FFmpeg's dshow_cycle_devices."""
        for message in ('"Cam Link"', " (audio", ", video", ")", "\n", '  Alternative name "@pnp_1"\n'):
            av.logging.log(av.logging.INFO, "dshow", message)
        av.logging.log(av.logging.ERROR, "dshow", "Could not enumerate audio only devices (or none found).\n")
        raise av.ExitError(1, "Immediate exit requested")

    monkeypatch.setattr(av, "enumerate_input_devices", fail_enumeration)
    monkeypatch.setattr(av, "open", log_devices)
    assert cameras.list_cameras("dshow") == [("@pnp_1", "Cam Link")]


def test_windows_accepts_an_unlisted_name(monkeypatch):
    monkeypatch.setattr(endpoints, "_CAMERA_DRIVER", "dshow")
    assert (
        endpoints.create_camera_endpoint("Virtual Card", None, None, None).resolve_target()
        == "video=Virtual Card"
    )


def test_linux_metadata_node_is_not_listed(monkeypatch, tmp_path):
    capture_node, metadata_node = tmp_path / "video0", tmp_path / "video1"
    capture_node.write_bytes(struct.pack("=84xII12x", 0x84A00001, 0x04200001))  # the values of uvcvideo
    metadata_node.write_bytes(struct.pack("=84xII12x", 0x84A00001, 0x04A00000))
    monkeypatch.setattr("fcntl.ioctl", lambda file, *_: file.read())
    monkeypatch.setitem(DEVICES, "v4l2", [(str(metadata_node), "UVC"), (str(capture_node), "UVC")])
    assert cameras.list_cameras("v4l2") == [(str(capture_node), "UVC")]


def test_linux_camera_without_permission_is_reported_as_such(monkeypatch, tmp_path):
    for index in range(2):
        (tmp_path / f"video{index}").touch()
        (node := tmp_path / "sysfs" / f"video{index}").mkdir(parents=True)
        (node / "name").write_text("UVC\n")
        (node / "index").write_text(f"{index}\n")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root ignores file modes
    monkeypatch.setattr(cameras, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr(cameras, "V4L2_SYSFS_DIRECTORY", tmp_path / "sysfs")
    monkeypatch.setattr(endpoints, "_CAMERA_DRIVER", "v4l2")
    monkeypatch.setitem(DEVICES, "v4l2", [])
    assert cameras.list_cameras("v4l2") == [(str(tmp_path / "video0"), "UVC")]
    with pytest.raises(StreamsegError, match="permission denied"):
        endpoints.create_camera_endpoint("0", None, None, None)
