import json

import pytest

import streamseg
from tests.helpers.standins import save


def test_ablation_evaluates_four_variants(cli, tmp_path):
    from streamseg.video.synthetic import SyntheticColon

    colon = SyntheticColon(320, 256)
    for index in range(4):
        rgb, mask = colon.render(index)
        save(tmp_path / f"set/seq{index // 2}/images/{index}.png", rgb)
        save(tmp_path / f"set/seq{index // 2}/masks/{index}.png", mask)
    status, output, _ = cli(
        "eval", tmp_path / "set", "--ablation", "--engine", "reference", "--json", tmp_path / "a.json"
    )
    ablation = json.loads((tmp_path / "a.json").read_text())
    assert status == 0 and "CRF + TTA" in output
    results = ablation["results"]
    used = [(scores["settings"]["crf"], scores["settings"]["tta"]) for scores in results.values()]
    assert used == [("none", False), ("paper", False), ("none", True), ("paper", True)]
    both = streamseg.evaluate(tmp_path / "set", engine="reference", crf=True, tta=True)["dice"]
    assert ablation["differences"]["both"]["dice"]["difference"] == pytest.approx(
        both - results["plain"]["dice"]
    )
