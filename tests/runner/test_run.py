"""`run` and the Python API on well-formed and on bad input."""

import json
import subprocess
import sys
import threading
from fractions import Fraction

import cv2
import numpy as np
import pytest
from PIL import Image

import streamseg
from streamseg import StreamsegError
from streamseg.sources import open_source
from streamseg.system.files import write_incrementally
from tests.helpers.media import (
    compute_mask_dice,
    get_synthetic_colon,
    read_log,
    read_masks,
    read_video,
    write_clip,
)


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "exam.mp4")


def test_run_writes_every_output(cli, clip, tmp_path):
    video, masks, log, summary = (tmp_path / "new" / name for name in ("o.mp4", "masks", "l.jsonl", "s.json"))
    assert cli("run", clip, "-o", video, "--masks", masks, "--log", log, "--summary", summary)[:2] == (0, "")

    assert sorted(path.name for path in masks.iterdir()) == [f"{index:06}.png" for index in range(12)]
    assert set(np.unique(Image.open(masks / "000000.png"))) == {0, 255}
    target_masks = [get_synthetic_colon(320, 256).render(1 + index / 25)[1] for index in range(12)]
    assert compute_mask_dice(read_masks(masks), target_masks) > 0.85

    for index, (line, mask) in enumerate(zip(read_log(log), read_masks(masks), strict=True)):
        assert (line["frame"], line["pts_seconds"], line["analysed"]) == (
            index,
            pytest.approx(index / 25),
            True,
        )
        assert [(detections["id"], detections["area_pixels"]) for detections in line["detections"]] == [
            (1, mask.sum())
        ]

    report = json.loads(summary.read_text())
    assert (report["frames_read"], report["frames_analysed"], report["frames_written"]) == (12, 12, 12)
    assert report["model"] == "polyp-fast" and report["parameters"] > 1e6 and report["fps"] > 0
    assert 0 < report["latency_ms"]["p50"] <= report["latency_ms"]["p99"] <= report["latency_ms"]["max"]
    assert [seconds for seconds, _ in read_video(video)] == [seconds for seconds, _ in read_video(clip)]
    assert len(list(video.parent.iterdir())) == 4


def test_stream_reads_image_directory_in_numeric_order(segmenter, tmp_path):
    for number in (10, 2, 1):
        Image.fromarray(get_synthetic_colon(320, 256).render(number / 25)[0]).save(
            tmp_path / f"frame{number}.jpg"
        )
    (tmp_path / "._frame1.jpg").write_bytes(b"resource fork")
    (tmp_path / "Thumbs.db").write_bytes(b"thumbnails")
    results = list(segmenter.stream(tmp_path, fps=29.97))
    assert [result.frame.name for result in results] == ["frame1", "frame2", "frame10"]
    assert results[1].frame.pts == Fraction(1001, 30000)


def test_run_keeps_stems_of_stills_and_isolates_them(cli, segmenter, tmp_path):
    images = {
        "a.b": get_synthetic_colon(321, 255).render(2)[0],
        "größe": get_synthetic_colon(500, 400).render(3)[0],
    }
    (tmp_path / "in").mkdir()
    for stem, rgb in images.items():
        Image.fromarray(rgb).save(tmp_path / "in" / f"{stem}.png")
    assert (
        cli("run", tmp_path / "in", "--stills", "--masks", tmp_path / "m", "-o", tmp_path / "overlays")[0]
        == 0
    )
    for stem, rgb in images.items():
        assert (
            compute_mask_dice(np.asarray(Image.open(tmp_path / "m" / f"{stem}.png")) > 0, segmenter(rgb).mask)
            > 0.999
        )
        assert Image.open(tmp_path / "overlays" / f"{stem}.png").size == rgb.shape[1::-1]
    assert cli("run", tmp_path / "in" / "a.b.png", "-o", tmp_path / "one.jpg")[0] == 0
    assert Image.open(tmp_path / "one.jpg").size == (321, 255)


@pytest.mark.parametrize("options", [[], ["--duration", 0.06]])
def test_run_continues_after_unreadable_image(options, cli, tmp_path):
    (directory := tmp_path / "photos").mkdir()
    for name in "abcd":
        Image.fromarray(get_synthetic_colon(96, 80).render(2)[0]).save(directory / f"{name}.png")
    for name in "ac":
        (directory / f"{name}.png").write_text("not an image")
    status, _, message = cli("run", directory, "--stills", "--masks", tmp_path / "masks", *options)
    assert status == 1 and "a.png" in message and "c.png" in message
    assert {path.name for path in (tmp_path / "masks").iterdir()} == {"b.png", "UNFINISHED"} | (
        set() if options else {"d.png"}
    )


def test_segmenter_returns_masks_in_monitor_coordinates(segmenter):
    rgb, target_mask = get_synthetic_colon(500, 400).render(2)
    padding = ((30, 70), (380, 20))
    result = segmenter(np.pad(rgb, (*padding, (0, 0)), constant_values=12))
    assert compute_mask_dice(result.mask, np.pad(target_mask, padding)) > 0.85
    assert compute_mask_dice(result.probability > segmenter.settings.threshold, result.mask) > 0.99
    assert result.region.x > 350


@pytest.mark.parametrize("realtime", [False, True])
def test_run_crops_monitor_and_blanks_name(realtime, segmenter, tmp_path):
    (directory := tmp_path / "frames").mkdir()
    padding = ((0, 0), (200, 0))
    rgb, target_mask = get_synthetic_colon(320, 256).render(2)
    screen = np.pad(rgb, (*padding, (0, 0)), constant_values=12)
    cv2.putText(screen, "DOE, JANE", (10, 40), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255))
    for index in range(10):
        Image.fromarray(screen).save(directory / f"{index}.png")
    options = {"masks": tmp_path / "masks", "realtime": realtime, "fps": 5, "blank_outside": True}
    streamseg.run(directory, tmp_path / "o.mp4", segmenter=segmenter, **options)
    assert compute_mask_dice(read_masks(tmp_path / "masks")[-1], np.pad(target_mask, padding)) > 0.85
    for _, predicted_mask in read_video(tmp_path / "o.mp4"):
        assert predicted_mask[28:50, 10:190, 2].max() < 60 < predicted_mask[:, 220:, 0].mean()


def test_stream_stops_threads_when_loop_exits(segmenter, tmp_path):
    for _ in segmenter.stream(write_clip(tmp_path / "long.mp4", 60)):
        break
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("streamseg-")]


def test_force_deletes_stale_masks_of_same_source(segmenter, clip, tmp_path):
    streamseg.run(clip, masks=tmp_path / "m", segmenter=segmenter)
    (tmp_path / "m" / "20240301.png").touch()
    streamseg.run(clip, masks=tmp_path / "m", force=True, segmenter=segmenter, duration_seconds=0.11)
    assert {path.stem for path in (tmp_path / "m").iterdir()} == {"000000", "000001", "000002", "20240301"}


def make_bad_input(kind, directory, clip):
    path = directory / "bad.mp4"
    if kind == "directory":
        path.mkdir()
    elif kind == "cut image":
        path = path.with_suffix(".jpg")
        Image.fromarray(get_synthetic_colon(320, 256).render(0)[0]).save(path)
        path.write_bytes(path.read_bytes()[:2000])
    elif kind != "missing":
        path.write_bytes(
            {
                "empty": b"",
                "text": b"patient list\n" * 200,
                "cut": clip.read_bytes()[:9000],
                "playlist": f"ffconcat version 1.0\nfile {clip.name}\n".encode(),
            }[kind]
        )
    return path


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("missing", "does not exist"),
        ("empty", "is empty"),
        ("text", "not a video"),
        ("playlist", "not a video"),
        ("cut", "is truncated"),
        ("cut image", "truncated"),
        ("directory", "no images"),
    ],
)
def test_run_rejects_bad_input_without_output(cli, segmenter, clip, tmp_path, kind, cause):
    segmenter.engine()
    code, _, message = cli("run", make_bad_input(kind, tmp_path, clip), "-o", tmp_path / "out.mp4")
    assert code == 1 and cause in message and "bad." in message and message.count("\n") == 1
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {}), ("a.asf", {})]
)
def test_run_keeps_partial_output_of_truncated_file(cli, tmp_path, name, options):
    path = write_clip(tmp_path / name, 30, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    code, _, message = cli("run", path, "-o", tmp_path / "out.mp4")
    assert code == 1 and "is truncated" in message and "out.partial.mp4" in message
    assert not (tmp_path / "out.mp4").exists() and 5 < len(read_video(tmp_path / "out.partial.mp4")) < 25


def test_run_marks_report_and_summary_of_truncated_recording(cli, tmp_path):
    path = write_clip(tmp_path / "a.mkv", 30)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    report, summary_path = tmp_path / "r.html", tmp_path / "s.json"
    options = ["-o", tmp_path / "o.mp4", "--log", tmp_path / "l.jsonl", "--report", report]
    code, _, message = cli("run", path, *options, "--summary", summary_path)
    summary, html = json.loads(summary_path.read_text()), report.read_text()
    frame_count = len(read_log(tmp_path / "l.partial.jsonl"))
    assert code == 1 and "is truncated" in message and "r.html" in message
    assert summary["end_reason"] == "truncated" and summary["cut_short"] and not summary["interrupted"]
    assert summary["findings"] and summary["frames_analysed"] == frame_count
    assert summary["stopped_at_seconds"] == pytest.approx(frame_count / 25)
    assert summary["unanalysed"][-1]["frames"] == 30 - frame_count
    assert "truncated" in html and 'src="o.partial.mp4"' in html and "Every frame" not in html

    report.write_text("earlier report")
    assert cli("run", path, *options, "--force")[0] == 1
    assert report.read_text() == "earlier report"
    assert 'src="o.partial2.mp4"' in (tmp_path / "r.partial.html").read_text()


def test_run_marks_report_after_unreadable_image(cli, tmp_path):
    (directory := tmp_path / "images").mkdir()
    Image.fromarray(get_synthetic_colon(96, 80).render(2)[0]).save(directory / "1.png")
    (directory / "2.png").write_text("not an image")
    assert cli("run", directory, "--report", tmp_path / "r.html")[0] == 1
    html = (tmp_path / "r.html").read_text()
    assert "could not be read" in html and "Every frame" not in html


@pytest.mark.parametrize("option", ["-o", "--log", "--summary"])
def test_run_replaces_output_only_with_force_and_never_input(cli, clip, tmp_path, option):
    existing, link, original = tmp_path / "old.mp4", tmp_path / "link.mp4", clip.read_bytes()
    existing.write_text("precious")
    link.hardlink_to(clip)
    code, _, message = cli("run", clip, option, existing)
    assert code == 1 and "--force" in message and existing.read_text() == "precious"
    assert cli("run", clip, option, existing, "--force")[0] == 0 and existing.read_bytes() != b"precious"
    for path in (clip, link):
        code, _, message = cli("run", clip, option, path, "--force")
        assert code == 1 and "input" in message and clip.read_bytes() == original


def test_run_never_writes_masks_over_frames(cli, tmp_path):
    Image.fromarray(get_synthetic_colon(320, 256).render(0)[0]).save(tmp_path / "1.png")
    code, _, message = cli("run", tmp_path, "--masks", tmp_path, "--force")
    assert code == 1 and "input" in message and Image.open(tmp_path / "1.png").mode == "RGB"


def test_run_keeps_earlier_partial_recording(cli, clip, tmp_path):
    (tmp_path / "out.partial.mp4").write_text("the only copy")
    assert cli("run", clip, "-o", tmp_path / "out.mp4")[0] == 0
    assert (tmp_path / "out.partial.mp4").read_text() == "the only copy"


def test_run_keeps_output_created_concurrently(tmp_path):
    with (
        pytest.raises(StreamsegError, match="another process wrote"),
        write_incrementally(tmp_path / "a.mp4") as partial,
    ):
        partial.write_text("ours")
        (tmp_path / "a.mp4").write_text("theirs")
    assert (partial.read_text(), (tmp_path / "a.mp4").read_text()) == ("ours", "theirs")


def test_run_replaces_output_only_on_completion_and_keeps_mode(segmenter, clip, tmp_path):
    output = tmp_path / "o.mp4"
    output.write_text("whole")
    output.chmod(0o600)
    source = open_source(clip, fps=1, realtime=True, live=False)
    threading.Timer(2, source.stop).start()
    with pytest.raises(StreamsegError, match="stopped"):
        streamseg.run(source, output, force=True, segmenter=segmenter)
    assert output.read_text() == "whole"
    summary = streamseg.run(clip, output, force=True, segmenter=segmenter, duration_seconds=0.19)
    assert (summary["frames_read"], len(read_video(output)), output.stat().st_mode & 0o777) == (5, 5, 0o600)


@pytest.mark.parametrize("name", ["exam.mp4", "exam.ts", "exam.dcm"])
def test_run_rejects_directory_with_video_and_images(cli, name, tmp_path):
    (tmp_path / name).touch()
    Image.fromarray(get_synthetic_colon(320, 256).render(0)[0]).save(tmp_path / "IMG001.jpg")
    code, _, message = cli("run", tmp_path)
    assert code == 1 and name in message
    assert cli("run", tmp_path, "--stills", "-o", tmp_path / "case 2024.03.01")[0] == 0
    assert (tmp_path / "case 2024.03.01" / "IMG001.png").exists()


@pytest.mark.parametrize("command", ["run", "bench", "eval"])
def test_error_redacts_password_of_url(cli, command):
    code, _, message = cli(command, "rtsp:/admin:hunter2@127.0.0.1:9/s")
    assert code == 1 and "hunter2" not in message


def test_run_names_unwritable_output_and_invalid_model(cli, clip):
    code, _, message = cli("run", clip, "-o", clip / "out.mp4")
    assert code == 1 and "cannot write" in message
    code, _, message = cli("run", clip, "--model", clip)
    assert code == 1 and "not a streamseg model" in message


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["--model", "yolo"], "polyp-fast"),
        (["--engine", "tpu"], "reference"),
        (["--threshold", "1.5"], "between 0 and 1"),
        (["--sensitivity", "nan"], "from 0 to 1"),
        (["--crop", "1,2,3"], "X,Y,W,H"),
        (["--fps", "0"], "fps"),
        (["-o", "out.gif"], ".mkv"),
        (["--log", "x.json", "--summary", "x.json"], "two outputs"),
        (["--blank-outside", "--crop", "none"], "needs a crop"),
        (["-o", "-"], "standard output"),
        (["--serve", "http"], "PORT"),
    ],
    ids=str,
)
def test_cli_exits_2_and_lists_valid_values(cli, clip, arguments, hint):
    code, _, message = cli("run", clip, *arguments)
    assert code == 2 and hint in message


def list_loaded_modules(*arguments):
    script = "import atexit, sys, streamseg.cli as c; atexit.register(lambda: print(*sys.modules)); c.main()"
    return set(
        subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)], text=True).split()
    )


def test_help_imports_no_heavy_library():
    assert not list_loaded_modules("--help") & {"torch", "openvino", "av", "cv2", "numpy"}


def test_warm_run_imports_neither_torch_nor_other_jobs(segmenter, clip):
    segmenter.engine()
    loaded = list_loaded_modules("run", clip, "--engine", "cpu")
    assert "openvino" in loaded
    assert not loaded & {"torch", "openvino_telemetry", "streamseg.training", "streamseg.evaluation"}
