import csv
import json

import pytest

import streamseg
from streamseg.evaluation.comparison import compare
from tests.helpers.standins import create_disc_mask, create_disc_masks, save, save_all


def test_compare_pairs_videos(cli, videos, tmp_path):
    root, saved = videos
    first = streamseg.evaluate(root, predictions=saved, json=tmp_path / "a.json")
    save(saved / "c/1.png", create_disc_mask(0))
    save_all(saved / "b", "{}.png", create_disc_masks(4))
    second = streamseg.evaluate(root, predictions=saved, json=tmp_path / "b.json")
    status, output, _ = cli(
        "compare", tmp_path / "a.json", tmp_path / "b.json", "--json", tmp_path / "c.json"
    )
    comparison, gain = json.loads((tmp_path / "c.json").read_text()), 1 - first["videos"][1]["dice"]
    assert status == 0 and f"{gain / 2:+.4f}" in output
    assert [video["dice"]["difference"] for video in comparison["videos"]] == pytest.approx([0, gain, None])
    assert comparison["dice"]["difference"] == pytest.approx(second["dice"] - first["dice"])
    assert comparison["dice"]["interval"] == pytest.approx([0, gain])
    assert comparison["false_alarm_rate"]["difference"] == 0.25
    assert compare(first, first)["dice"]["interval"] == [0, 0]


def test_compare_rejects_incomparable_results(cli, videos, tmp_path):
    root, saved = videos
    first = streamseg.evaluate(root, predictions=saved, json=tmp_path / "a.json")
    others = {
        "different protocols": streamseg.evaluate(root, predictions=saved, protocol="paper"),
        "different frames or masks: c": streamseg.evaluate(root, predictions=saved, videos="a,b"),
        "as stills": streamseg.evaluate(root, predictions=saved, stills=True),
        "format version 9": first | {"format_version": 9},
        "damaged": first | {"videos": [{}]},
        "not the result": [],
    }
    save(root / "b/masks/0.png", create_disc_mask(1))
    others["different frames or masks: b"] = streamseg.evaluate(root, predictions=saved)
    for message, other in others.items():
        (tmp_path / "b.json").write_text(json.dumps(other))
        status, _, errors = cli("compare", tmp_path / "a.json", tmp_path / "b.json")
        assert status == 1 and message in errors


@pytest.fixture
def results(videos):
    """Three results, each with better predictions than the one before."""
    root, saved = videos
    scores = [streamseg.evaluate(root, predictions=saved)]
    for name, masks in {"b": create_disc_masks(4), "a": create_disc_masks(6, clean={0})}.items():
        save_all(saved / name, "{}.png", masks)
        scores.append(streamseg.evaluate(root, predictions=saved))
    return scores


def test_compare_takes_several_results(cli, results, tmp_path):
    paths = [tmp_path / f"{name}.json" for name in "abc"]
    for path, result in zip(paths, results, strict=True):
        path.write_text(json.dumps(result))
    status, output, _ = cli("compare", *paths, "--table", tmp_path / "table.csv")
    comparison = streamseg.compare(*paths)
    assert status == 0 and output.count("B is higher") == 4
    assert comparison["differences"] == [
        compare(results[0], other)["differences"][0] for other in results[1:]
    ]
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    for row, result, path in zip(rows, results, paths, strict=True):
        assert row["model"].endswith(f"({path.name})")
        for name in ("dice", "iou", "false_alarm_rate"):
            values = [float(row[name + suffix]) for suffix in ("", "_low", "_high")]
            assert values == pytest.approx([result[name], *result["intervals"][name]])
    assert rows[0]["dice_difference"] == ""
    assert float(rows[2]["dice_difference"]) == pytest.approx(1 - results[0]["dice"])
    assert cli("compare", paths[0])[0] == cli("compare", *paths, "--table", tmp_path / "table.txt")[0] == 2
    assert "already exists" in cli("compare", *paths, "--table", tmp_path / "table.csv")[2]
    assert "is the input" in cli("compare", *paths, "--json", paths[2], "--force")[2]


def test_compare_omits_frames_that_any_model_has_seen(results):
    results[2]["videos"][0]["per_frame"]["seen"] = [1] * 6
    comparison = compare(*results)
    assert (comparison["frames"], comparison["seen_frames_left_out"]) == (7, 6)
    assert [row["dice"] for row in comparison["results"]] == [results[0]["videos"][1]["dice"], 1, 1]
    assert [row["iou"] for row in comparison["results"]] == [None, None, 1]


@pytest.mark.parametrize(
    ("suffix", "expected_label"),
    [
        (".csv", '"\'=a|<b>_\\x&%\n[1]",'),
        (".md", r"| =a\|\<b\>\_\\x\&% \[1\] | 1.000 (1.000 to 1.000) | +0."),
        (".tex", r"=a\textbar{}\textless{}b\textgreater{}\_\textbackslash{}x\&\% {[}1{]} & 1.000 (1.000 to"),
    ],
)
def test_compare_escapes_labels(results, tmp_path, suffix, expected_label):
    compare(results[0], results[2] | {"model": "=a|<b>_\\x&%\n[1]"}, table=tmp_path / f"table{suffix}")
    assert f"\n{expected_label}" in (tmp_path / f"table{suffix}").read_text(encoding="utf-8")
