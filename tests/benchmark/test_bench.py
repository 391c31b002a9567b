"""Tests of the benchmark's output. No timing is asserted."""

import json

import pytest

from tests.helpers.media import write_clip


def test_bench_reports_baseline(cli, tmp_path):
    arguments = ["--baseline", "--frames", 8, "--rounds", 1, "--json", tmp_path / "b.json"]
    code, table, _ = cli("bench", write_clip(tmp_path / "clip.mp4"), *arguments)
    result = json.loads((tmp_path / "b.json").read_text())
    pipeline, baseline = result["pipeline"], result["baseline"]
    assert code == 0 and "plain loop" in table and f"Bottleneck: {pipeline['bottleneck']}" in table
    assert pipeline["frames"] == baseline["frames"] == 8
    assert result["speedup"] == pytest.approx(pipeline["fps"] / baseline["fps"], abs=0.01)
    for metrics in (pipeline, baseline):
        assert list(metrics["latency_ms"]) == ["p50", "p95", "p99", "p99.9", "max"]
        assert metrics["peak_memory_mib"] > 50 and metrics["startup_seconds"] > 0
    assert set(pipeline["stages"]) == {"read", "infer", "post-process", "draw + write"}
    assert result["machine"]["processor"] and "openvino" in result["machine"]["versions"]


def test_bench_sweeps_sizes_and_writes_chart(cli, tmp_path):
    outputs = ["--json", tmp_path / "b.json", "--chart", tmp_path / "b.svg"]
    assert cli("bench", "--sweep", "size=160x128,384x288", "--frames", 5, "--rounds", 1, *outputs)[0] == 0
    runs = json.loads((tmp_path / "b.json").read_text())["runs"]
    assert [(run["width"], run["pipeline"]["frames"]) for run in runs] == [(160, 5), (384, 5)]
    assert "384×288" in (tmp_path / "b.svg").read_text(encoding="utf-8")


def test_bench_sweeps_models_and_settings(cli, tmp_path):
    sweeps = ("model=polyp-fast,resunetpp", "engine=cpu", "crf=on", "size=160x128")
    options = [*(f"--sweep={term}" for term in sweeps), "--frames", 3, "--rounds", 1]
    assert cli("bench", *options, "--json", tmp_path / "b.json")[0] == 0
    runs = [run["pipeline"] for run in json.loads((tmp_path / "b.json").read_text())["runs"]]
    assert [(run["model"], run["engine"], run["settings"]["crf"]) for run in runs] == [
        ("polyp-fast", "cpu", "paper"),
        ("resunetpp", "cpu", "paper"),
    ]


@pytest.mark.parametrize("term", ["speed=1,2", "tta=yes", "size=big", "engine=tpu", "model"])
def test_bench_rejects_invalid_sweep(cli, term):
    assert cli("bench", "--sweep", term)[0] == 2
