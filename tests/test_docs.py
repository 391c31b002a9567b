"""The API reference is current, and the Python examples in the docs run."""

import inspect
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import streamseg
from streamseg.video.synthetic_source import SyntheticSource
from tests.helpers.clips import write_clip
from tools.generate_api_reference import REFERENCE_PATH, generate_reference, list_public_objects

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{path.name}-{index}": code
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for index, code in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```", path.read_text(encoding="utf-8")))
}


def test_api_reference_is_current():
    is_current = REFERENCE_PATH.read_text(encoding="utf-8") == generate_reference()
    assert is_current, "run tools/generate_api_reference.py"


@pytest.mark.parametrize("name", [name for name, _ in list_public_objects() if name != "UsageError"])
def test_public_docstring_describes_every_parameter(name):
    target = dict(list_public_objects())[name]
    documented = set(re.findall(r"(?m)^    \**(\w+):", inspect.getdoc(target)))
    assert set(inspect.signature(target).parameters) - {"self"} <= documented


@pytest.mark.parametrize("name", EXAMPLES)
def test_docs_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("archive").mkdir()
    shutil.copy(write_clip(tmp_path / "exam.mp4"), "archive")
    rgb = next(iter(SyntheticSource(1, 160, 128).frames())).picture.to_rgb()
    mask = cv2.circle(np.zeros(rgb.shape[:2], np.uint8), (80, 64), 20, 255, -1)
    for directory_name, image in {"images": rgb, "masks": mask}.items():
        directory = Path("CVC-VideoClinicDBtrain_valid", directory_name)
        directory.mkdir(parents=True)
        cv2.imwrite(str(directory / "1.png"), image)
    # Examples may omit the import and the creation of their input array.
    namespace = {"__name__": "__main__", "streamseg": streamseg, "rgb": rgb, "rgb_array": rgb}
    exec(compile(EXAMPLES[name], name, "exec"), namespace)
