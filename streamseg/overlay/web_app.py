"""The live viewer's routes. A viewer requests a frame after displaying the last, so it never lags."""

import json
import re
import secrets
import threading
from collections.abc import Collection
from http import HTTPStatus
from importlib.resources import files
from urllib.parse import urlsplit

import cv2
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from streamseg.overlay.screen import DisplayedFrame, Screen

MAX_IMAGE_SIZE = 1280, 1024
FRAME_TIMEOUT_SECONDS = 1.0
_ASSETS = {"/": ("viewer.html", "text/html"), "/viewer.js": ("viewer.js", "text/javascript")}


def create_app(screen: Screen, host_names: Collection[str], token: str | None) -> ASGIApp:
    """Create the ASGI application that serves the viewer and the frames of `screen`.

    Args:
        screen: The source of the frames.
        host_names: The accepted values of the Host header, if there is no `token`.
        token: The bearer token that a request for a frame must have, or None on a loopback address.
    """
    encoder = _JpegEncoder(screen)

    def get_frame(request: Request) -> Response:
        after = request.query_params.get("after", "")
        last_number = int(after) if re.fullmatch(r"[0-9]{1,18}", after) else 0
        if not (frame := screen.wait_for_newer(last_number, FRAME_TIMEOUT_SECONDS)):
            return Response(status_code=HTTPStatus.GONE if screen.closed else HTTPStatus.NO_CONTENT)
        status = json.dumps(frame.status | {"number": frame.number})
        return Response(encoder.encode_frame(frame), headers={"X-Status": status}, media_type="image/jpeg")

    app = Starlette(routes=[Route("/frame.jpg", get_frame), *(Route(path, _get_asset) for path in _ASSETS)])
    app.router.redirect_slashes = False

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_allowed = _is_request_allowed(scope, host_names, token)
        await (app if is_allowed else Response(status_code=HTTPStatus.FORBIDDEN))(scope, receive, send)

    return handle_request


def _get_asset(request: Request) -> Response:
    name, media_type = _ASSETS[request.scope["path"]]
    return Response(files("streamseg.overlay").joinpath(name).read_bytes(), media_type=media_type)


def _is_request_allowed(scope: Scope, host_names: Collection[str], token: str | None) -> bool:
    headers, is_private = Headers(scope=scope), scope["path"] not in _ASSETS
    if is_private and headers.get("Sec-Fetch-Site", "none") not in {"none", "same-origin"}:
        return False
    if token:
        authorization = headers.get("Authorization", "")
        return not is_private or secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode())
    # DNS rebinding can resolve another site's name to this machine, but cannot forge the Host header.
    try:
        return urlsplit(f"//{headers.get('Host', '')}").hostname in host_names
    except ValueError:
        return False


class _JpegEncoder:
    """Encodes each frame once, for any number of viewers."""

    def __init__(self, screen: Screen) -> None:
        self._screen, self._lock = screen, threading.Lock()
        self._frame_number, self._jpeg = 0, b""

    def encode_frame(self, frame: DisplayedFrame) -> bytes:
        with self._lock:
            if self._frame_number < frame.number:
                width, height = MAX_IMAGE_SIZE
                rgb = self._screen.render(frame, width, min(height, frame.overlay.bounds.height))
                bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
                _, data = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, 88))
                self._frame_number, self._jpeg = frame.number, data.tobytes()
            return self._jpeg
