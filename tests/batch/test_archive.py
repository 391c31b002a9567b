import csv
import json
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock

import streamseg
from streamseg.batch import worker
from streamseg.batch.archive import run_batch
from streamseg.inference.engine import load_engine
from streamseg.models.file import save_model
from tests.helpers.clips import WAIT_SECONDS, find_log_writer, read_files, start_batch, write_clip
from tests.helpers.media import wait_until

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="finds workers through /proc")


@pytest.fixture(scope="module")
def clip(tmp_path_factory, segmenter):
    segmenter.engine()  # compiled once, rather than by each worker
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4")


@pytest.fixture
def archive(tmp_path, clip):
    for name in ("a", "b"):
        (tmp_path / "in" / name).mkdir(parents=True)
        shutil.copy(clip, tmp_path / "in" / name / "exam.mp4")
    return tmp_path / "in"


@pytest.fixture
def batch(monkeypatch):
    """Gives each video's status. The worker's own code runs in this process, which saves starting one."""
    monkeypatch.setenv("STREAMSEG_THREADS", "1")
    monkeypatch.setattr(
        "streamseg.batch.archive.run_locally", lambda jobs, _: (worker.process_job(job, 1) for job in jobs)
    )
    return lambda *paths, **options: [outcome.status for outcome in run_batch(*paths, **options)]


def test_batch_reports_have_distinct_titles_and_link_to_index(batch, archive, tmp_path):
    batch(archive, tmp_path / "out")
    for name in "ab":
        report = (tmp_path / "out" / name / "exam.mp4.report.html").read_text(encoding="utf-8")
        assert f"<title>Review of {name}/exam.mp4</title>" in report and 'href="../index.html"' in report


def read_index(directory):
    with (directory / "index.csv").open(encoding="utf-8") as file:
        return {row["video"]: row for row in csv.DictReader(file)}


def test_batch_isolates_failed_video_and_matches_run(cli, archive, tmp_path, segmenter):
    (archive / "=<b>bad.mp4").write_text("not a video")
    (archive / "gone.mp4").symlink_to("nowhere")
    output_directory = archive / "out"
    status, _, stderr = cli("batch", archive, "-o", output_directory, "--masks", "--workers", 2)
    assert status == 1 and "2 of 4 videos failed" in stderr
    rows = read_index(output_directory)
    assert [row["status"] for row in rows.values()] == ["failed", "done", "done", "failed"]
    assert "not a video" in rows["'=<b>bad.mp4"]["cause"]
    html = (output_directory / "index.html").read_text(encoding="utf-8")
    assert "=&lt;b&gt;bad.mp4" in html and "not a video" in html and 'href="a/exam.mp4.report.html"' in html

    single_run = streamseg.run(archive / "a/exam.mp4", masks=tmp_path / "masks", segmenter=segmenter)
    for name in ("a/exam.mp4", "b/exam.mp4"):
        assert all((output_directory / rows[name][kind]).is_file() for kind in ("report", "overlay", "log"))
        assert (
            json.loads((output_directory / rows[name]["summary"]).read_text())["findings"]
            == single_run["findings"]
        )
        assert read_files(output_directory / f"{name}.masks", "*") == read_files(tmp_path / "masks", "*")

    (archive / "gone.mp4").unlink()
    shutil.copy(archive / "a/exam.mp4", archive / "=<b>bad.mp4")
    status, _, stderr = cli("batch", archive, "-o", output_directory, "--masks")
    assert status == 0 and "1 done, 2 unchanged" in stderr


def test_batch_reprocesses_only_missing_or_changed_videos(batch, archive, tmp_path, segmenter):
    output_directory = tmp_path / "out"
    assert batch(archive, output_directory) == ["done", "done"]
    assert batch(archive, output_directory, engine="cpu") == ["unchanged", "unchanged"]
    (output_directory / "a/exam.mp4.report.html").unlink()
    assert batch(archive, output_directory) == ["done", "unchanged"]
    os.truncate(output_directory / "b/exam.mp4.overlay.mp4", 100)
    assert batch(archive, output_directory) == ["unchanged", "done"]
    write_clip(archive / "a/exam.mp4", 3)
    assert batch(archive, output_directory) == ["done", "unchanged"]
    (output_directory / ".streamseg/b/exam.mp4.json").write_text("")
    assert batch(archive, output_directory) == ["unchanged", "done"]
    assert batch(archive.rename(tmp_path / "moved"), output_directory) == ["unchanged", "unchanged"]

    one, options = tmp_path / "moved/a", {}
    assert batch(one, tmp_path / "one") == ["done"]
    for change in ({"threshold": 0.7}, {"box": True}, {"fps": 10}, {"masks": True}):
        options |= change
        assert batch(one, tmp_path / "one", **options) == ["done"]
        assert batch(one, tmp_path / "one", **options) == ["unchanged"]
    assert batch(one, tmp_path / "one", force=True, **options) == ["done"]


def test_worker_loads_engine_once(batch, archive, tmp_path, monkeypatch):
    loads = []
    monkeypatch.setattr(
        "streamseg.segmenter.load_engine", lambda *requested: loads.append(1) or load_engine(*requested)
    )
    assert batch(archive, tmp_path / "out") == ["done", "done"]
    assert len(loads) == 1


def test_batch_reprocesses_after_weights_or_engine_change(archive, tmp_path, segmenter, monkeypatch, batch):
    batch(archive, tmp_path / "out")
    model = segmenter.model
    groups = {group: model.read_arrays(group) for group in ("weights", "steps")}
    other = save_model(tmp_path / "other.safetensors", replace(model.spec, description="other"), groups)
    # Nothing is run, so a video that would be redone stays waiting.
    monkeypatch.setattr("streamseg.batch.archive.run_locally", lambda *_: (none for none in ()))
    assert batch(archive, tmp_path / "out", model=other.path) == ["waiting", "waiting"]
    assert batch(archive, tmp_path / "out", engine="reference") == ["waiting", "waiting"]
    assert batch(archive, tmp_path / "out", model=model.path) == ["unchanged", "unchanged"]


def test_batch_requires_force_for_foreign_files(batch, archive, tmp_path):
    output_directory = tmp_path / "out"
    assert batch(archive / "a", output_directory) == ["done"]
    before = read_files(output_directory, "exam.mp4.[lors]*")
    assert batch(archive / "b", output_directory) == ["failed"]
    assert "would replace those of exam.mp4" in read_index(output_directory)["exam.mp4"]["cause"]
    assert read_files(output_directory, "exam.mp4.[lors]*") == before

    (output_directory / "a").mkdir()
    (output_directory / "a/exam.mp4.report.html").write_text("mine")
    assert batch(archive, output_directory) == ["failed", "done"]
    assert (output_directory / "a/exam.mp4.report.html").read_text() == "mine"
    assert batch(archive, output_directory, force=True) == ["done", "done"]

    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(streamseg.StreamsegError, match="--force"):
        batch(archive, tmp_path)
    with (
        FileLock(output_directory / ".streamseg/.lock"),
        pytest.raises(streamseg.StreamsegError, match="another batch"),
    ):
        batch(archive, output_directory)


@pytest.mark.parametrize(
    "invalid_options",
    [["--engine", "x"], ["--ray", "x"], ["--fps", "0"], ["--crop", "none", "--blank-outside"]],
)
def test_batch_rejects_invalid_options_before_writing(cli, archive, tmp_path, invalid_options):
    assert cli("batch", archive, "-o", tmp_path / "out", *invalid_options)[0] == 2
    assert not (tmp_path / "out").exists()


@on_linux
def test_batch_fails_video_after_repeated_worker_crashes(archive, tmp_path):
    write_clip(archive / "long.mp4", 300)
    output_directory, killed = tmp_path / "out", []
    with start_batch(archive, "-o", output_directory, "--workers", 1) as batch:
        for _ in range(3):
            killed.append(
                wait_until(
                    lambda: find_log_writer(output_directory / "long.mp4.log.jsonl", killed), WAIT_SECONDS
                )
            )
            os.kill(killed[-1], signal.SIGKILL)
        assert batch.wait(120) == 1
    assert [row["status"] for row in read_index(output_directory).values()] == ["done", "done", "failed"]
    assert "died 3 times" in read_index(output_directory)["long.mp4"]["cause"]


@on_linux
@pytest.mark.parametrize("stop_signal", ["SIGINT", "SIGKILL"])
def test_batch_terminates_workers_on_signal_and_resumes(batch, tmp_path, stop_signal):
    video, output_directory = write_clip(tmp_path / "long.mp4", 150), tmp_path / "out"
    with start_batch(video, "-o", output_directory) as stopped:
        pid = wait_until(lambda: find_log_writer(output_directory / "long.mp4.log.jsonl"), WAIT_SECONDS)
        stopped.send_signal(signal.Signals[stop_signal])
        stderr = stopped.communicate(timeout=60)[1]
    wait_until(lambda: not list(Path(f"/proc/{pid}/fd").glob("*")), WAIT_SECONDS)
    assert not (output_directory / "long.mp4.summary.json").exists()
    if stop_signal == "SIGINT":
        assert (stopped.returncode, stderr) == (
            1,
            "streamseg: stopped early; the same command does the rest\n",
        )
        assert read_index(output_directory)["long.mp4"]["status"] == "waiting"
    assert batch(video, output_directory) == ["done"]
    assert not list(output_directory.glob("*partial*"))


def test_index_keeps_other_rows_after_retry(batch, archive, tmp_path, clip):
    output_directory = tmp_path / "out"
    for name in ("a/retried.mp4", "b/broken.mp4"):
        (archive / name).write_text("not a video")
    assert batch(archive, output_directory) == ["done", "failed", "failed", "done"]
    expected_rows = read_index(output_directory)
    shutil.copy(clip, archive / "a/retried.mp4")
    assert batch(archive / "a/retried.mp4", output_directory) == ["done"]
    rows = read_index(output_directory)
    assert list(rows) == list(expected_rows) and rows.pop("a/retried.mp4")["status"] == "done"
    assert rows.items() <= expected_rows.items()


def test_index_holds_no_absolute_path(batch, tmp_path):
    (directory := tmp_path / "Jane Doe").mkdir()
    (directory / "broken.mp4").write_text("not a video")
    (directory / "gone.mp4").symlink_to("nowhere")
    assert batch(directory, tmp_path / "out") == ["failed", "failed"]
    for name in ("index.html", "index.csv"):
        text = (tmp_path / "out" / name).read_text(encoding="utf-8")
        assert "broken.mp4 is not a video" in text and tmp_path.name not in text and "Doe" not in text


def test_batch_reads_any_video_and_lists_skipped_files(batch, tmp_path, clip):
    (directory := tmp_path / "in").mkdir()
    for name in ("IM0001", "a.3gp", "b.m2t", "c.bin", ".hidden.mp4"):
        shutil.copy(clip, directory / name)
    for name in ("notes.txt", "scan.pdf", "snapshot.jpg"):
        (directory / name).write_text("patient list\n" * 200)
    assert batch(directory, directory / "out") == ["done"] * 4
    assert batch(directory, directory / "out") == ["unchanged"] * 4
    skipped = {name for name, row in read_index(directory / "out").items() if row["status"] == "skipped"}
    assert skipped == {".", ".hidden.mp4", "notes.txt", "scan.pdf"}
    assert "scan.pdf" in (directory / "out/index.html").read_text(encoding="utf-8")


def test_batch_deletes_stale_masks_of_shortened_video(batch, tmp_path):
    video, masks = write_clip(tmp_path / "exam.mp4"), tmp_path / "out/exam.mp4.masks"
    batch(video, tmp_path / "out", masks=True)
    (masks / "000005.png").write_bytes(b"written by a version without source identifiers")
    assert batch(write_clip(video, 3), tmp_path / "out", masks=True) == ["done"]
    assert sorted(path.stem for path in masks.iterdir()) == ["000000", "000001", "000002"]


def test_index_links_partial_report_of_failed_video(batch, archive, tmp_path):
    truncated = write_clip(archive / "truncated.mkv", 30)
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size // 2])
    (archive / "empty.mp4").touch()
    output_directory = tmp_path / "out"
    for inputs in (archive, archive / "a"):  # the link outlasts a command on other videos
        batch(inputs, output_directory)
        rows = read_index(output_directory)
        assert rows["truncated.mkv"]["status"] == rows["empty.mp4"]["status"] == "failed"
        assert (output_directory / rows["truncated.mkv"]["report"]).is_file()
        assert not rows["empty.mp4"]["report"]
        assert 'href="truncated.mkv.report.html"' in (output_directory / "index.html").read_text()


def test_batch_writes_subtitles_in_place_of_video(batch, clip, tmp_path):
    assert batch(clip, tmp_path, subtitles=True) == ["done"]
    assert batch(clip, tmp_path, subtitles=True) == ["unchanged"]
    assert read_index(tmp_path)["clip.mp4"]["overlay"] == "clip.mp4.overlay.ass"
    assert "Dialogue" in (tmp_path / "clip.mp4.overlay.ass").read_text()
    assert not (tmp_path / "clip.mp4.overlay.mp4").exists()
    assert batch(clip, tmp_path) == ["done"]
    assert read_index(tmp_path)["clip.mp4"]["overlay"] == "clip.mp4.overlay.mp4"
