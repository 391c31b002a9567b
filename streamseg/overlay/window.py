"""The live overlay in a window. Use it from the main thread, as some platforms require."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from PIL import Image

from streamseg.errors import StreamsegError, describe_failure
from streamseg.overlay.screen import DisplayedFrame, Screen
from streamseg.system.files import create_numbered_file
from streamseg.system.logging import logger

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
import pygame

KEY_HELP = "F full screen, O overlay, S snapshot, Q quit"


class Window:
    def __init__(self, screen: Screen) -> None:
        self._screen, self._show_detections, self._full_screen = screen, True, False
        self._frame: DisplayedFrame | None = None
        self._title_state = ""
        try:
            pygame.display.init()
            # With no display, SDL falls back to a headless driver.
            if pygame.display.get_driver() in {"offscreen", "dummy"} - {os.environ.get("SDL_VIDEODRIVER")}:
                raise pygame.error("there is no display")
            self._window = pygame.Window("streamseg", (1120, 700), resizable=True)
        except pygame.error as error:
            pygame.display.quit()
            raise StreamsegError(
                f"cannot open a window: {error}; --serve shows the overlay in a browser"
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._window.destroy()
        pygame.display.quit()

    def run_event_loop(self, stop: Callable[[], None]) -> None:
        """Display the screen's frames until it closes. `stop` is called when the user quits."""
        while not self._screen.closed:
            events = pygame.event.get()
            for event in events:
                if event.type in (pygame.QUIT, pygame.WINDOWCLOSE):
                    stop()
                elif event.type == pygame.KEYDOWN:
                    self._handle_key(event.key, stop)
            newer_frame = self._screen.wait_for_newer(self._frame.number if self._frame else 0, 0.03)
            self._frame = newer_frame or self._frame
            if self._frame and self._screen.is_stale(self._frame):
                self._frame = None
                self._window.get_surface().fill("black")
                self._window.flip()
                self._set_title({"state": "ended" if self._screen.closed else "no signal"})
            elif self._frame and (newer_frame or events):
                self._draw_frame(self._frame)

    def _handle_key(self, key: int, stop: Callable[[], None]) -> None:
        if key == pygame.K_f or (key == pygame.K_ESCAPE and self._full_screen):
            self._full_screen = not self._full_screen
            if self._full_screen:
                self._window.set_fullscreen(desktop=True)
            else:
                self._window.set_windowed()
        elif key in (pygame.K_q, pygame.K_ESCAPE):
            stop()
        elif key == pygame.K_o:
            self._show_detections = not self._show_detections
        elif key == pygame.K_s and self._frame:
            self._save_snapshot(self._frame)

    def _draw_frame(self, frame: DisplayedFrame) -> None:
        surface = self._window.get_surface()
        rgb = self._screen.render(frame, *surface.get_size(), show_detections=self._show_detections)
        image = pygame.image.frombuffer(rgb.data, (rgb.shape[1], rgb.shape[0]), "RGB")
        surface.fill("black")
        surface.blit(image, image.get_rect(center=surface.get_rect().center))
        self._window.flip()
        if frame.number % 10 == 1 or frame.status["state"] != self._title_state:
            self._set_title(frame.status)

    def _set_title(self, status: dict[str, Any]) -> None:
        self._title_state = status["state"]
        rate_text = ", {fps} fps, {latency_ms} ms".format(**status) if status.get("fps") else ""
        self._window.title = f"streamseg: {self._title_state}{rate_text}. {KEY_HELP}"

    def _save_snapshot(self, frame: DisplayedFrame) -> None:
        height = frame.overlay.bounds.height
        try:
            path = create_numbered_file(lambda number: Path(f"snapshot-{number:03}.png"))
            Image.fromarray(
                self._screen.render(frame, 100 * height, height, show_detections=self._show_detections)
            ).save(path, compress_level=1)
            logger.info(f"Saved {path}")
        except OSError as error:  # a failed snapshot must not end the recording
            logger.warning(f"Cannot save the snapshot: {describe_failure(error)}")
