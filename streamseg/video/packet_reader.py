"""Demuxing a camera, stream or pipe on a thread that can be abandoned if FFmpeg blocks."""

import math
import threading
import time
from collections.abc import Iterator
from typing import Any

import av
from av.container import InputContainer

from streamseg.pipeline.bounded_queue import BoundedQueue, Cancelled
from streamseg.video.decoding import open_container
from streamseg.video.endpoints import Endpoint

CANCEL_POLL_SECONDS = 0.1
DEVICE_POLL_SECONDS = 0.002  # between reads of a non-blocking camera that has no frame ready


class PacketReader:
    """One connection to `endpoint`. Every wait has its own timeout, because camera drivers ignore FFmpeg's.

    `ffmpeg_timeout` is PyAV's (open, read) timeout, which lets the thread exit after a network outage.
    A wait raises `Cancelled` once `cancelled` is set.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        ffmpeg_timeout: tuple[float, float | None] | None,
        cancelled: threading.Event,
    ) -> None:
        self._cancelled, self._closed = cancelled, threading.Event()
        self._container: BoundedQueue[InputContainer] = BoundedQueue(1)
        self._packets: BoundedQueue[av.Packet[Any]] = BoundedQueue(8)
        self._thread = threading.Thread(
            target=self._read_container, args=(endpoint, ffmpeg_timeout), name="streamseg-demux", daemon=True
        )
        self._thread.start()

    def get_container(self, timeout_seconds: float = math.inf) -> InputContainer:
        """Wait until the container is open. It stays open until `close`."""
        self._wait_for_item(self._container, timeout_seconds)
        return next(self._container)

    def read_packets(self, timeout_seconds: float = math.inf) -> Iterator["av.Packet[Any]"]:
        """Yield the remaining packets. Raises `TimeoutError` if none arrives for `timeout_seconds`."""
        while True:
            self._wait_for_item(self._packets, timeout_seconds)
            if (packet := next(self._packets, None)) is None:
                return
            yield packet

    def is_running(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        """Close the container, or have the thread close it when its blocked call returns."""
        self._closed.set()
        self._packets.cancel()
        self._thread.join(2 * CANCEL_POLL_SECONDS)

    def _wait_for_item(self, queue: BoundedQueue[Any], timeout_seconds: float) -> None:
        deadline = time.perf_counter() + timeout_seconds
        while not queue.wait(CANCEL_POLL_SECONDS):
            if self._cancelled.is_set():
                raise Cancelled
            if time.perf_counter() > deadline:
                raise TimeoutError(None, "it timed out")

    def _read_container(self, endpoint: Endpoint, timeout: tuple[float, float | None] | None) -> None:
        try:
            container = open_container(
                endpoint.resolve_target(), endpoint.options, format=endpoint.driver, timeout=timeout
            )
        except Exception as error:
            self._container.end(error)
            return
        with container:
            self._container.put(container)
            try:
                self._demux_packets(container)
            except Exception as error:
                self._packets.end(error)
            else:
                self._packets.end()
            self._closed.wait()  # the container's decoders are still in use

    def _demux_packets(self, container: InputContainer) -> None:
        while not self._closed.is_set():
            try:
                for packet in container.demux():
                    self._packets.put(packet)
            except BlockingIOError:
                time.sleep(DEVICE_POLL_SECONDS)
            else:
                return
