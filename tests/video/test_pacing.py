"""Recordings and paced senders on pipes and sockets, outages, and stalled readers."""

import json
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from io import BytesIO
from itertools import islice

import av
import numpy as np
import pytest

import streamseg
from streamseg.sources import open_source
from streamseg.video import endpoints, live_source
from streamseg.video.live_source import LiveSource
from streamseg.video.pacing import OutageFilter
from tests.helpers.media import (
    STREAMSEG,
    find_free_port,
    needs_ffmpeg,
    run_ffmpeg,
    start_process,
    wait_until,
    write_clip,
)

RATE = 25


def encode_numbered_frames(frame_count):
    """One MPEG-TS chunk per frame. A frame's luma is its index, plus 16."""
    buffer, offsets = BytesIO(), [0]
    with av.open(buffer, "w", "mpegts", container_options={"flush_packets": "1"}) as container:
        stream = container.add_stream("libx264", RATE, {"qp": "0", "tune": "zerolatency", "g": "10"})
        stream.cctx.width = stream.cctx.height = 64
        for index in range(frame_count):
            planes = np.full((96, 64), 16 + index, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
            offsets.append(buffer.tell())
    return [buffer.getvalue()[offsets[index] : offsets[index + 1]] for index in range(frame_count)]


def get_frame_number(frame):
    return int(frame.picture.frame.to_ndarray()[0, 0]) - 16


@contextmanager
def run_in_thread(function):
    """Call `function` with an event that is set when the block ends."""
    finished = threading.Event()

    def call():
        with suppress(OSError):
            function(finished)

    threading.Thread(target=call, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def send_paced(send, chunks, finished, speed=1.0):
    start_time = time.perf_counter()
    for index, chunk in enumerate(chunks):
        if finished.wait(start_time + index / RATE / speed - time.perf_counter()):
            return
        if chunk:
            send(chunk)


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


def test_recording_in_a_fifo_has_every_frame_analysed(segmenter, fifo):
    data = b"".join(encode_numbered_frames(100))
    with run_in_thread(lambda _: fifo.write_bytes(data)):
        summary = streamseg.run(fifo, segmenter=segmenter)
    assert (summary["frames_analysed"], summary["live"], summary["end_reason"]) == (100, False, "completed")


def test_recording_over_tcp_has_every_frame_analysed(segmenter):
    def send(_):
        with listener.accept()[0] as connection:
            connection.sendall(b"".join(encode_numbered_frames(50)))

    with socket.create_server(("127.0.0.1", 0)) as listener, run_in_thread(send):
        summary = streamseg.run(f"tcp://127.0.0.1:{listener.getsockname()[1]}", segmenter=segmenter)
    assert summary["frames_analysed"] == 50


@pytest.mark.parametrize(
    ("speed", "backlog_count", "expected_live"), [(1, 0, True), (1, 100, True), (2, 0, False)]
)
def test_sender_is_live_only_if_paced(speed, backlog_count, expected_live, fifo):
    chunks = encode_numbered_frames(220)

    def send(finished):
        with fifo.open("wb", buffering=0) as file:
            file.write(b"".join(chunks[:backlog_count]))
            send_paced(file.write, chunks[backlog_count:], finished, speed)

    with run_in_thread(send), closing(open_source(fifo)) as source:
        assert source.live == expected_live
        assert [get_frame_number(frame) for frame in islice(source.frames(), 10)] == list(range(10))


@pytest.mark.filterwarnings("ignore:The wmv2 encoder did not use")
@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "libx264"), ("a.avi", "libx264"), ("a.wmv", "wmv2")])
def test_recording_in_a_fifo_fails_only_if_truncated(name, codec, segmenter, fifo, tmp_path):
    data = write_clip(tmp_path / name, 30, codec=codec).read_bytes()
    with run_in_thread(lambda _: fifo.write_bytes(data)):
        summary = streamseg.run(fifo, segmenter=segmenter)
    assert (summary["frames_analysed"], summary["end_reason"]) == (30, "completed")
    with (
        run_in_thread(lambda _: fifo.write_bytes(data[: len(data) // 2])),
        pytest.raises(streamseg.StreamsegError, match="is truncated"),
    ):
        streamseg.run(fifo, summary=tmp_path / "s.json", segmenter=segmenter)
    assert json.loads((tmp_path / "s.json").read_text())["end_reason"] == "truncated"


@needs_ffmpeg
def test_avi_without_a_declared_length_has_no_damaged_frames(segmenter, fifo, tmp_path):
    data = run_ffmpeg("-i", write_clip(tmp_path / "a.mkv", 12), "-c:v", "mjpeg", "-f", "avi", "-")
    (tmp_path / "a.avi").write_bytes(data)
    with run_in_thread(lambda _: fifo.write_bytes(data)):
        summaries = [streamseg.run(source, segmenter=segmenter) for source in (fifo, tmp_path / "a.avi")]
    for summary in summaries:
        assert (summary["frames_analysed"], summary["end_reason"]) == (12, "completed")
        assert summary["damage"]["frames"] == 0
    with closing(open_source(tmp_path / "a.avi")) as source:
        assert source.frame_count is None


def test_interrupted_piped_recording_is_reported_as_incomplete(segmenter, tmp_path):
    segmenter.engine()
    log, report, summary = tmp_path / "l.partial.jsonl", tmp_path / "r.html", tmp_path / "s.json"
    command = [
        *STREAMSEG,
        "run",
        "-",
        "--log",
        tmp_path / "l.jsonl",
        "--report",
        report,
        "--summary",
        summary,
    ]
    with start_process(*command, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"".join(encode_numbered_frames(100)))
        process.stdin.flush()
        wait_until(lambda: log.exists() and log.stat().st_size)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 1
    assert json.loads(summary.read_text())["interrupted"]
    assert "Every frame" not in report.read_text() and "stopped before the end" in report.read_text()


@pytest.mark.parametrize("outage_frame_count", [25, 60], ids=["resumed", "timed out"])
@pytest.mark.parametrize("scheme", ["udp", "tcp"])
def test_no_frame_from_before_an_outage_follows_it(scheme, outage_frame_count, monkeypatch):
    monkeypatch.setattr(live_source, "READ_TIMEOUT_SECONDS", 1.5)
    chunks, port = encode_numbered_frames(220), find_free_port()
    chunks[50 : 50 + outage_frame_count] = [b""] * outage_frame_count
    connections = []

    def send_tcp(chunk):
        with suppress(BlockingIOError):
            connections.append(server.accept()[0])
        with suppress(OSError, IndexError):
            connections[-1].sendall(chunk)

    if scheme == "tcp":
        server, send = socket.create_server(("127.0.0.1", port)), send_tcp
        server.setblocking(False)
    else:
        server = socket.socket(type=socket.SOCK_DGRAM)
        send = lambda chunk: server.sendto(chunk, ("127.0.0.1", port))  # noqa: E731
    with (
        server,
        run_in_thread(lambda finished: send_paced(send, chunks, finished)),
        closing(open_source(f"{scheme}://127.0.0.1:{port}", live=True)) as source,
    ):
        frames = islice(source.frames(), 300)
        next(frame for frame in frames if not frame.has_signal)
        first_number = get_frame_number(next(frame for frame in frames if frame.has_signal))
    for connection in connections:
        connection.close()
    assert first_number >= 50 + outage_frame_count


def test_outage_filter_rejects_a_backlog_until_it_is_current():
    outage_filter = OutageFilter(10.0, 0.0, 0.5)
    verdicts = [
        outage_filter.is_current(12 + index / 1000, index / RATE, is_keyframe=False) for index in range(1, 51)
    ]
    assert verdicts == [False] * 38 + [True] * 12


def test_outage_filter_accepts_a_sender_that_paused_its_clock():
    outage_filter = OutageFilter(10.0, 0.0, 0.5)
    verdicts = [
        outage_filter.is_current(12 + index / RATE, index / RATE, is_keyframe=False) for index in range(1, 11)
    ]
    assert verdicts == [False] * 8 + [True] * 2


def test_outage_filter_waits_for_a_keyframe_after_packet_loss():
    outage_filter = OutageFilter(10.0, 0.0, 0.5)
    assert not outage_filter.is_current(12.0, 2.0, is_keyframe=False)
    assert outage_filter.is_current(12.04, 2.04, is_keyframe=True)


def test_stalled_reader_that_ignores_timeouts_is_reopened(tmp_path, monkeypatch):
    """A read of a FIFO never checks FFmpeg's timeout, like that of a camera."""
    monkeypatch.setattr(live_source, "READ_TIMEOUT_SECONDS", 0.8)
    chunks, paths = encode_numbered_frames(100), [tmp_path / "first", tmp_path / "second"]
    for path in paths:
        os.mkfifo(path)

    def send(finished):
        with paths[0].open("wb", buffering=0) as stalled_file:
            stalled_file.write(b"".join(chunks[:50]))
            with paths[1].open("wb", buffering=0) as file:
                file.write(b"".join(chunks[50:]))
                finished.wait()

    targets = (f"file:{path}" for path in paths)
    endpoint = endpoints.Endpoint(
        "camera", "", endpoints._SHORT_PROBE_OPTIONS, find_target=lambda: next(targets)
    )
    with run_in_thread(send), closing(LiveSource(endpoint)) as source:
        frames = islice(source.frames(), 200)
        next(frame for frame in frames if not frame.has_signal)
        assert get_frame_number(next(frame for frame in frames if frame.has_signal)) == 50


def test_camera_options_make_reads_non_blocking(tmp_path):
    with av.open(write_clip(tmp_path / "a.ts", 2), options=endpoints._NON_BLOCKING_OPTIONS) as container:
        assert container.flags & av.container.Flags.non_block.value


@needs_ffmpeg
def test_paced_ffmpeg_pipe_stays_live(segmenter, tmp_path):
    segmenter.engine(low_latency=True)
    sender = [
        "ffmpeg",
        "-v",
        "quiet",
        "-nostdin",
        "-re",
        "-stream_loop",
        -1,
        "-i",
        write_clip(tmp_path / "a.mp4"),
    ]
    with start_process(*sender, "-c:v", "rawvideo", "-f", "nut", "-", stdout=subprocess.PIPE) as process:
        options = ["--duration", "1", "--summary", tmp_path / "s.json"]
        subprocess.run([*STREAMSEG, "run", "-", *options], stdin=process.stdout, check=True)
    summary = json.loads((tmp_path / "s.json").read_text())
    assert summary["live"] and summary["end_reason"] == "stopped"
