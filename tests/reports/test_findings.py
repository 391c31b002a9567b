import json
import weakref
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamseg
from streamseg.reports.findings import Findings
from streamseg.types import Box
from streamseg.video.synthetic_source import SyntheticSource
from tests.helpers.scripted import Script, collect_findings, create_detection, create_result


def test_findings_record_times_and_best_frame():
    frames = [
        create_result(0),
        create_result(1, create_detection(1, 0.6)),
        create_result(2, create_detection(1, 0.9), view=Box(0, 0, 80, 50)),
    ]
    (finding,) = collect_findings(
        Findings(Script()), [*frames, create_result(3), create_result(4, create_detection(1, 0.7))]
    )["findings"]
    assert finding == {
        "id": 1,
        "first_seconds": 0.04,
        "last_seconds": 0.16,
        "frames": 3,
        "score": pytest.approx(0.12**0.5 * 0.05**0.41 / 0.1**0.34, abs=1e-6),
        "confidence": 0.9,
        "share_of_picture": 200 / 4000,
        "best_seconds": 0.08,
        "best_frame": 2,
        "best_name": "000002",
        "box": [40, 40, 20, 10],
    }


@pytest.mark.parametrize(("stills", "counts"), [(False, [3, 1]), (True, [1, 1, 1, 1])])
def test_findings_group_untracked_detections_by_time_except_in_stills(stills, counts):
    source = Script()
    source.stills = stills
    frames = [
        create_result(i, *[create_detection(None), create_detection(None)] * (i in (3, 4, 20, 60)))
        for i in range(70)
    ]
    assert [finding["frames"] for finding in collect_findings(Findings(source), frames)["findings"]] == counts


def test_findings_report_skipped_dropped_and_missing_frames_as_unanalysed():
    frames = [create_result(i, analysed=i not in (10, 12)) for i in range(150) if not 100 <= i < 110]
    frames.append(create_result(150, seconds=20))
    assert collect_findings(Findings(Script()), frames)["unanalysed"] == [
        {"start_seconds": 0.4, "end_seconds": 0.52, "frames": 2},
        {"start_seconds": 4.0, "end_seconds": 4.4, "frames": 10},
        {"start_seconds": 6.0, "end_seconds": 20.0, "frames": 0},
    ]


def test_findings_count_lost_signal_separately():
    frames = [create_result(0), create_result(1, analysed=False)]
    for index, seconds in ((2, 0.6), (3, 0.7)):
        blank = create_result(index, analysed=False, seconds=seconds)
        frames.append(replace(blank, frame=replace(blank.frame, has_signal=False)))
    summary = collect_findings(Findings(Script()), [*frames, create_result(4, seconds=0.8)])
    assert summary["no_signal"] == [{"start_seconds": 0.08, "end_seconds": 0.8, "frames": 2}]
    assert summary["unanalysed"] == [{"start_seconds": 0.04, "end_seconds": 0.8, "frames": 1}]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 40), st.booleans(), st.sets(st.integers(1, 4))), max_size=40))
def test_findings_count_every_frame_and_emit_every_best_frame(steps):
    frames, index = [], -1
    for step, analysed, ids in steps:
        index += step
        marks = [create_detection(number, (index * 7 + number) % 10 / 10) for number in ids if analysed]
        frames.append(create_result(index, *marks, analysed=analysed))
    best_frames = {}

    def record_best_frame(finding, key_frames):
        best_frames[finding.id] = key_frames.best or best_frames[finding.id]

    summary = collect_findings(Findings(Script(), record_best_frame), frames)

    stretches = summary["unanalysed"]
    assert sum(s["frames"] for s in stretches) + sum(frame.analysed for frame in frames) == index + 1
    edges = [edge for s in stretches for edge in (s["start_seconds"], s["end_seconds"])]
    assert edges == sorted(edges)
    for frame in frames:
        assert frame.analysed or any(
            s["start_seconds"] <= frame.pts_seconds < s["end_seconds"] for s in stretches
        )
    assert sum(f["frames"] for f in summary["findings"]) == sum(len(frame.detections) for frame in frames)
    assert {f["id"]: f["best_frame"] for f in summary["findings"]} == {
        number: best.result.frame.index for number, best in best_frames.items()
    }


def test_findings_release_frame_after_track_ends():
    findings, best = Findings(Script(), lambda *_: None), create_result(0, create_detection(1))
    held = weakref.ref(best)
    findings(best, None)
    del best
    assert held()
    for index in range(1, 30):
        findings(create_result(index), None)
    assert not held()


def test_summary_matches_log_and_reports_frames_past_duration(segmenter, tmp_path):
    log, saved = tmp_path / "log.jsonl", tmp_path / "summary.json"
    source = SyntheticSource(100, 160, 128)
    summary = streamseg.run(source, log=log, summary=saved, duration_seconds=2, segmenter=segmenter)
    logged = [
        found["id"] for line in log.read_text().splitlines() for found in json.loads(line)["detections"]
    ]
    assert logged
    assert {f["id"]: f["frames"] for f in summary["findings"]} == {n: logged.count(n) for n in logged}
    assert summary["cut_short"]
    assert summary["unanalysed"] == [{"start_seconds": 2.0, "end_seconds": 4.0, "frames": 50}]
    assert json.loads(saved.read_text())["findings"] == summary["findings"]
