import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from skimage.measure import label, regionprops

import streamseg
from streamseg.datasets.annotations.targets import TargetBox
from streamseg.evaluation.boxes import (
    BoxTables,
    ScoredBox,
    compute_average_precision,
    find_scored_boxes,
    match_boxes,
)
from tests.helpers.annotation_files import create_box_mask, format_voc, save_frames, write_text
from tests.helpers.standins import save


def create_random_frame(generator, decimals):
    """Coarse rounding makes ties in IoU and confidence."""
    boxes = generator.uniform((0, 0, 4, 4), (12, 12, 16, 16), (generator.integers(5), 4)).round(decimals)
    candidates = [box + generator.normal(0, 1, 4) for box in boxes for _ in range(generator.integers(3))]
    candidates += list(
        generator.uniform(1, 30, (generator.choice([0, 1, 3, 120], p=[0.4, 0.3, 0.28, 0.02]), 4))
    )
    detections = [
        ScoredBox(tuple(np.abs(box).round(decimals).tolist()), round(generator.random(), decimals + 1))
        for box in candidates
    ]
    return detections, [TargetBox(tuple(box), None, generator.random() < 0.15) for box in boxes.tolist()]


def compute_reference_ap(frames):
    targets = [
        {"image_id": index, "category_id": 1, "bbox": list(box), "area": box[2] * box[3], "iscrowd": is_crowd}
        for index, (_, frame) in enumerate(frames)
        for box, _, is_crowd in frame
    ]
    reference = COCO()
    reference.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(frames))],
        "categories": [{"id": 1}],
        "annotations": [target | {"id": index} for index, target in enumerate(targets, 1)],
    }
    reference.createIndex()
    results = [
        {"image_id": index, "category_id": 1, "bbox": list(box), "score": confidence}
        for index, (frame, _) in enumerate(frames)
        for box, confidence in frame
    ]
    evaluation = COCOeval(reference, reference.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[:3]


@pytest.mark.parametrize("seed", range(20))
def test_compute_average_precision_matches_pycocotools(seed):
    generator, tables = np.random.default_rng(seed), BoxTables(stills=True)
    frames = [create_random_frame(generator, decimals=seed % 2 * 3) for _ in range(30)]
    for index, frame in enumerate(frames):
        tables.add_frame(index, match_boxes(*frame))
    selected = np.ones(len(frames), bool)
    scores = compute_average_precision(
        tables.select_detections(selected), len(tables.select_targets(selected))
    )
    assert list(scores.values()) == pytest.approx(compute_reference_ap(frames), abs=1e-12)


@pytest.mark.parametrize("density", [0.05, 0.4, 0.9])
def test_find_scored_boxes_matches_scikit_image(density):
    levels = np.random.default_rng(0).integers(256, size=(40, 50), dtype=np.uint8)
    mask = np.pad(np.random.default_rng(1).random((36, 46)) < density, 2)
    expected = [
        ((left, top, right - left, bottom - top), region.intensity_max / 255)
        for region in regionprops(label(mask), levels)
        for top, left, bottom, right in [region.bbox]
    ]
    assert sorted(find_scored_boxes(mask, levels)) == sorted(expected)


def test_evaluate_computes_lesion_protocols(tmp_path):
    # At 2 frames per second: lesion 1 is hit from its start, lesion 2 late and weakly, and lesion 3 never.
    box, other_box = (8, 8, 16, 16), (40, 24, 16, 16)
    lesion_ids = [1] * 6 + [2] * 8 + [3] * 2 + [None] * 14
    levels = [255] * 4 + [0] * 6 + [204] * 4 + [0] * 2 + [204] * 9 + [0, 140, 0, 0, 0]
    for index, (lesion_id, level) in enumerate(zip(lesion_ids, levels, strict=True)):
        name, boxes = f"001-001_{index}", [box] if lesion_id else []
        save_frames(tmp_path / "set/001-001_frames", [f"{name}.jpg"], [create_box_mask(boxes)])
        write_text(tmp_path / f"set/001-001_annotation/{name}.xml", format_voc(boxes, lesion_id))
        save(tmp_path / f"saved/{name}.png", create_box_mask(boxes or [other_box]) * np.uint8(level))
    scores = streamseg.evaluate(tmp_path / "set", predictions=tmp_path / "saved", fps=2, threshold=0.5)
    lesions = scores["lesions"]
    assert (lesions["count"], lesions["found"], scores["lesion_recall"]) == (3, 2, 2 / 3)
    assert lesions["false_positive_frame_rate"] == 10 / 14
    curve = {
        point["confidence"]: (point["recall"], point["false_events_per_minute"]) for point in lesions["curve"]
    }
    assert (curve[0.5], curve[0.6], curve[0.9]) == ((2 / 3, 8), (2 / 3, 4), (1 / 3, 0))
    early = lesions["early_detection"]
    assert (early["recall"], early["false_events_per_video"]) == (1 / 3, 2)
    assert early["curve"][4] == {"seconds": 1, "recall": 2 / 3, "false_events_per_video": 4}


def test_evaluate_derives_boxes_from_masks(videos):
    scores = streamseg.evaluate(videos[0], predictions=videos[1])
    # A shift of 2 pixels gives boxes of 15 and 17 pixels an IoU of 0.76 and 0.79.
    assert (scores["box_ap"], scores["box_ap75"], scores["lesion_recall"]) == (pytest.approx(0.6), 1, 1)
