"""One label rule for ground truth, predictions and training."""

import io

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import streamseg
from streamseg import StreamsegError, UsageError
from streamseg.datasets.fingerprints import Seen
from streamseg.datasets.layouts import open_dataset
from streamseg.datasets.names import read_name_list, split_words
from streamseg.evaluation.comparison import compare
from streamseg.evaluation.protocols import PROTOCOLS
from streamseg.evaluation.samples import Sample
from streamseg.evaluation.scoring import score_frame
from streamseg.training.batches import Batches
from streamseg.training.examples import load_splits
from streamseg.training.losses import compute_segmentation_loss
from streamseg.training.orchestration import train
from streamseg.training.recipe import Recipe
from tests.helpers.standins import create_disc_masks, render_frame, save, save_all, save_pairs
from tests.helpers.training_data import write_recipe

LABELS = np.zeros((96, 128), np.uint8)
cv2.circle(LABELS, (35, 45), 22, 1, -1)
cv2.circle(LABELS, (95, 50), 17, 2, -1)
POLYP, BOTH = LABELS == 1, LABELS > 0
BORDER = cv2.dilate(POLYP.view(np.uint8), np.ones((3, 3), np.uint8)).view(np.bool_) & ~POLYP
WITH_BORDER = np.where(BORDER, 255, POLYP).astype(np.uint8)
COLORS = np.uint8([(0, 0, 0), (255, 0, 0), (0, 255, 0)])[LABELS]
BINARY = POLYP * np.uint8(255)


def compress(pixels, quality):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


@pytest.fixture
def evaluate_masks(tmp_path):
    def evaluate(targets, predictions, suffix="png", **options):
        save_all(tmp_path, "set/images/{}.png", [render_frame(POLYP)] * len(targets))
        save_all(tmp_path, f"set/masks/{{}}.{suffix}", targets)
        save_all(tmp_path, "saved/{}.png", predictions)
        return streamseg.evaluate(tmp_path / "set", predictions=tmp_path / "saved", **options)

    return evaluate


@pytest.mark.parametrize(
    ("target", "suffix"),
    [
        (POLYP * np.uint16(1), "png"),
        (POLYP * np.uint16(300), "png"),
        (POLYP * np.uint8(38), "png"),
        (POLYP + np.uint8(1), "png"),
        (POLYP.astype(np.float32), "tif"),
        (BINARY, "jpg"),
        (POLYP * np.uint8(100), "jpg"),
        (COLORS * POLYP[..., None], "jpg"),
        (compress(BINARY, 30), "png"),
        (compress(BINARY, 98), "png"),
        (cv2.blur(BINARY, (3, 3)), "png"),
        (cv2.GaussianBlur(BINARY, (0, 0), 2), "png"),
        (cv2.blur(POLYP * np.uint16(65535), (3, 3)), "png"),
    ],
)
def test_binary_mask_needs_no_option(evaluate_masks, target, suffix):
    scores = evaluate_masks([np.full_like(target, target.min()), target], [POLYP & False, POLYP], suffix)
    assert scores["dice"] > 0.99 and (scores["polyp_frames"], scores["false_alarm_rate"]) == (1, 0)


@pytest.mark.parametrize(
    ("targets", "suffix", "listed", "options", "expected"),
    [
        ([LABELS.astype(np.uint16)], "png", "0, 1, 2,", {"classes": "all"}, BOTH),
        ([LABELS], "png", "0, 1, 2,", {"classes": 1}, POLYP),
        ([LABELS * np.uint16(1000)], "png", "0, 1000, 2000,", {"classes": [1000, 2000]}, BOTH),
        ([WITH_BORDER], "png", "0, 1, 255,", {"ignore_label": 255}, POLYP | BORDER),
        (
            [np.where(BORDER, 255, LABELS)],
            "png",
            "0, 1, 2, 255,",
            {"classes": "1,2", "ignore_label": 255},
            BOTH,
        ),
        ([np.where(BORDER, 128, BINARY)], "png", "0, 128, 255,", {"ignore_label": 128}, POLYP),
        ([POLYP * np.uint8(1), BINARY], "png", "0, 1, 255,", {"classes": "all"}, POLYP),
        ([COLORS], "png", "0, #00ff00, #ff0000,", {"classes": "#FF0000"}, POLYP),
        ([COLORS], "jpg", "0, #00ff00, #ff0000,", {"classes": "#ff0000"}, POLYP),
        ([cv2.blur(COLORS, (3, 3))], "png", "0, #00ff00, #ff0000,", {"classes": "all"}, BOTH),
        ([np.uint8([0, 255, 128])[LABELS]], "jpg", "0, 128, 255,", {"classes": 255}, POLYP),
        ([~BINARY], "png", "0, 255, and the corners", {"classes": 0}, POLYP),
    ],
)
def test_ambiguous_labels_need_option(evaluate_masks, targets, suffix, listed, options, expected):
    predictions = [expected] * len(targets)
    with pytest.raises(StreamsegError, match=f"have the values {listed}.*--classes"):
        evaluate_masks(targets, predictions, suffix)
    assert evaluate_masks(targets, predictions, suffix, **options)["dice"] > 0.99


def test_rule_covers_unselected_videos(tmp_path):
    for name, value in (("a", 1), ("b", 2)):
        save(tmp_path / name / "images/0.png", render_frame(POLYP))
        save(tmp_path / name / "masks/0.png", POLYP * np.uint8(value))
    with pytest.raises(StreamsegError, match="0, 1, 2"):
        open_dataset(tmp_path, videos=["b"]).sequences[0].read_annotation(0)


def test_cli_selects_palette_indices(cli, tmp_path):
    image = Image.fromarray(np.where(BORDER, 255, LABELS)).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, *[0] * 252 * 3, 224, 224, 192])
    save_pairs(tmp_path, "set/images/{}.png", "set/masks/{}.png", [POLYP])
    image.save(tmp_path / "set/masks/0.png")
    command = "eval", tmp_path / "set", "--predictions", save(tmp_path / "saved/0.png", POLYP).parent
    status, _, errors = cli(*command)
    assert status == 1 and "#800000 (palette index 1)" in errors
    status, output, _ = cli(*command, "--classes", "1", "--ignore-label", "255")
    assert status == 0 and "classes 1, ignore_label 255" in output and "1.000" in output
    assert "do not include 7" in cli(*command, "--classes", "7")[2]

    # White is index 1, so 255 could mean the polyp's grey value or the border's index.
    image.putpalette([0, 0, 0, 255, 255, 255, 0, 128, 0, *[0] * 252 * 3, 224, 224, 192])
    image.save(tmp_path / "set/masks/0.png")
    status, _, errors = cli(*command, "--classes", "1", "--ignore-label", "255")
    assert status == 1 and "the label 255 is ambiguous" in errors
    assert "1.000" in cli(*command, "--classes", "1", "--ignore-label", "#e0e0c0")[1]


@pytest.mark.parametrize(
    ("prediction", "options"),
    [
        (LABELS, {"prediction_classes": 1}),
        (WITH_BORDER, {"ignore_label": 255}),
        (~BINARY, {"prediction_classes": 0}),
        (np.uint8([0, 200, 90])[LABELS], {"threshold": 0.5}),
    ],
)
def test_ambiguous_predictions_need_option(evaluate_masks, prediction, options):
    with pytest.raises(StreamsegError, match=r"the predictions in .* have the values 0, "):
        evaluate_masks([POLYP * np.uint8(1)], [prediction])
    assert evaluate_masks([POLYP * np.uint8(1)], [prediction], **options)["dice"] == 1


@pytest.mark.parametrize(
    "prediction",
    [
        LABELS,
        POLYP * np.uint16(1),
        cv2.GaussianBlur(BINARY, (0, 0), 2),
        cv2.GaussianBlur(POLYP * np.uint16(65535), (0, 0), 2),
    ],
)
def test_predictions_follow_classes_of_ground_truth(evaluate_masks, prediction):
    assert evaluate_masks([LABELS], [prediction], classes=1)["dice"] > 0.99


def test_faint_probability_maps_are_not_read_as_labels(evaluate_masks):
    faint_map = cv2.GaussianBlur(POLYP * np.uint8(60), (0, 0), 2)
    assert evaluate_masks([POLYP & False], [faint_map])["false_alarm_rate"] == 0
    maps = [cv2.GaussianBlur(POLYP * np.uint16(peak), (0, 0), 2) for peak in (200, 65535)]
    scores = evaluate_masks([POLYP & False, POLYP], maps)
    assert scores["false_alarm_rate"] == 0 and scores["dice"] > 0.99


@pytest.mark.parametrize("options", [{"classes": "x"}, {"classes": []}, {"classes": 1, "ignore_label": 1}])
def test_invalid_label_option_is_usage_error(evaluate_masks, options):
    with pytest.raises(UsageError):
        evaluate_masks([POLYP], [POLYP], **options)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_ignored_pixels_change_no_metric(protocol):
    ignored = BORDER | (LABELS == 2)
    rows = []
    for predicted_mask in (POLYP, POLYP | ignored):
        levels = np.where(POLYP, 200, predicted_mask * 255).astype(np.uint8)
        sample = Sample("frame", POLYP, predicted_mask, levels, Seen.NO, None, ignored)
        rows.append(score_frame(sample, PROTOCOLS[protocol])[0])
    assert rows[0] == rows[1] and (rows[0]["recall"], rows[0]["roc_auc"], rows[0]["false_points"]) == (
        1,
        1,
        0,
    )


def test_fully_ignored_frame_is_not_counted(evaluate_masks):
    targets = [WITH_BORDER, np.full_like(LABELS, 255), LABELS * 0]
    scores = evaluate_masks(targets, [POLYP] * 3, ignore_label=255, protocol="paper")
    assert (scores["frames"], scores["false_alarm_rate"]) == (2, 1)


def test_training_applies_recipe_labels(tmp_path):
    save(tmp_path / "set/images/0.png", render_frame(POLYP))
    save(tmp_path / "set/masks/0.png", LABELS)
    path, overrides = write_recipe(tmp_path), ["model.endoscopic=false", "augmentation.elastic=1"]
    with pytest.raises(StreamsegError, match=r"0, 1, 2.*\[data.NAME\]"):
        load_splits(Recipe.load(path, overrides), [tmp_path / "set"])
    recipe = Recipe.load(path, [*overrides, "data.*.classes=[1]", "data.*.ignore_label=2"])
    splits = load_splits(recipe, [tmp_path / "set"])
    (example,) = splits[0].training
    assert example.mask.mean() / 255 == pytest.approx(POLYP.mean(), abs=0.005)
    assert example.ignored.mean() / 255 == pytest.approx((LABELS == 2).mean(), abs=0.005)
    masks, ignored = (Batches(splits, recipe)[0][1][:, None] > 127).unbind(4)
    logits = torch.zeros(masks.shape, requires_grad=True)
    compute_segmentation_loss(logits, masks.float(), ignored=ignored, presence_weight=1).backward()
    assert ignored.any() and not logits.grad[ignored].any() and logits.grad[~ignored].all()


@pytest.mark.parametrize("pattern", ["seq{}_frame{{}}", "case{}-{{:04}}"])
@pytest.mark.parametrize("stills", [None, False])
def test_flat_directory_is_split_by_video(tmp_path, pattern, stills):
    for video, frame_count in ((16, 3), (19, 1)):
        name, masks = pattern.format(video), create_disc_masks(frame_count)
        save_pairs(tmp_path, f"set/images/{name}.jpg", f"set/masks/{name}.png", masks)
        save_all(tmp_path, f"saved/{name}.png", [mask & (video == 16) for mask in masks])
    scores = streamseg.evaluate(tmp_path / "set", predictions=tmp_path / "saved", stills=stills)
    assert [(video["frames"], video["dice"]) for video in scores["videos"]] == [(3, 1), (1, 0)]
    assert scores["dice"] == 0.5 and not scores["stills"]


def test_compare_shows_differing_settings(evaluate_masks, cli, tmp_path):
    first = evaluate_masks([POLYP], [POLYP], json=tmp_path / "a.json")
    second = evaluate_masks([POLYP], [POLYP], json=tmp_path / "b.json", threshold=0.7)
    assert compare(first, second)["setting_differences"] == {"threshold": [0.5, 0.7]}
    assert compare(first, tmp_path / "a.json")["setting_differences"] == {}
    assert "threshold 0.5 0.7" in " ".join(
        cli("compare", tmp_path / "a.json", tmp_path / "b.json")[1].split()
    )


def test_evaluation_report_holds_no_absolute_path(evaluate_masks, tmp_path):
    (tmp_path / "set/figures").mkdir(parents=True)
    evaluate_masks([POLYP], [BOTH], report=tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "figures" in report and tmp_path.name not in report


def test_read_name_list_reads_paths_and_rejects_utf16(tmp_path):
    (path := tmp_path / "list.txt").write_text('"images\\A_01.JPG",\n\nb\n')
    assert read_name_list(path) == {split_words("a_1"), split_words("b")}
    for encoding in ("utf-16", "utf-16-le"):
        path.write_text("a\n", encoding)
        with pytest.raises(StreamsegError, match="not UTF-8"):
            read_name_list(path)


def test_train_runs_with_ignored_pixels(tmp_path):
    save_all(tmp_path, "set/images/{}.png", [render_frame(POLYP)] * 4)
    save_all(tmp_path, "set/masks/{}.png", [WITH_BORDER] * 3 + [POLYP * np.uint8(1)])
    recipe = Recipe.load(write_recipe(tmp_path, 2), ["data.*.ignore_label=255", "data.*.validation=0.5"])
    train(recipe, [tmp_path / "set"], tmp_path / "model.safetensors")
    (report,) = tmp_path.glob("*.html")
    text = report.read_text(encoding="utf-8")
    assert "set Dice" in text and tmp_path.name not in text
