import json
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import streamseg
from streamseg.datasets.annotation_writers import create_annotation_sink
from streamseg.types import Box, Detection
from streamseg.video.images import RgbImage
from tests.helpers import scripted
from tests.helpers.media import read_log, read_masks, write_clip
from tests.helpers.standins import create_disc_masks, save_pairs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


def read_coco(path):
    """Return the (track id, mask) pairs of each image, by file name."""
    coco = COCO(path)
    for annotation in coco.anns.values():
        encoded = coco.annToRLE(annotation)
        assert coco_mask.area(encoded) == annotation["area"]
    return {
        image["file_name"]: [(item.get("track_id"), coco.annToMask(item) > 0) for item in coco.imgToAnns[key]]
        for key, image in coco.imgs.items()
    }


def read_cvat(path):
    images = {}
    for image in ElementTree.parse(path).iter("image"):
        regions = images[image.get("name")] = []
        for element in image:
            box = Box(*(int(element.get(name)) for name in ("left", "top", "width", "height")))
            counts = list(map(int, element.get("rle").split(",")))
            mask = np.zeros((int(image.get("height")), int(image.get("width"))), bool)
            mask[box.slices] = np.repeat(np.arange(len(counts)) % 2, counts).reshape(box.height, box.width)
            track_id = element.findtext("attribute[@name='track_id']")
            assert track_id == element.get("group_id")
            regions.append((track_id and int(track_id), mask))
    return images


READERS = {".json": read_coco, ".xml": read_cvat}
for_each_format = pytest.mark.parametrize("suffix", READERS)


def write_results(path, results):
    with create_annotation_sink(path, scripted.Script(), "polyp") as sink:
        for result in results:
            sink(result, result.frame.picture)


@for_each_format
def test_annotation_sink_encodes_masks_exactly(tmp_path, suffix):
    generator, image = np.random.default_rng(0), RgbImage(np.zeros((12, 17, 3), np.uint8))
    boxes = [Box(0, 0, 17, 12), Box(3, 0, 4, 12), Box(0, 4, 17, 3), Box(16, 11, 1, 1), Box(2, 3, 9, 5)]
    detections = [
        Detection(box, 0.9, generator.random((box.height, box.width)) < density, track_id)
        for density in (0.1, 0.5, 0.9, 1)
        for track_id, box in zip((1, 2, 3, 4, None), boxes, strict=True)
    ]
    results = [scripted.create_result(0, image=image), scripted.create_result(1, analysed=False)]
    write_results(tmp_path / f"a{suffix}", [*results, scripted.create_result(2, *detections, image=image)])
    images = READERS[suffix](tmp_path / f"a{suffix}")
    assert list(images) == ["000000.png", "000002.png"] and images["000000.png"] == []
    for (track_id, mask), detection in zip(images["000002.png"], detections, strict=True):
        assert track_id == detection.track_id
        assert np.array_equal(mask, scripted.create_result(0, detection, image=image).mask)


@for_each_format
def test_annotation_sink_leaves_valid_partial_file(tmp_path, suffix):
    def generate_results():
        yield scripted.create_result(0, scripted.create_detection(1))
        raise OSError

    with pytest.raises(OSError):
        write_results(tmp_path / f"a{suffix}", generate_results())
    assert [path.name for path in tmp_path.iterdir()] == [f"a.partial{suffix}"]
    assert len(READERS[suffix](tmp_path / f"a.partial{suffix}")["000000.png"]) == 1


@for_each_format
def test_annotation_sink_uses_constant_memory(tmp_path, suffix):
    def measure_peak(frame_count):
        tracemalloc.start()
        write_results(
            tmp_path / f"a{suffix}", (scripted.create_result(i, detection) for i in range(frame_count))
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    detection = Detection(Box(0, 0, 20, 20), 0.9, np.random.default_rng(0).random((20, 20)) < 0.5, 1)
    assert measure_peak(200) + 50_000 > measure_peak(500)


@for_each_format
def test_run_annotations_match_masks_and_log(cli, tmp_path, suffix):
    path, log, masks = tmp_path / f"a{suffix}", tmp_path / "log.jsonl", tmp_path / "masks"
    arguments = ["run", write_clip(tmp_path / "clip.mp4", 4), "--engine", "cpu", "--annotations", path]
    assert cli(*arguments, "--log", log, "--masks", masks)[0] == 0
    images = READERS[suffix](path)
    for regions, line, mask in zip(images.values(), read_log(log), read_masks(masks), strict=True):
        assert [track_id for track_id, _ in regions] == [item["id"] for item in line["detections"]] == [1]
        assert np.array_equal(regions[0][1], mask)
    status, _, stderr = cli(*arguments)
    assert status == 1 and "already exists" in stderr


@for_each_format
def test_run_annotations_keep_image_names(segmenter, tmp_path, suffix):
    save_pairs(tmp_path, "in/é & '{}'.jpg", None, create_disc_masks(2))
    streamseg.run(tmp_path / "in", stills=True, annotations=tmp_path / f"a{suffix}", segmenter=segmenter)
    assert list(READERS[suffix](tmp_path / f"a{suffix}")) == ["é & '0'.jpg", "é & '1'.jpg"]


def test_run_annotations_reject_invalid_names(segmenter, tmp_path):
    save_pairs(tmp_path, "in/\x01{}.png", None, create_disc_masks(1))
    for name, message in {"a.txt": "must end in .json", "a.xml": "XML cannot store"}.items():
        with pytest.raises(streamseg.StreamsegError, match=message):
            streamseg.run(tmp_path / "in", annotations=tmp_path / name, segmenter=segmenter)
    streamseg.run(tmp_path / "in", annotations=tmp_path / "a.json", segmenter=segmenter)
    assert json.loads((tmp_path / "a.json").read_text())["images"][0]["file_name"] == "\x010.png"
