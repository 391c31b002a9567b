"""The HTTP server, and the viewer in a real browser."""

import http.client
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

import streamseg
from streamseg.overlay.drawing import Style, draw_overlay
from streamseg.overlay.screen import Screen
from streamseg.overlay.server import MAX_CONNECTIONS, serve_overlay
from streamseg.video.synthetic_source import SyntheticSource
from tests.helpers.media import (
    STREAMSEG,
    find_free_port,
    get_synthetic_colon,
    read_video,
    start_process,
    wait_until,
    write_clip,
)

COUNT_GREEN_PIXELS_JS = """() => {
    const canvas = document.querySelector("canvas");
    const data = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    return data.filter((red, at) => at % 4 == 0 && data[at + 1] - red > 80).length;
}"""


@pytest.fixture
def screen(segmenter):
    """Shows one frame, at a rate so low that it does not become stale."""
    screen, result = (
        Screen(Style(), Fraction(1), Fraction(1, 100)),
        segmenter(get_synthetic_colon(320, 256).render(2)[0]),
    )
    screen.show(result, draw_overlay(result, Style()))
    return screen


def get_status(url, path="/frame.jpg", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", urlsplit(url).port, timeout=10)) as connection:
        connection.request(
            "GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()}
        )
        return connection.getresponse().status


@contextmanager
def serve_run(segmenter, output):
    port, source = find_free_port(), SyntheticSource(100_000, 320, 256, Fraction(10))
    source.paced, source.is_recording = True, False
    options = {"serve": port, "segmenter": segmenter}
    runner = threading.Thread(target=streamseg.run, args=[source, output], kwargs=options)
    runner.start()
    try:
        wait_until(lambda: source.frames_read)
        yield f"http://127.0.0.1:{port}/", source
    finally:
        source.stop()
        runner.join()


def test_viewer_shows_overlay_while_recording_and_clears_at_end(browser, segmenter, tmp_path):
    with browser.new_page() as page:
        with serve_run(segmenter, tmp_path / "o.mp4") as (url, _):
            page.goto(url)
            page.wait_for_selector("#state.running")
            wait_until(
                lambda: page.evaluate(COUNT_GREEN_PIXELS_JS) > 100 and float(page.inner_text("#fps")) > 0
            )
            assert float(page.inner_text("#latency")) >= 0 and page.inner_text("#polyps") == "1"
        # The server has exited, so the page's next request fails.
        page.wait_for_event("requestfailed")
        assert page.inner_text("#state") == "ended"
        assert page.evaluate(COUNT_GREEN_PIXELS_JS) == 0
    assert read_video(tmp_path / "o.mp4")


def test_viewer_reports_lost_signal(browser, screen):
    result = screen.wait_for_newer(0, 0).result
    no_signal_result = replace(
        result, frame=replace(result.frame, has_signal=False), detections=(), probability_map=None
    )
    with serve_overlay(0, screen) as url, browser.new_page() as page:
        screen.show(no_signal_result, draw_overlay(no_signal_result, Style()))
        page.goto(url)
        wait_until(lambda: page.inner_text("#state") == "no signal")
        assert {page.inner_text(f"#{name}") for name in ("fps", "latency", "analysed", "polyps")} == {"–"}


def test_screen_has_no_detection_count_for_unanalysed_frame(screen):
    result = screen.wait_for_newer(0, 0).result
    screen.show(replace(result, detections=(), probability_map=None), result.frame.picture)
    status = screen.wait_for_newer(0, 0).status
    assert (status["state"], status["polyps"]) == ("not analysed", None)


def test_server_sends_no_stale_frame(screen):
    with serve_overlay(0, screen) as url:
        assert get_status(url) == 200
        screen._latest_frame = replace(
            screen._latest_frame, display_time=screen._latest_frame.display_time - 1000
        )
        assert get_status(url) == 204


def test_server_sends_no_frame_after_close(screen):
    with serve_overlay(0, screen) as url:
        screen.close()
        assert get_status(url) == 410


def test_viewer_reports_killed_server_as_disconnected(browser, tmp_path):
    port, clip = find_free_port(), write_clip(tmp_path / "clip.mp4", 60, rate=2)
    with browser.new_page() as page:
        with start_process(*STREAMSEG, "run", clip, "--serve", port, stderr=subprocess.PIPE) as process:
            assert any(b"Serving" in line for line in process.stderr)
            page.goto(f"http://127.0.0.1:{port}/")
            page.wait_for_selector("#state.running")
        wait_until(lambda: page.inner_text("#state") == "disconnected")


def test_stalled_viewer_does_not_block_run(segmenter, tmp_path):
    with socket.socket() as viewer, serve_run(segmenter, tmp_path / "o.mp4") as (url, source):
        viewer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        viewer.connect(("127.0.0.1", urlsplit(url).port))
        viewer.sendall(b"GET /frame.jpg HTTP/1.1\r\nHost: localhost\r\n\r\n" * 500)
        before = source.frames_read
        wait_until(lambda: source.frames_read > before + 20)
        assert get_status(url) == 200
    assert not [thread for thread in threading.enumerate() if thread.name == "streamseg-serve"]


class EmptyPageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_cross_origin_page_cannot_read_frames(browser, screen):
    attempts = """async (url) => [
        await fetch(url + "frame.jpg").then(() => true, () => false),
        await Object.assign(new Image(), {src: url + "frame.jpg"}).decode().then(() => true, () => false),
    ]"""
    with (
        serve_overlay(0, screen) as url,
        HTTPServer(("127.0.0.1", 0), EmptyPageHandler) as site,
        browser.new_page() as page,
    ):
        threading.Thread(target=site.handle_request).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        assert page.evaluate(attempts, url) == [False, False]


def test_loopback_server_rejects_unknown_host(screen):
    with serve_overlay(0, screen) as url:
        assert url.startswith("http://127.0.0.1:")
        assert get_status(url) == get_status(url, Host="localhost:8000") == 200
        for path in ("/", "/frame.jpg"):
            assert get_status(url, path, Host="other.example") == get_status(url, path, Host="[") == 403
        assert get_status(url, Sec_Fetch_Site="cross-site") == 403
        assert get_status(url, "/../server.py") == 404


def test_non_loopback_server_requires_token(screen):
    with serve_overlay("0.0.0.0:0", screen) as url:
        assert get_status(url) == get_status(url, Authorization="Bearer wrong") == 403
        assert get_status(url, Authorization=f"Bearer {urlsplit(url).fragment}") == 200


def test_server_rejects_connections_over_limit(screen):
    with serve_overlay(0, screen) as url:
        with ExitStack() as viewers:
            address = "127.0.0.1", urlsplit(url).port
            for _ in range(MAX_CONNECTIONS + 1):
                last = viewers.enter_context(socket.create_connection(address, 10))
            assert b" 503 " in last.recv(100)
        with socket.create_connection(address, 10) as viewer:
            viewer.shutdown(socket.SHUT_WR)
            viewer.recv(100)  # returns once the server has processed the disconnections
        assert get_status(url) == 200


def test_server_closes_idle_connection(screen, monkeypatch):
    monkeypatch.setattr("streamseg.overlay.server.IDLE_TIMEOUT_SECONDS", 0.05)
    with (
        serve_overlay(0, screen) as url,
        socket.create_connection(("127.0.0.1", urlsplit(url).port), 10) as viewer,
    ):
        assert viewer.recv(100) == b""


def test_server_reports_port_in_use(screen):
    with (
        serve_overlay(0, screen) as url,
        pytest.raises(streamseg.StreamsegError, match="cannot serve"),
        serve_overlay(urlsplit(url).port, screen),
    ):
        pass


def test_run_module_does_not_import_server_libraries():
    script = "import sys, streamseg.runner.run; print({'starlette', 'uvicorn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
