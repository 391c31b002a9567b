"""The rendered colonoscopy as a source."""

import time
from collections.abc import Iterator
from fractions import Fraction

from streamseg.types import Frame
from streamseg.video.images import RgbImage
from streamseg.video.source import DEFAULT_RATE, Source
from streamseg.video.synthetic import SyntheticColon


class SyntheticSource(Source):
    name = "synthetic colonoscopy"

    def __init__(
        self, frames: int, width: int = 720, height: int = 576, rate: Fraction = DEFAULT_RATE
    ) -> None:
        super().__init__()
        self.frame_count, self.rate = frames, rate
        self._colon = SyntheticColon(width, height)

    def _read(self) -> Iterator[Frame]:
        for index in range(self.frame_count or 0):
            rgb, _ = self._colon.render(float(index / self.rate))
            yield Frame(index, index / self.rate, RgbImage(rgb), f"{index:06}", time.perf_counter())
