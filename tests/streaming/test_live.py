"""Live sources against real senders on loopback, and what is left after a stop or a crash."""

import json
import resource
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from itertools import groupby, islice
from pathlib import Path

import av
import pytest

import streamseg
from streamseg import StreamsegError
from streamseg.sources import open_source
from streamseg.video import endpoints, live_source
from tests.helpers.media import (
    STREAMSEG,
    find_free_port,
    needs_ffmpeg,
    read_log,
    read_video,
    run_ffmpeg,
    start_process,
    wait_until,
    write_clip,
)

pytestmark = needs_ffmpeg

SYSTEM_PYTHON = "/usr/bin/python3"


@pytest.fixture(scope="module")
def clip(tmp_path_factory, segmenter):
    segmenter.engine()  # so that no subprocess has to compile it
    return write_clip(tmp_path_factory.mktemp("live") / "clip.mp4", 50)


def start_sender(clip, target, **keywords):
    arguments = ["-v", "quiet", "-nostdin", "-re", "-stream_loop", "-1"]
    return start_process("ffmpeg", *arguments, "-i", clip, "-c", "copy", "-f", "mpegts", target, **keywords)


def is_listening(port):
    """Without connecting: FFmpeg serves only its first client."""
    return f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()


@contextmanager
def start_tcp_sender(clip, port):
    with start_sender(clip, f"tcp://127.0.0.1:{port}?listen=1") as process:
        wait_until(lambda: is_listening(port))
        yield process


def assert_polyp_detected(segmenter, url):
    with closing(segmenter.stream(url)) as stream:
        assert next(result for result in islice(stream, 500) if result.analysed).detections


def test_live_run_reads_udp(segmenter, clip):
    url = f"udp://127.0.0.1:{find_free_port()}"
    with start_sender(clip, f"{url}?pkt_size=1316"):
        assert_polyp_detected(segmenter, url)


def test_live_run_reads_rtsp_and_redacts_password(cli, clip, tmp_path):
    server = [SYSTEM_PYTHON, Path(__file__).parents[1] / "helpers" / "rtsp_server.py"]
    if (
        not Path(SYSTEM_PYTHON).exists()
        or subprocess.run([*server, "--check"], capture_output=True).returncode
    ):
        pytest.skip("needs GStreamer's RTSP server (gir1.2-gst-rtsp-server-1.0, python3-gi)")
    port = find_free_port()
    outputs = ["-o", tmp_path / "o.mp4", "--log", tmp_path / "l.jsonl", "--summary", tmp_path / "s.json"]
    with start_process(*server, clip, port, "nurse", "hunter2"):
        wait_until(lambda: is_listening(port))
        code, _, error = cli("run", f"rtsp://nurse:hunter3@127.0.0.1:{port}/scope")
        assert code == 1 and "401" in error and "hunter" not in error
        code, _, message = cli(
            "run", f"rtsp://nurse:hunter2@127.0.0.1:{port}/scope", "--no-live", "--duration", 1, *outputs
        )
    assert code == 0 and "hunter" not in message
    assert sum(bool(line["detections"]) for line in read_log(tmp_path / "l.jsonl")) >= 20
    assert not any(b"hunter" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    "rest",
    [
        "me:hunter2@camera:554/live",
        "me:hun@ter/2#@camera:554/live",
        "camera:554/user=me&password=hunter2",
        "camera:554?password=a@hunter2",
        "me:hunter2&x=1@camera:554/live",
        "me:1234&x=1@camera:554/live",
    ],
)
def test_endpoint_name_holds_only_host(rest):
    endpoint = endpoints.create_network_endpoint(f"rtsp://{rest}")
    assert endpoint.name in {"rtsp://camera:554", "rtsp://…"} and "hun" not in repr(endpoint)


def test_live_run_shows_no_signal_and_reconnects_at_another_size(segmenter, clip, tmp_path):
    port, wider = find_free_port(), write_clip(tmp_path / "wider.mp4", 25, (400, 256))
    partial_log = tmp_path / "l.partial.jsonl"

    def count(state):
        return partial_log.exists() and partial_log.read_text().count(state)

    with start_tcp_sender(clip, port) as first:
        source = open_source(f"tcp://127.0.0.1:{port}")
        options = {"output": tmp_path / "o.mp4", "log": tmp_path / "l.jsonl", "segmenter": segmenter}
        runner = threading.Thread(target=streamseg.run, args=[source], kwargs=options)
        runner.start()
        try:
            wait_until(lambda: count("\n") > 20)
            first.kill()
            wait_until(lambda: count('"signal": false') > 3)
            with start_tcp_sender(wider, port):
                before = count('"signal": true')
                wait_until(lambda: count('"signal": true') > before + 20)
                source.stop()
        finally:
            source.stop()
            runner.join()

    lines = [line for line in read_log(tmp_path / "l.jsonl") if not line.get("dropped")]
    assert [state for state, _ in groupby(line["signal"] for line in lines)][:3] == [True, False, True]
    frames = read_video(tmp_path / "o.mp4")
    assert [seconds for seconds, _ in frames] == pytest.approx(
        [line["pts_seconds"] for line in lines], abs=1e-3
    )
    for line, (_, rgb) in zip(lines, frames, strict=True):
        assert rgb.shape == (256, 320, 3) and (rgb[100:200, 100:200].mean() > 40) == line["signal"]
        assert line["signal"] or not line["analysed"]


def test_live_run_fails_on_refused_connection(cli):
    code, _, message = cli("run", f"tcp://127.0.0.1:{find_free_port()}")
    assert code == 1 and "refused" in message


def test_live_run_fails_on_silent_sender(cli):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        code, _, message = cli("run", f"rtsp://127.0.0.1:{silent.getsockname()[1]}/scope")
    assert code == 1 and ("timed out" in message or "no video" in message)


def test_live_run_fails_on_missing_camera(cli):
    code, _, message = cli("run", "camera:no such card")
    assert code == 1 and "no camera" in message
    assert cli("cameras")[0] == 0


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp4", "session.sdp"])
def test_run_opens_no_playlist_address(name, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        playlist = (
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://127.0.0.1:{port}/a.ts\n#EXT-X-ENDLIST\n"
        )
        session = f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 33\n"
        (tmp_path / name).write_text(session if name.endswith("sdp") else playlist)
        with pytest.raises(StreamsegError, match="not a video"):
            open_source(tmp_path / name)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("stop_signal", ["redirect", "pipe"])
def test_run_analyses_every_frame_of_recording_on_stdin(stop_signal, clip, tmp_path):
    stream = write_clip(tmp_path / ("clip.ts" if stop_signal == "pipe" else "clip.mp4"), 30)
    command = [*STREAMSEG, "run", "-", "--summary", tmp_path / "s.json"]
    if stop_signal == "pipe":
        subprocess.run(command, input=stream.read_bytes(), check=True)
    else:
        with stream.open("rb") as file:
            subprocess.run(command, stdin=file, check=True)
    assert json.loads((tmp_path / "s.json").read_text())["frames_analysed"] == 30


def test_realtime_run_keeps_frame_rate_and_saves_only_analysed_masks(segmenter, clip, tmp_path):
    summary = streamseg.run(
        clip, masks=tmp_path / "m", log=tmp_path / "l", realtime=True, segmenter=segmenter
    )
    assert summary["live"] and summary["frames_read"] == 50 and summary["fps"] < 26
    analysed = [f"{line['frame']:06}.png" for line in read_log(tmp_path / "l") if line["analysed"]]
    assert sorted(path.name for path in (tmp_path / "m").iterdir()) == analysed


def test_live_run_writes_late_analyses_to_every_output(segmenter, clip, tmp_path):
    """At 1000 frames a second, inference takes longer than a frame interval."""
    outputs = {"masks": tmp_path / "m", "log": tmp_path / "l.jsonl", "report": tmp_path / "r.html"}
    summary = streamseg.run(clip, realtime=True, fps=1000, segmenter=segmenter, **outputs)
    lines = read_log(outputs["log"])
    assert [line["frame"] for line in lines] == list(range(50)) and lines[-1]["analysed"]
    analysed_names = [line["name"] for line in lines if line["analysed"]]
    assert sorted(path.stem for path in outputs["masks"].glob("*.png")) == analysed_names
    assert summary["frames_analysed"] == len(analysed_names) == 50 - summary["frames_skipped"]
    detection_count = sum(len(line["detections"]) for line in lines)
    assert sum(finding["frames"] for finding in summary["findings"]) == detection_count > 0
    assert 'id="images-1"' in outputs["report"].read_text()


@contextmanager
def start_pipe_recording(clip, directory, name):
    """A live run that has been going for three seconds of video."""
    command = [
        *STREAMSEG,
        "run",
        "-",
        "-o",
        directory / name,
        "--log",
        directory / "l.jsonl",
        "--masks",
        directory / "m",
    ]
    log = directory / "l.partial.jsonl"
    with (
        start_sender(clip, "-", stdout=subprocess.PIPE) as sender,
        start_process(*command, stdin=sender.stdout) as process,
    ):
        wait_until(lambda: log.exists() and log.read_text().count("\n") > 75)
        yield process, sender


@pytest.mark.parametrize(("number", "stalled"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_live_run_finishes_recording_on_signal(number, stalled, clip, tmp_path):
    with start_pipe_recording(clip, tmp_path, "o.mp4") as (process, sender):
        if stalled:
            sender.send_signal(signal.SIGSTOP)
            time.sleep(0.3)
        process.send_signal(number)
        assert process.wait(20) == 0
    written = [line for line in read_log(tmp_path / "l.jsonl") if not line.get("dropped")]
    assert len(read_video(tmp_path / "o.mp4")) == len(written)
    assert not list(tmp_path.glob("*partial*")) and not (tmp_path / "m" / "UNFINISHED").exists()


def test_file_run_keeps_frames_and_exits_1_on_signal(clip, tmp_path):
    outputs = ["-o", tmp_path / "o.mp4", "--summary", tmp_path / "s.json"]
    with start_process(*STREAMSEG, "run", clip, "--fps", 2, "--realtime", "--no-live", *outputs) as process:
        wait_until((tmp_path / "o.partial.mp4").exists)
        time.sleep(1.5)
        process.terminate()
        assert process.wait(20) == 1
    summary = json.loads((tmp_path / "s.json").read_text())
    assert (
        summary["interrupted"] and 0 < summary["frames_written"] == len(read_video(tmp_path / "o.mp4")) < 50
    )


def get_playable_seconds(path):
    seconds = 0
    with av.open(path) as container:
        try:
            for frame in container.decode(video=0):
                seconds = frame.time
        except av.InvalidDataError:  # the frame that was being written
            pass
    return seconds


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_live_run_leaves_playable_partial_file_after_sigkill(suffix, clip, tmp_path):
    with start_pipe_recording(clip, tmp_path, f"o{suffix}") as (process, _):
        process.kill()
    last = json.loads((tmp_path / "l.partial.jsonl").read_text().splitlines()[-2])
    assert get_playable_seconds(tmp_path / f"o.partial{suffix}") > last["pts_seconds"] - 2
    assert not (tmp_path / f"o{suffix}").exists() and (tmp_path / "m" / "UNFINISHED").exists()


def test_run_does_not_wait_for_late_audio_track(clip, tmp_path):
    source, partial = tmp_path / "late.mkv", tmp_path / "o.partial.mp4"
    run_ffmpeg(
        "-stream_loop",
        14,
        "-i",
        clip,
        "-itsoffset",
        28,
        "-f",
        "lavfi",
        "-i",
        "sine=d=1",
        "-c:v",
        "copy",
        source,
    )
    with start_process(*STREAMSEG, "run", source, "--realtime", "--no-live", "-o", tmp_path / "o.mp4"):
        wait_until(lambda: partial.exists() and partial.stat().st_size > 50_000, 25)
    assert get_playable_seconds(partial) > 0


def test_no_live_run_tolerates_sender_pause(segmenter, tmp_path, monkeypatch):
    monkeypatch.setattr(live_source, "READ_TIMEOUT_SECONDS", 0.2)
    stream = write_clip(tmp_path / "clip.ts", 80).read_bytes()

    def send(listener):
        with listener, listener.accept()[0] as connection:
            connection.sendall(stream[: len(stream) // 2])
            time.sleep(2)
            connection.sendall(stream[len(stream) // 2 :])

    segmenter.engine()
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
    threading.Thread(target=send, args=[listener]).start()
    assert streamseg.run(url, live=False, segmenter=segmenter)["frames_analysed"] == 80


def test_run_reports_full_disk_and_leaves_playable_file(segmenter, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", 100)
    streamseg.run(clip, tmp_path / "whole.mp4", segmenter=segmenter)
    free_bytes = (tmp_path / "whole.mp4").stat().st_size * 3 // 4
    finished = subprocess.run(
        [*STREAMSEG, "run", clip, "-o", tmp_path / "o.mp4"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, free_bytes)),
    )
    assert finished.returncode == 1 and "cannot write" in finished.stderr and finished.stderr.count("\n") == 1
    assert get_playable_seconds(tmp_path / "o.partial.mp4") > 2 and not (tmp_path / "o.mp4").exists()
