import csv
import json
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import streamseg
from streamseg import Segmenter, StreamsegError
from tests.helpers import standins
from tests.helpers.standins import (
    create_disc_mask,
    create_disc_masks,
    save,
    save_all,
    write_predictions,
    write_video_directories,
)

EMPTY_MASK = create_disc_mask(0) & False


@pytest.fixture(scope="module")
def brightness_segmenter():
    return Segmenter(standins.build_brightness_network(), input_size=32, engine="reference", crop="none")


def evaluate_masks(tmp_path, target_masks, predicted_masks, **options):
    root = write_video_directories(tmp_path / "set", target_masks)
    return streamseg.evaluate(
        root, predictions=write_predictions(tmp_path / "saved", predicted_masks), stills=False, **options
    )


@pytest.mark.parametrize("build", [standins.write_video_clinicdb, standins.write_asu_mayo])
def test_evaluate_matches_medpy_on_masks_written_by_run(tmp_path, brightness_segmenter, build):
    from medpy.metric.binary import dc

    target_masks = build(tmp_path / "set")
    (root,) = (tmp_path / "set").iterdir()
    expected, shifted = {}, []
    for name, masks in target_masks.items():
        source = next((root / name).glob("*.wmv"), root / name)
        streamseg.run(source, masks=tmp_path / "saved" / name, segmenter=brightness_segmenter)
        files = sorted((tmp_path / "saved" / name).iterdir(), key=lambda path: int(path.stem.split("-")[-1]))
        predicted_masks = [np.asarray(Image.open(path)) > 0 for path in files]
        dice = [
            dc(prediction, mask)
            for prediction, mask in zip(predicted_masks, masks, strict=True)
            if mask.any()
        ]
        expected[name] = np.mean(dice) if dice else None
        shifted += [
            dc(prediction, mask)
            for prediction, mask in zip(predicted_masks[1:], masks, strict=False)
            if mask.any()
        ]
    overall = np.mean([dice for dice in expected.values() if dice is not None])
    assert overall > 0.85 and max(shifted) < 0.1  # so the assertions below would detect an off-by-one pairing
    for source_options in ({"segmenter": brightness_segmenter}, {"predictions": tmp_path / "saved"}):
        scores = streamseg.evaluate(tmp_path / "set", **source_options)
        assert {video["name"]: video["dice"] for video in scores["videos"]} == pytest.approx(
            expected, abs=1e-12
        )
        assert [video["frames"] for video in scores["videos"]] == list(map(len, target_masks.values()))
        assert scores["dice"] == pytest.approx(overall, abs=1e-12) and scores["false_alarm_rate"] == 0
        assert (scores["roc_auc"] is None) == ("predictions" in source_options)
        rate, origin = (30, "files") if build is standins.write_asu_mayo else (25, "assumed")
        assert {round(video["fps"]) for video in scores["videos"]} == {rate} and scores["fps_from"] == origin


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda masks: masks[0].unlink(), "no mask for frame 1; the next is .*frame_2_GT"),
        (lambda masks: masks[2].unlink(), "no mask for frame 3"),
        (lambda masks: masks[3].unlink(), r"wp_1\.wmv has more frames than the 3 masks"),
        (
            lambda masks: save(masks[0].with_name("wp_1_frame_5_GT.tiff"), EMPTY_MASK),
            "no frame for .*frame_5_GT",
        ),
        (
            lambda masks: save(masks[1], EMPTY_MASK[:40]),
            r"frame_2_GT\.tiff is 64×40, but frame 2 of .* 64×48",
        ),
    ],
)
def test_evaluate_names_masks_that_mismatch_video_file(
    tmp_path, brightness_segmenter, saved, corrupt, message
):
    standins.save_wmv(tmp_path / "wp_1/wp_1.wmv", list(map(standins.render_frame, create_disc_masks(4))))
    save_all(tmp_path, "wp_1/GT/wp_1_frame_{}_GT.tiff", create_disc_masks(4), start=1)
    corrupt(sorted((tmp_path / "wp_1/GT").iterdir()))
    source_options = (
        {"predictions": write_predictions(tmp_path / "saved", {"": create_disc_masks(4)})}
        if saved
        else {"segmenter": brightness_segmenter}
    )
    with pytest.raises(StreamsegError, match=message):
        streamseg.evaluate(tmp_path / "wp_1", **source_options)


def test_evaluate_averages_per_protocol(tmp_path):
    polyp = np.zeros((256, 256), bool)
    polyp[:10, :10], empty = True, np.zeros_like(polyp)
    target_masks = {"long": [polyp] * 3 + [empty], "short": [polyp], "without": [empty] * 3}
    predicted_masks = {"long": [polyp] * 4, "short": [empty], "without": [empty] * 3}
    standard, paper = (
        evaluate_masks(tmp_path, target_masks, predicted_masks, protocol=name)
        for name in ("standard", "paper")
    )
    assert [video["dice"] for video in standard["videos"]] == [1, 0, None]
    assert (standard["dice"], standard["thresholded_jaccard"], standard["false_alarm_rate"]) == (
        0.5,
        0.5,
        0.25,
    )
    assert paper["dice"] == pytest.approx((6 + 2 / 101) / 8) and paper["protocol"] == "paper"
    assert paper["miou"] == pytest.approx((6 + (1 - 100 / 256**2)) / 8)


def test_evaluate_computes_temporal_metrics(tmp_path):
    def parse_masks(symbols):
        return [
            {".": EMPTY_MASK, "P": create_disc_mask(0), "x": create_disc_mask(2)}[symbol]
            for symbol in symbols
        ]

    target_masks = {"a": parse_masks("..PPPPP..."), "b": parse_masks("..........PP")}
    predicted_masks = {"a": parse_masks("x..xP.P..."), "b": parse_masks("xx.xxxxxxxx.")}
    scores = evaluate_masks(tmp_path, target_masks, predicted_masks, fps=4)
    assert scores["reaction"] == {
        "polyps": 2,
        "never_found": 1,
        "median_frames": 2,
        "median_ms": 500,
        "mean_ms": 500,
    }
    events = scores["false_alarm_events"]
    assert events["count"] == {"any": 3, "0.5s": 2, "1s": 1, "2s": 0}
    assert events["per_minute"]["any"] == pytest.approx(3 / (15 / 4 / 60))
    assert scores["flicker"] == pytest.approx((4 + 3) / (7 + 10))
    assert scores["false_alarm_rate"] == pytest.approx(10 / 15)
    localisation = scores["localisation"]
    assert (
        localisation["true_positives"],
        localisation["false_positives"],
        localisation["false_negatives"],
    ) == (2, 12, 5)
    assert (localisation["f1"], localisation["f2"]) == pytest.approx((4 / 21, 10 / 42))


def test_evaluate_groups_stills_by_size_and_sessile(tmp_path):
    masks = np.zeros((3, 100, 100), bool)
    masks[0, :5, :5] = masks[1, :20, :20] = masks[2, :50, :50] = True
    standins.save_pairs(tmp_path / "kvasir/test", "images/p{}x.png", "masks/p{}x.png", masks)
    (tmp_path / "kvasir/sessile.txt").write_bytes(b"\xef\xbb\xbfp0x.jpg\r\n\r\np1x \r\nelsewhere\r\n")
    save_all(tmp_path / "saved", "p{}x.png", [masks[0] & False, masks[1], masks[2]])
    scores = streamseg.evaluate(tmp_path / "kvasir/test", predictions=tmp_path / "saved")
    assert [size["dice"] for size in scores["by_size"].values()] == [0, 1, 1]
    assert (scores["sessile"]["polyp_frames"], scores["sessile"]["dice"]) == (2, 0.5)
    assert scores["stills"] and scores["flicker"] is None and scores["intervals"]["dice"] == [0, 1]


def test_evaluate_distinguishes_binary_masks_from_low_probabilities(tmp_path):
    target_masks, faint = {"a": [create_disc_mask(0), EMPTY_MASK]}, create_disc_mask(1).astype(np.uint8)
    labels = evaluate_masks(tmp_path, target_masks, {"a": [create_disc_mask(0).astype(np.uint8), faint]})
    assert (labels["dice"], labels["false_alarm_rate"], labels["roc_auc"]) == (1, 1, None)
    maps = {"a": [create_disc_mask(0) * np.uint8(150), faint]}
    grey = evaluate_masks(tmp_path, target_masks, maps, threshold=0.5)
    assert (grey["dice"], grey["false_alarm_rate"], grey["roc_auc"]) == (1, 0, 1)
    assert evaluate_masks(tmp_path, target_masks, maps, threshold=0.6)["dice"] == 0


@pytest.mark.parametrize(
    "pattern",
    ["{0}/00{0}-{{:04}}_polyp.png", "00{0}/{0}_{{}}.png", "00{0}-{{:04}}.png", "out/{0}/masks/{0}-{{}}.png"],
)
def test_evaluate_accepts_predictions_named_as_frames_or_masks(tmp_path, pattern):
    for clip, masks in ((1, create_disc_masks(3)), (2, create_disc_masks(11)[1:])):
        standins.save_pairs(
            tmp_path / "set", f"images/00{clip}-{{:04}}.png", f"masks/00{clip}-{{:04}}_polyp.png", masks, 1
        )
        save_all(tmp_path / "saved", pattern.format(clip), masks, 1)
    assert streamseg.evaluate(tmp_path / "set", predictions=tmp_path / "saved")["dice"] == 1
    assert streamseg.evaluate(tmp_path / "set", predictions=tmp_path / "saved", videos=[2])["frames"] == 10


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda saved: (saved / "a/3.png").unlink(), "has no prediction for 3.png"),
        (lambda saved: save(saved / "a/6.png", EMPTY_MASK), "no frame for the prediction 6.png"),
        (lambda saved: save(saved / "b/1.png", EMPTY_MASK.T), "1.png is 48×64, but"),
        (lambda saved: shutil.rmtree(saved / "c"), "no directory of predictions for c"),
        (lambda saved: save(saved / "d/0.png", EMPTY_MASK), "for no video of"),
        (lambda saved: (saved / "b/UNFINISHED").touch(), "did not finish"),
    ],
)
def test_eval_reports_mismatched_predictions_in_one_message(cli, videos, tmp_path, corrupt, message):
    root, saved = videos
    corrupt(saved)
    status, output, errors = cli("eval", root, "--predictions", saved, "--json", tmp_path / "out.json")
    assert (status, output, errors.count("\n")) == (1, "", 1) and message in errors
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--protocol", "best"],
        ["--videos", "z"],
        ["--protocol", "paper", "--threshold", "0.3"],
        ["--protocol", "pranet", "--crf"],
        ["--predictions", ".", "--tta"],
        ["--predictions", ".", "--threshold", "2"],
        ["--ablation", "--csv", "frames.csv"],
    ],
)
def test_eval_rejects_inapplicable_options(cli, videos, arguments):
    assert cli("eval", videos[0], *arguments)[0] == 2


def test_paper_protocol_scores_raw_map_without_mutating_segmenter(videos):
    strict = Segmenter(
        standins.build_brightness_network(), input_size=32, engine="reference", crop="0,0,4,4", threshold=0.9
    )
    paper = streamseg.evaluate(videos[0], segmenter=strict, protocol="paper")
    assert paper["dice"] > 0.85 and paper["settings"]["crop"] == "none" and not paper["settings"]["track"]
    assert streamseg.evaluate(videos[0], segmenter=strict)["dice"] == 0


def test_eval_writes_json_and_csv(cli, videos, tmp_path):
    root, saved = videos
    for directory in (root, saved):
        (directory / "b").rename(directory / "=[bold]b")
    arguments = (
        "eval",
        root,
        "--predictions",
        saved,
        "--json",
        tmp_path / "a.json",
        "--csv",
        tmp_path / "a.csv",
    )
    status, output, _ = cli(*arguments)
    scores = json.loads((tmp_path / "a.json").read_text())
    assert status == 0 and scores == streamseg.evaluate(root, predictions=saved)
    assert all(text in output for text in ("standard", f"{scores['dice']:.3f}", "=[bold]b", "unknown"))
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row["video"] for row in rows] == ["'=[bold]b"] * 4 + ["a"] * 6 + ["c"] * 3
    assert np.mean([float(row["dice"]) for row in rows[:4]]) == pytest.approx(scores["videos"][0]["dice"])
    assert cli(*arguments)[0] == 1 and cli(*arguments, "--force")[0] == 0
    assert "is the input" in cli(*arguments[:4], "--csv", root / "a/masks/1.png", "--force")[2]


def test_evaluate_predictions_imports_no_runtime(videos):
    code = (
        "import sys, streamseg; streamseg.evaluate(sys.argv[1], predictions=sys.argv[2]); print(*sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code, *videos], capture_output=True, text=True, check=True)
    assert not {"torch", "openvino", "matplotlib"} & set(run.stdout.split())


def test_evaluate_retains_no_frame_pixels(tmp_path):
    def measure_peak_bytes(count):
        masks = {"a": create_disc_masks(count, (240, 320))}
        root, saved = (
            write_video_directories(tmp_path / f"{count}", masks),
            write_predictions(tmp_path / f"saved{count}", masks),
        )
        tracemalloc.start()
        streamseg.evaluate(root, predictions=saved, stills=False)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    baseline_bytes = measure_peak_bytes(20)
    assert measure_peak_bytes(200) - baseline_bytes < 180 * 240 * 320 / 5
