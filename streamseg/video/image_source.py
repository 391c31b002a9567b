"""Image files as a source: a video's frames, or unrelated stills."""

import time
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from fractions import Fraction
from pathlib import Path

from streamseg.errors import StreamsegError
from streamseg.system.hardware import get_core_count
from streamseg.types import Frame, Pixels
from streamseg.video.images import RgbImage, read_rgb
from streamseg.video.source import DEFAULT_RATE, Source


class ImageSource(Source):
    def __init__(
        self, name: str, files: Sequence[Path], *, stills: bool, rate: Fraction = DEFAULT_RATE
    ) -> None:
        super().__init__()
        if not files:
            raise StreamsegError(f"{name} contains no images")
        stem, count = Counter(path.stem for path in files).most_common(1)[0]
        if count > 1:
            duplicates = " and ".join(path.name for path in files if path.stem == stem)
            raise StreamsegError(
                f"in {name}, {duplicates} have the same stem, so their outputs would collide"
            )
        self.name, self.files, self.frame_count = name, tuple(files), len(files)
        self.stills, self.rate = stills, rate

    def _read(self) -> Iterator[Frame]:
        """Skip unreadable images, and raise their errors after the last frame."""
        with closing(self._submit_decodes()) as futures:
            for index, (path, future) in enumerate(zip(self.files, futures, strict=True)):
                try:
                    image = RgbImage(future.result())
                except StreamsegError as error:
                    self.unreadable[index] = str(error)
                else:
                    yield Frame(index, index / self.rate, image, path.stem, time.perf_counter())
        self.check_readable()

    def _submit_decodes(self) -> Generator[Future[Pixels], None, None]:
        """Decode several images concurrently, because a large one takes longer than inference."""
        worker_count = min(get_core_count(), 4)
        with ThreadPoolExecutor(worker_count, "streamseg-decode") as pool:
            pending: deque[Future[Pixels]] = deque()
            for path in self.files:
                pending.append(pool.submit(read_rgb, path))
                if len(pending) == worker_count:
                    yield pending.popleft()
            yield from pending
