"""The package as a user installs it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from streamseg.models.catalog import list_shipped_models
from tests.helpers.media import read_video

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A wheel of this checkout, in a directory of its own, on this environment's dependencies."""
    target = tmp_path_factory.mktemp("site")
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
    ]
    subprocess.run([*install, "--target", target, ROOT], check=True)
    return target


def test_the_wheel_holds_every_model_with_its_card_and_recipe(installed):
    for name in list_shipped_models():
        files = {path.name for path in (installed / "streamseg" / "engines" / name).iterdir()}
        assert files >= {"model.safetensors", "README.md", "recipe.toml"}
    assert (installed / "streamseg" / "engines" / "body-filter" / "classifier.safetensors").is_file()


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_first_demo_and_run_from_the_wheel_open_no_network_socket(installed, tmp_path):
    # Telemetry switches itself off under CI, and after an opt-out stored in the home directory.
    home = tmp_path / "home"
    home.mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(installed)}
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=socket,connect,sendto,sendmsg", "-o", "calls"]
    for arguments in (["demo"], ["run", "demo.mp4", "-o", "again.mp4", "--report", "report.html"]):
        command = [*trace, sys.executable, installed / "bin" / "streamseg", *arguments]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
        assert not re.findall(r".*AF_INET.*", (tmp_path / "calls").read_text())
    assert len(read_video(tmp_path / "again.mp4")) == 150
    assert [path.relative_to(home).parts for path in home.glob("*/*")] == [(".cache", "streamseg")]
