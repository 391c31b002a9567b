"""The import contracts in pyproject.toml: layers, no cycles, and av only in `video`."""

import subprocess
import sysconfig
from pathlib import Path


def test_imports_keep_contracts():
    command = [Path(sysconfig.get_path("scripts"), "lint-imports"), "--no-cache"]
    process = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
