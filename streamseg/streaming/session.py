"""Frame-by-frame processing in the caller's own loop."""

from typing import Any

from streamseg.options import accept_options
from streamseg.streaming.processor import FrameProcessor
from streamseg.types import Result
from streamseg.video.arrays import FrameFactory
from streamseg.video.references import ReferenceSelector


class Session:
    """The state of one video, such as its crop and tracks. `Segmenter.create_session` creates it.

    Sessions of one `Segmenter` may run on separate threads. Each session takes one call at a time.

    Args:
        processor: Holds the video's state.
        frame_factory: Copies each array, and assigns its index and time.
    """

    def __init__(self, processor: FrameProcessor, frame_factory: FrameFactory) -> None:
        self._processor, self._frame_factory = processor, frame_factory
        self._reference_selector = ReferenceSelector()

    @accept_options()
    def process_frame(self, frame: Any, pts_seconds: float | None = None) -> Result:
        """Segment the next frame of the video, on the calling thread.

        Args:
            frame: An H×W×3 uint8 array or torch tensor, or a 3×H×W uint8 tensor, in the session's
                `color_order`. It is copied, so its buffer may be reused.
            pts_seconds: The frame's presentation time. Default: `1 / fps` after the previous frame.

        Returns:
            The frame's result, with track ids.

        Raises:
            UsageError: `frame` has another shape or dtype, or `pts_seconds` does not increase.
                The session remains usable.
        """
        next_frame = self._frame_factory.create_frame(frame, pts_seconds)
        return self._processor(self._reference_selector.attach_reference(next_frame))
