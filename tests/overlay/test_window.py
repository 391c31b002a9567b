"""The window, on a real X server."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageGrab

from tests.helpers.media import STREAMSEG, read_video, start_process, wait_until, write_clip


@pytest.fixture
def display():
    if not all(map(shutil.which, ("Xvfb", "xdotool", "openbox"))):
        pytest.skip("needs Xvfb, xdotool and openbox")
    with start_process(
        "Xvfb", "-displayfd", 1, "-screen", 0, "1400x900x24", stdout=subprocess.PIPE, text=True
    ) as server:
        environment = os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}"}
        with start_process("openbox", env=environment, stderr=subprocess.DEVNULL):
            yield environment


def test_window_handles_keys_while_recording(display, segmenter, tmp_path):
    segmenter.engine()
    clip = write_clip(tmp_path / "clip.mp4", 300, rate=5)

    def grab_screen():
        return np.asarray(ImageGrab.grab(xdisplay=display["DISPLAY"])).astype(int)

    def has_outline(rgb):
        return np.count_nonzero(rgb[..., 1] - rgb[..., 0] > 100) > 500

    def count_tissue_rows():
        rgb = grab_screen()
        return np.count_nonzero((rgb[..., 0] - rgb[..., 2] > 30).any(axis=1))

    def press_key(key):
        subprocess.run(["xdotool", "key", key], env=display, check=True)

    command = [*STREAMSEG, "run", clip, "--show", "--realtime", "--no-live", "-o", "o.mp4"]
    with start_process(*command, env=display, cwd=tmp_path) as process:
        wait_until(lambda: has_outline(grab_screen()))
        assert count_tissue_rows() < 720
        press_key("s")
        wait_until((tmp_path / "snapshot-001.png").exists)
        press_key("o")
        wait_until(lambda: not has_outline(grab_screen()))
        press_key("o")
        press_key("f")
        wait_until(lambda: count_tissue_rows() > 850 and has_outline(grab_screen()))
        press_key("q")
        process.wait(20)
    assert Image.open(tmp_path / "snapshot-001.png").size == (320, 256)
    assert 0 < len(read_video(tmp_path / "o.mp4")) < 300


def test_window_without_display_fails(tmp_path):
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    command = [*STREAMSEG, "run", write_clip(tmp_path / "clip.mp4"), "--show"]
    completed = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert completed.returncode == 1 and "--serve" in completed.stderr
