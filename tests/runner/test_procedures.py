"""The body filter, `anonymize` and `start_seconds` in a run."""

import json
import shutil

import av
import pytest
from PIL import Image

import streamseg
from tests.helpers.media import needs_ffmpeg, read_log, read_masks, read_video, run_ffmpeg
from tests.helpers.procedures import IN_BODY, render_procedure, write_procedure


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_procedure(tmp_path_factory.mktemp("procedure") / "Jane Doe.mp4")


@pytest.fixture
def recording_with_audio(recording, tmp_path):
    path = tmp_path / recording.name
    run_ffmpeg("-i", recording, "-f", "lavfi", "-i", "sine=d=0.6", "-c:v", "copy", path)
    return path


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def find_visible_frames(path):
    return [bool(rgb[60:-20, 20:-20].max() > 30) for _, rgb in read_video(path)]


def test_run_marks_only_frames_inside_body(recording, segmenter, tmp_path):
    summary = streamseg.run(recording, "o.mp4", log="log.jsonl", masks="masks", segmenter=segmenter)
    assert [line["in_body"] for line in read_log(tmp_path / "log.jsonl")] == IN_BODY
    assert [mask.any() for mask in read_masks(tmp_path / "masks")] == IN_BODY
    assert summary["out_of_body"] == [
        {"start_seconds": 0, "end_seconds": 0.16, "frames": 4},
        {"start_seconds": 0.4, "end_seconds": 0.52, "frames": 3},
    ]
    assert summary["in_body_seconds"] == 0.32 and summary["frames_analysed"] == len(IN_BODY)
    has_notice = [rgb[-2, 160, 0] > 230 and rgb[-2, 160, 2] < 60 for _, rgb in read_video("o.mp4")]
    assert has_notice == [not in_body for in_body in IN_BODY]


def test_run_without_body_filter_counts_every_frame_as_inside(recording, cli, tmp_path):
    assert cli("run", recording, "--engine", "cpu", "--no-body-filter", "--summary", "s.json")[0] == 0
    summary = json.loads((tmp_path / "s.json").read_text())
    assert (summary["out_of_body"], summary["in_body_seconds"]) == ([], 0.6)


def test_live_run_blanks_unanalysed_frames_outside_body(recording, segmenter, tmp_path):
    # At 1000 frames per second, inference skips most frames.
    options = {"realtime": True, "fps": 1000, "blank_outside": True, "log": "log.jsonl"}
    streamseg.run(recording, "o.mp4", segmenter=segmenter, **options)
    log = read_log(tmp_path / "log.jsonl")
    assert not any(line["in_body"] for line, in_body in zip(log, IN_BODY, strict=True) if not in_body)
    assert find_visible_frames("o.mp4") == [line["in_body"] for line in log if not line.get("dropped")]


@needs_ffmpeg
def test_anonymize_removes_room_audio_and_name(recording_with_audio, segmenter, tmp_path):
    outputs = {"output": "o.mp4", "log": "log.jsonl", "summary": "s.json", "report": "r.html"}
    streamseg.run(recording_with_audio, anonymize=True, segmenter=segmenter, **outputs)
    assert find_visible_frames("o.mp4") == IN_BODY
    with av.open("o.mp4") as container:
        assert not container.streams.audio
    assert not any(b"Jane" in (tmp_path / name).read_bytes() for name in outputs.values())


def test_anonymize_removes_image_names_even_after_read_error(segmenter, tmp_path):
    (directory := tmp_path / "Jane Doe").mkdir()
    Image.fromarray(render_procedure()[5]).save(directory / "Jane 1.png")
    (directory / "Jane 2.png").write_bytes(b"damaged")
    outputs = {"output": "o/frames", "masks": "o/masks", "log": "o/l.jsonl", "summary": "o/s.json"}
    outputs["annotations"] = "o/a.json"
    with pytest.raises(streamseg.StreamsegError, match="Jane 2"):
        streamseg.run(directory, anonymize=True, segmenter=segmenter, report="o/r.html", **outputs)
    files = [path for path in (tmp_path / "o").rglob("*") if path.is_file()]
    assert {"000000.png", "s.json", "r.html"} <= {path.name for path in files}
    assert not any(b"Jane" in path.name.encode() + path.read_bytes() for path in files)


@needs_ffmpeg
def test_start_keeps_source_indices_and_times(recording_with_audio, segmenter, tmp_path):
    options = {"start_seconds": 0.32, "duration_seconds": 0.19, "log": "log.jsonl"}
    summary = streamseg.run(recording_with_audio, "o.mp4", segmenter=segmenter, **options)
    assert [line["frame"] for line in read_log(tmp_path / "log.jsonl")] == [8, 9, 10, 11, 12]
    assert (summary["frames_read"], summary["frames_written"], summary["in_body_seconds"]) == (5, 5, 0.08)
    assert sum(interval["frames"] for interval in summary["unanalysed"]) == len(IN_BODY) - 5
    assert read_video("o.mp4")[0][0] == pytest.approx(0, abs=0.03)
    with av.open("o.mp4") as container:
        assert next(container.decode(audio=0)).time == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--start", "5"], "after the last frame"),
        (["--start", "inf"], "start must be"),
        (["--anonymize", "--no-body-filter"], "needs the body filter"),
        (["--anonymize", "--crop", "none"], "needs a crop"),
    ],
)
def test_run_rejects_invalid_options(recording, cli, flags, message):
    status, _, error = cli("run", shutil.copy(recording, "exam.mp4"), "--engine", "cpu", *flags)
    assert status == 2 and message in error
