"""Peak memory of `eval --predictions` as a data set grows to 20,000 frames of 384×288.

python bench/evaluation_memory.py
"""

import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

FRAMES_PER_VIDEO = 1000


def add_video(directory: Path, clip: int) -> None:
    """Create links to three files, in CVC-VideoClinicDB's layout."""
    for source, pattern in {
        "frame.png": "set/{0}/{0}-{1}.png",
        "target.png": "set/{0}/{0}-{1}_mask.png",
        "prediction.png": "saved/{0}/{0}-{1}.png",
    }.items():
        (directory / pattern.format(clip, 0)).parent.mkdir(parents=True, exist_ok=True)
        for index in range(FRAMES_PER_VIDEO):
            (directory / pattern.format(clip, index)).hardlink_to(directory / source)


def measure_peak_mib(directory: Path) -> float:
    outputs = ["--json", f"{directory}/out.json", "--csv", f"{directory}/out.csv", "--force"]
    call = [
        sys.executable,
        "-m",
        "streamseg",
        "eval",
        f"{directory}/set",
        "--predictions",
        f"{directory}/saved",
    ]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(call[0], call + outputs, os.environ, file_actions=quiet), 0)
    if status:
        sys.exit("the evaluation failed")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for file, x in {"frame.png": 150, "target.png": 150, "prediction.png": 160}.items():
            cv2.imwrite(
                str(directory / file), cv2.circle(np.zeros((288, 384), np.uint8), (x, 140), 40, 255, -1)
            )
        for clip in range(1, 21):
            add_video(directory, clip)
            if clip in (2, 20):
                print(f"{clip * FRAMES_PER_VIDEO:,} frames: {measure_peak_mib(directory):.0f} MiB")


if __name__ == "__main__":
    main()
