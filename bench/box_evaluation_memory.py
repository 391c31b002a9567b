"""Peak memory and CPU time of `eval --predictions` on box-labelled frames of 64×48, in COCO or REAL-Colon.

python bench/box_evaluation_memory.py coco|real-colon FRAME_COUNT [VIDEO_COUNT]
"""

import json
import resource
import shutil
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from evaluation_memory import measure_peak_mib

MAX_LINK_COUNT = 20_000  # file systems limit the links to one file
VOC = (
    "<annotation><object><name>lesion</name><unique_id>1</unique_id><bndbox>"
    "<xmin>10</xmin><xmax>30</xmax><ymin>10</ymin><ymax>30</ymax></bndbox></object></annotation>"
)


def write_dataset(directory: Path, format_name: str, frame_count: int, video_count: int) -> None:
    image = cv2.rectangle(np.zeros((48, 64), np.uint8), (11, 10), (30, 29), 255, -1)
    cv2.imwrite(str(directory / "source.png"), image)
    (directory / "source.xml").write_text(VOC)
    patterns = ["set/{0}_frames/{0}_{1}.png", "saved/{0}/{0}_{1}.png", "set/{0}_annotations/{0}_{1}.xml"]
    if format_name == "coco":
        patterns = ["set/{0}/{0}_{1}.png", patterns[1]]
    for index in range(frame_count):
        for pattern in patterns:
            path = directory / pattern.format(f"001-{index % video_count:03}", index)
            path.parent.mkdir(parents=True, exist_ok=True)
            if not (target := directory / f"{index // MAX_LINK_COUNT}{path.suffix}").exists():
                shutil.copy(directory / f"source{path.suffix}", target)
            path.hardlink_to(target)
    if format_name == "coco":
        # Written in pieces, because the child process starts with this one's peak memory.
        with (directory / "set/coco.json").open("w") as file:
            file.write('{"categories": [{"id": 1, "name": "polyp"}], "images": [')
            for index in range(frame_count):
                name = f"001-{index % video_count:03}_{index}.png"
                entry = {"id": index, "file_name": name, "width": 64, "height": 48}
                file.write("," * bool(index) + json.dumps(entry))
            file.write('], "annotations": [')
            for index in range(frame_count):
                entry = {"id": index, "image_id": index, "category_id": 1, "bbox": [10, 10, 20, 20]}
                file.write("," * bool(index) + json.dumps(entry))
            file.write("]}")


def main(format_name: str, frame_count: str, video_count: str = "1") -> None:
    with tempfile.TemporaryDirectory() as name:
        write_dataset(Path(name), format_name, int(frame_count), int(video_count))
        peak_mib = measure_peak_mib(Path(name))
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(
            f"{int(frame_count):,} frames: {peak_mib:.0f} MiB, {usage.ru_utime + usage.ru_stime:.1f} s of CPU"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
