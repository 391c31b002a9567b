import os
import shutil
from pathlib import Path

import pytest

from streamseg import Segmenter
from streamseg.cli import main

DATA = Path(os.environ.get("STREAMSEG_DATA") or Path(__file__).parents[1] / "shared" / "data")


@pytest.fixture(scope="session")
def data():
    """The public data sets, which are not part of the repository."""
    if not DATA.is_dir():
        pytest.skip(f"needs the public data sets in {DATA}")
    return DATA


@pytest.fixture(scope="session")
def segmenter():
    return Segmenter(engine="cpu")


@pytest.fixture
def cli(capsys):
    """Call the command line in this process. Gives the exit status, stdout and stderr."""

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
