import json
import shutil

import cv2
import numpy as np
import pytest

import streamseg
from streamseg import StreamsegError, UsageError
from streamseg.datasets.labels import LabelSelection
from streamseg.datasets.layouts import open_dataset
from tests.helpers.annotation_files import (
    HEIGHT,
    WIDTH,
    count_runs,
    create_box_mask,
    encode_coco_mask,
    format_cvat_mask,
    format_voc,
    save_frames,
    write_coco,
    write_cvat,
    write_text,
)
from tests.helpers.standins import build_brightness_network, create_disc_mask, render_frame, save, save_wmv

BOXES = [[(8, 6, 16, 12)], [], [(0, 0, 8, 6), (32, 24, 32, 24)]]
BOX_MASKS = list(map(create_box_mask, BOXES))
NAMES = ["a.png", "b.png", "c.png"]
RING = cv2.circle(np.zeros((HEIGHT, WIDTH), np.uint8), (45, 30), 10, 1, 4).astype(bool)
INSTANCES = [[RING, create_disc_mask(0)], [], [BOX_MASKS[2]]]
MASKS = [RING | create_disc_mask(0), BOX_MASKS[1], BOX_MASKS[2]]


def list_corners(x, y, width, height):
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]


def read_ground_truth(root, **options):
    dataset = open_dataset(root, **options)
    return dataset, [
        sequence.read_ground_truth(index, (WIDTH, HEIGHT))
        for sequence in dataset.sequences
        for index in range(len(sequence.frames))
    ]


def write_cvat_images(root, elements):
    images = (
        f'<image id="{index}" name="{name}" width="{WIDTH}" height="{HEIGHT}">{"".join(frame)}</image>'
        for index, (name, frame) in enumerate(zip(NAMES, elements, strict=True))
    )
    return write_cvat(root / "annotations.xml", "".join(images), len(NAMES))


def write_label_studio(root, values):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    tasks = [
        {
            "id": index,
            "data": {"image": f"/data/upload/3/0a1b2c3d-{name}"},
            "annotations": [{"result": [size | {"value": value} for value in frame]}],
        }
        for index, (name, frame) in enumerate(zip(NAMES, values, strict=True))
    ]
    write_text(root / "project-3.json", json.dumps(tasks))


def encode_brush(mask):
    runs = [
        (4 * length, 255 * (index % 2)) for index, length in enumerate(count_runs(mask.ravel())) if length
    ]
    bits = f"{4 * mask.size:032b}{7:05b}" + "".join(f"{size - 1:04b}" for size in (3, 4, 8, 16))
    bits += "".join(f"111{length - 1:016b}{value:08b}" for length, value in runs)
    return np.packbits(list(map(int, bits))).tolist()


def write_outlines(root, format_name):
    """Write a data set with outlines, and return the expected masks."""
    save_frames(root / "images", NAMES, MASKS)
    polygons = [[np.array(list_corners(*box)) for box in frame] for frame in BOXES]
    match format_name:
        case "coco-compressed":
            objects = [[encode_coco_mask(mask) | {"iscrowd": 1} for mask in frame] for frame in INSTANCES]
            write_coco(root / "annotations/instances.json", NAMES, objects)
        case "coco-counts":
            objects = [
                [
                    {"segmentation": {"size": mask.shape, "counts": count_runs(mask.T.ravel())}}
                    for mask in frame
                ]
                for frame in INSTANCES
            ]
            write_coco(root / "coco.json", [f"images\\{name}" for name in NAMES], objects)
        case "coco-polygons":
            objects = [
                [{"segmentation": [points.ravel().tolist()]} for points in frame] for frame in polygons
            ]
            write_coco(root / "images/_annotations.coco.json", NAMES, objects)
        case "cvat-masks":
            write_cvat_images(
                root, [[format_cvat_mask(mask, 'label="polyp"') for mask in f] for f in INSTANCES]
            )
        case "cvat-polygons":
            texts = [[";".join(f"{x},{y}" for x, y in points) for points in frame] for frame in polygons]
            write_cvat_images(root, [[f'<polygon label="polyp" points="{t}"/>' for t in f] for f in texts])
        case "cvat-track-masks":
            shapes = [(0, 0, MASKS[0]), (1, 1, MASKS[0]), (2, 0, MASKS[2])]
            body = "".join(
                format_cvat_mask(m, f'frame="{i}" outside="{outside}"') for i, outside, m in shapes
            )
            write_cvat(root / "annotations.xml", f'<track id="0" label="polyp">{body}</track>', 3)
        case "yolo-polygons":
            for name, frame in zip("abc", polygons, strict=True):
                lines = (" ".join(map(str, [0, *(points / (WIDTH, HEIGHT)).ravel()])) for points in frame)
                write_text(root / f"labels/{name}.txt", "\n".join(lines))
        case "label-studio-polygons":
            percentages = [[(points * 100 / (WIDTH, HEIGHT)).tolist() for points in f] for f in polygons]
            write_label_studio(
                root, [[{"points": p, "polygonlabels": ["Polyp"]} for p in f] for f in percentages]
            )
        case "label-studio-brushes":
            write_label_studio(
                root, [[{"rle": encode_brush(m), "brushlabels": ["Polyp"]} for m in f] for f in INSTANCES]
            )
    return BOX_MASKS if format_name.endswith("polygons") else MASKS


def write_boxes(root, format_name):
    corners = [[(x, y, x + width, y + height) for x, y, width, height in frame] for frame in BOXES]
    scaled = [[np.divide(box, (WIDTH, HEIGHT) * 2) for box in frame] for frame in BOXES]
    directory, names = "images", NAMES
    match format_name:
        case "coco":
            write_coco(
                root / "coco.json", NAMES, [[{"bbox": box, "segmentation": []} for box in f] for f in BOXES]
            )
        case "cvat":
            template = '<box label="polyp" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
            write_cvat_images(root, [[template.format(*box) for box in frame] for frame in corners])
        case "label-studio":
            keys = ("x", "y", "width", "height")
            write_label_studio(root, [[dict(zip(keys, 100 * box, strict=True)) for box in f] for f in scaled])
        case "yolo":
            directory = "images/val"
            write_text(root / "data.yaml", "names:\n  0: polyp\n")
            for name, frame in (("a", scaled[0]), ("c", scaled[2])):
                lines = (
                    f"0 {x + width / 2} {y + height / 2} {width} {height}\n" for x, y, width, height in frame
                )
                write_text(root / f"labels/val/{name}.txt", "".join(lines))
        case "voc":
            directory = "JPEGImages"
            for name, frame in zip("abc", BOXES, strict=True):
                write_text(root / f"Annotations/{name}.xml", format_voc(frame))
        case "real-colon":
            directory, names = "001-013_frames", ["001-013_8.jpg", "001-013_9.0.jpg", "001-013_10.jpg"]
            write_text(root / "video_info.csv", "unique_video_name,fps\n001-013,29.97\n")
            for number, frame in enumerate([*BOXES[:2], [(-4, -4, 12, 10), (32, 24, 40, 40)]], 8):
                write_text(root / f"001-013_annotations/001-013_{number}.xml", format_voc(frame, "001-013_1"))
        case "ldpolypvideo":
            directory = "Test/Images/101"
            for name, frame in zip("abc", corners, strict=True):
                lines = [str(len(frame)), *(" ".join(map(str, box)) for box in frame)]
                write_text(root / f"Test/Annotations/101/{name}.txt", "\r\n".join(lines))
        case "sun":
            directory = "sundatabase_positive_part2/case1"
            rows = "a.png 8,6,24,18,0\nb.png\nc.png -3,-1,8,6,0 32,24,64,48,0\n"
            write_text(root / "sundatabase_positive_part1/annotation_txt/case1.txt", rows)
    save_frames(root / directory, names, BOX_MASKS)


@pytest.mark.parametrize(
    "format_name",
    [
        *("coco-compressed", "coco-counts", "coco-polygons", "cvat-masks", "cvat-polygons"),
        *("cvat-track-masks", "yolo-polygons", "label-studio-polygons", "label-studio-brushes"),
    ],
)
def test_open_dataset_rasterizes_outlines_exactly(tmp_path, format_name):
    expected = write_outlines(tmp_path, format_name)
    dataset, frames = read_ground_truth(tmp_path)
    assert np.array_equal([frame.annotation.foreground for frame in frames], expected)
    assert not dataset.box_only_entry and dataset.stills == ("track" not in format_name)


@pytest.mark.parametrize(
    "format_name", ["coco", "cvat", "label-studio", "yolo", "voc", "real-colon", "ldpolypvideo", "sun"]
)
def test_open_dataset_reads_boxes(tmp_path, format_name):
    write_boxes(tmp_path, format_name)
    dataset, frames = read_ground_truth(tmp_path)
    assert [[tuple(round(v, 6) for v in target.box) for target in frame.boxes] for frame in frames] == BOXES
    assert dataset.box_only_entry and not dataset.unread
    assert dataset.stills == (format_name not in ("real-colon", "ldpolypvideo", "sun"))


def test_open_dataset_reads_real_colon_name_and_rate(tmp_path):
    write_boxes(tmp_path, "real-colon")
    (sequence,) = open_dataset(tmp_path, videos=["001-013"]).sequences
    assert float(sequence.open().rate) == 29.97


@pytest.mark.parametrize("negative_directory", ["sundatabase_negative_part1", "SUN-Negative"])
def test_open_dataset_separates_sun_negatives(tmp_path, negative_directory):
    write_boxes(tmp_path, "sun")
    save_frames(tmp_path / negative_directory / "case1", NAMES, BOX_MASKS)
    dataset, frames = read_ground_truth(tmp_path)
    assert dataset.sequences[0].name == f"{negative_directory}/case1"
    assert [len(frame.boxes) for frame in frames] == [0, 0, 0, 1, 0, 2]


def test_open_dataset_separates_coco_splits(tmp_path):
    for split, mask in {"train2017": RING, "val2017": create_disc_mask(0)}.items():
        save_frames(tmp_path / split, NAMES[:1], [mask])
        write_coco(tmp_path / f"annotations/instances_{split}.json", NAMES[:1], [[encode_coco_mask(mask)]])
    dataset, frames = read_ground_truth(tmp_path)
    assert dataset.stills
    assert np.array_equal([frame.annotation.foreground for frame in frames], [RING, create_disc_mask(0)])
    assert open_dataset(tmp_path, held_out=()).unselected == ("val2017",)
    assert np.array_equal(
        read_ground_truth(tmp_path / "val2017")[1][0].annotation.foreground, create_disc_mask(0)
    )


def test_open_dataset_interpolates_cvat_boxes(tmp_path):
    save_frames(tmp_path, NAMES, MASKS)
    boxes = "".join(f'<box frame="{i}" xtl="{4 * i}" ytl="0" xbr="20" ybr="9"/>' for i in (0, 2))
    write_cvat(tmp_path / "annotations.xml", f'<track id="7" label="polyp">{boxes}</track>', 3)
    assert read_ground_truth(tmp_path)[1][1].boxes == [((4, 0, 16, 9), "7", False)]


@pytest.mark.parametrize(
    ("format_name", "file_name", "old", "new", "message"),
    [
        ("coco", "coco.json", "b.png", "d.png", r"image 2 \(d.png\): .* has no image"),
        ("coco", "coco.json", "b.png", "../outside/b.png", "image 2 .* outside the data set"),
        ("coco", "coco.json", "b.png", "other/b.png", "image 2 .* has no image"),
        ("coco", "coco.json", "b.png", "a.png", "image 2 .*image 1 .* same frame"),
        ("coco", "coco.json", '"width": 64', '"width": 65', "image 1 .*65×48, but .*a.png is 64×48"),
        ("coco", "coco.json", '"category_id": 1', '"category_id": 5', "annotation 1: unknown category_id 5"),
        ("coco", "coco.json", '"image_id": 1', '"image_id": 9', "annotation 1: image_id 9"),
        ("coco", "coco.json", "[8, 6, 16, 12]", "[8, 6, -1, 12]", "annotation 1: a box needs"),
        ("coco", "coco.json", "[8, 6, 16, 12]", "[80, 6, 16, 12]", "annotation 1: .* outside the 64×48"),
        ("coco", "coco.json", "[]", '{"size": [48, 64], "counts": [5]}', "annotation 1: the run lengths"),
        ("coco", "coco.json", "[]", "[[0, 0, 1e9, 0, 5, 5]]", "annotation 1: the coordinate"),
        ("cvat", "annotations.xml", 'label="polyp"', 'label="x"', r"image 0 \(a.png\): unknown class 'x'"),
        ("cvat", "annotations.xml", "<box", "<points", "points in image 0 .* no area"),
        ("cvat", "annotations.xml", "</annotations>", "", "no element found"),
        (
            "cvat",
            "annotations.xml",
            "<annotations>",
            '<!DOCTYPE a [<!ENTITY e "x">]><annotations>',
            "entities",
        ),
        ("label-studio", "project-3.json", "-b.png", "-d.png", "task 1 .* has no image d.png"),
        ("yolo", "labels/val/c.txt", "\n0", "\n3", "line 2: unknown class '3'"),
        ("yolo", "labels/val/a.txt", "0.25", "16", "line 1: expected .* from 0 to 1"),
        (
            "voc",
            "Annotations/a.xml",
            "<annotation>",
            '<!DOCTYPE a [<!ENTITY e "x">]><annotation>',
            "entities",
        ),
        ("voc", "Annotations/a.xml", "<xmin>8</xmin>", "", "object 1: the field 'xmin' is missing"),
        ("voc", "Annotations/a.xml", "lesion", "snare", "object 1.*--classes"),
        ("ldpolypvideo", "Test/Annotations/101/c.txt", "2", "3", "line 1: expected the count"),
        (
            "sun",
            "sundatabase_positive_part1/annotation_txt/case1.txt",
            "18,0",
            "18,1",
            "line 1: unknown class",
        ),
        ("sun", "sundatabase_positive_part1/annotation_txt/case1.txt", "b.png\n", "", "no row for b.png"),
    ],
)
def test_open_dataset_names_invalid_entry(tmp_path, format_name, file_name, old, new, message):
    write_boxes(root := tmp_path / "set", format_name)
    save(tmp_path / "outside/b.png", render_frame(RING))
    write_text(root / file_name, (root / file_name).read_text().replace(old, new, 1))
    with pytest.raises(StreamsegError, match=f"{file_name}.*{message}"):
        read_ground_truth(root)


@pytest.mark.parametrize(
    ("file_name", "message"),
    [("JPEGImages/b.png", "no image for b.xml"), ("Annotations/b.xml", "no annotation file for b.png")],
)
def test_open_dataset_names_unpaired_annotation_file(tmp_path, file_name, message):
    write_boxes(tmp_path, "voc")
    (tmp_path / file_name).unlink()
    with pytest.raises(StreamsegError, match=message):
        open_dataset(tmp_path)


def test_open_dataset_rejects_video_without_annotations(tmp_path):
    write_boxes(tmp_path, "real-colon")
    shutil.copytree(tmp_path / "001-013_frames", tmp_path / "001-014_frames")
    with pytest.raises(StreamsegError, match=r"001-014_frames, and no annotations"):
        open_dataset(tmp_path)


def test_open_dataset_selects_classes_by_name_or_id(tmp_path):
    save_frames(tmp_path, NAMES, MASKS)
    objects = [[encode_coco_mask(RING), encode_coco_mask(create_disc_mask(0)) | {"category_id": 2}]]
    write_coco(tmp_path / "coco.json", NAMES[:1], objects, ["polyp", "snare"])
    for classes, expected in {"Polyp": RING, 2: create_disc_mask(0), "all": MASKS[0]}.items():
        dataset, (frame,) = read_ground_truth(tmp_path, label_selection=LabelSelection.parse(classes))
        assert np.array_equal(frame.annotation.foreground, expected)
    assert dataset.unread == (tmp_path / "b.png", tmp_path / "c.png")
    _, (frame,) = read_ground_truth(tmp_path, label_selection=LabelSelection.parse(ignore_label="snare"))
    assert np.array_equal(frame.annotation, (RING, create_disc_mask(0)))
    with pytest.raises(StreamsegError, match="unknown class 'adenoma'; the annotations have: polyp, snare"):
        open_dataset(tmp_path, label_selection=LabelSelection.parse("adenoma"))


def test_evaluate_scores_only_labelled_frames_of_video_file(tmp_path):
    save_wmv(video := tmp_path / "exam.wmv", list(map(render_frame, MASKS)))
    for index, mask in enumerate([RING, RING, MASKS[2]]):
        save(tmp_path / f"saved/{index:06}.png", mask)
    path = write_coco(tmp_path / "exam.json", ["frame_000002.png"], [[encode_coco_mask(MASKS[2])]])
    scores = streamseg.evaluate(video, annotations=path, predictions=tmp_path / "saved")
    assert (scores["frames"], scores["dice"], scores["false_alarm_rate"]) == (1, 1, None)
    write_coco(path, ["frame_000003.png"], [[]])
    with pytest.raises(StreamsegError, match=r"exam.json, image 1 .* has only 3 frames"):
        streamseg.evaluate(video, annotations=path, predictions=tmp_path / "saved")


@pytest.mark.parametrize("suffix", [".json", ".xml"])
def test_evaluate_reads_annotations_of_run(tmp_path, suffix):
    save_wmv(video := tmp_path / "exam.wmv", list(map(render_frame, MASKS)))
    path, saved = tmp_path / f"exam{suffix}", tmp_path / "saved"
    options = {"input_size": 64, "engine": "reference", "crop": "none"}
    streamseg.run(video, model=build_brightness_network(), annotations=path, masks=saved, **options)
    scores = streamseg.evaluate(video, annotations=path, predictions=saved)
    assert [scores[name] for name in ("frames", "polyp_frames", "dice", "box_ap")] == [3, 2, 1, 1]


def test_evaluate_reports_no_dice_for_boxes(tmp_path):
    write_boxes(root := tmp_path / "set", "ldpolypvideo")
    for name, mask in zip(NAMES, [BOX_MASKS[0], RING, BOX_MASKS[2]], strict=True):
        save(tmp_path / "saved/101" / name, mask)
    outputs = {"json": tmp_path / "a.json", "csv": tmp_path / "a.csv", "report": tmp_path / "a.html"}
    scores = streamseg.evaluate(root, predictions=tmp_path / "saved", **outputs)
    assert [scores[name] for name in ("dice", "iou", "hd95", "roc")] == [None] * 4
    assert scores["lesion_recall"] == scores["false_alarm_rate"] == scores["localisation"]["recall"] == 1
    assert scores["box_ap"] == pytest.approx((34 + 67 * 0.75) / 101)
    assert "Box AP" in (page := outputs["report"].read_text()) and "Dice over time" not in page
    with pytest.raises(UsageError, match="paper protocol needs masks"):
        streamseg.evaluate(root, predictions=tmp_path / "saved", protocol="paper")


def test_load_splits_accepts_outlines_and_rejects_boxes(tmp_path):
    from streamseg.training.examples import load_splits
    from streamseg.training.recipe import DataSet, Recipe

    model = {"name": "test", "architecture": "unet", "input_size": 64, "endoscopic": False}
    recipe = Recipe.model_validate({"model": model, "optimisation": {"epochs": 1}})
    write_outlines(tmp_path / "outlines", "coco-compressed")
    (split,) = load_splits(recipe, [tmp_path / "outlines"])
    assert sorted(example.has_lesion for example in split.training + split.validation) == [False, True, True]
    write_coco(tmp_path / "outlines/other.json", NAMES[:2], [[encode_coco_mask(RING)]] * 2)
    with pytest.raises(StreamsegError, match=r"other.json and .*instances.json both label"):
        load_splits(recipe, [tmp_path / "outlines"])
    data = {"outlines": DataSet(annotations="other.json")}
    (split,) = load_splits(recipe.model_copy(update={"data": data}), [tmp_path / "outlines"])
    assert [example.has_lesion for example in split.training + split.validation] == [True, True]
    write_boxes(tmp_path / "boxes", "voc")
    with pytest.raises(StreamsegError, match=r"cannot train on .* boxes without masks .*a.xml, object 1"):
        load_splits(recipe, [tmp_path / "boxes"])
