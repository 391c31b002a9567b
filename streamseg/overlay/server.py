"""The HTTP server for `--serve`: uvicorn on a background thread. Only that option imports this module."""

import asyncio
import ipaddress
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from streamseg.errors import StreamsegError, UsageError
from streamseg.overlay.screen import Screen
from streamseg.overlay.web_app import create_app

MAX_CONNECTIONS = 32  # a viewer uses one or two
IDLE_TIMEOUT_SECONDS = 10
SHUTDOWN_DELAY_SECONDS = 0.5  # for viewers to request one more frame, and receive 410 Gone
_OVERLOAD_RESPONSE = b"HTTP/1.1 503 Too many viewers\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:;"
    " style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@contextmanager
def serve_overlay(address: str | int, screen: Screen) -> Iterator[str]:
    """Serve the frames of `screen`, and close it on exit.

    Args:
        address: [HOST:]PORT. The default host is 127.0.0.1, and port 0 selects a free port.
        screen: The source of the frames.

    Yields:
        The viewer's URL. For a non-loopback address, its fragment is the access token.

    Raises:
        UsageError: If `address` is malformed.
        StreamsegError: If `address` cannot be bound.
    """
    host, listener = _create_listener(address)
    with listener:
        bound_host, port = listener.getsockname()[:2]
        ip_address = ipaddress.ip_address(bound_host)
        token = None if ip_address.is_loopback else secrets.token_urlsafe(24)
        url_host = socket.gethostname() if ip_address.is_unspecified else host
        authority = f"[{url_host}]:{port}" if ":" in url_host else f"{url_host}:{port}"
        config = uvicorn.Config(
            create_app(screen, {host.lower(), bound_host, "localhost"}, token),
            http=_LimitedProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            proxy_headers=False,
            headers=list(_SECURITY_HEADERS.items()),
            timeout_keep_alive=IDLE_TIMEOUT_SECONDS,
            workers=1,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="streamseg-serve")
        thread.start()
        try:
            yield f"http://{authority}/" + (f"#{token}" if token else "")
        finally:
            screen.close()
            if server.server_state.connections:
                time.sleep(SHUTDOWN_DELAY_SECONDS)
            server.should_exit = True
            thread.join()


def _create_listener(address: str | int) -> tuple[str, socket.socket]:
    """Return the host in `address`, and a listening socket. Binding here raises errors in the caller."""
    match = re.fullmatch(r"(?:\[?(.*?)\]?:)?(\d{1,5})", str(address))
    if not match or int(match[2]) > 65535:
        raise UsageError(f"serve must be [HOST:]PORT with a port from 0 to 65535, not {address!r}")
    host = match[1] or "127.0.0.1"
    is_ipv6 = ":" in host
    try:
        return host, socket.create_server(
            (host, int(match[2])),
            family=socket.AF_INET6 if is_ipv6 else socket.AF_INET,
            dualstack_ipv6=is_ipv6 and socket.has_dualstack_ipv6(),
        )
    except OSError as error:
        raise StreamsegError(f"cannot serve on {address}: {error.strerror}") from error


class _LimitedProtocol(H11Protocol):
    """Limits the number of connections and their idle time.

    uvicorn's own `limit_concurrency` and `timeout_keep_alive` apply only after a complete request.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle_timer = self.loop.call_later(IDLE_TIMEOUT_SECONDS, transport.abort)
        # asyncio leaves Nagle's algorithm enabled for a listener from socket.create_server.
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.write(_OVERLOAD_RESPONSE)
            transport.close()

    def data_received(self, data: bytes) -> None:
        self._idle_timer.cancel()
        self._idle_timer = self.loop.call_later(IDLE_TIMEOUT_SECONDS, self.transport.abort)
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """Disconnect immediately: a graceful shutdown would wait for a viewer that has stopped reading."""
        self.transport.abort()
