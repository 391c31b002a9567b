"""The `Segmenter`: a model, an engine and settings."""

import os
import threading
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Literal

from streamseg.errors import UsageError
from streamseg.inference.engine import Engine, EngineRequest, choose_engine, load_engine
from streamseg.models.catalog import DEFAULT_MODEL, Model, open_model
from streamseg.options import (
    ColorOrder,
    SegmenterOptions,
    SourceOptions,
    accept_options,
)
from streamseg.pipeline.timing import StageTimes
from streamseg.postprocess.confidence import apply_sensitivity
from streamseg.preprocess.body_filter import load_body_classifier
from streamseg.sources import SourceLike, open_source, parse_rate
from streamseg.streaming.chain import run_chain
from streamseg.streaming.live import ResultHandler
from streamseg.streaming.processor import Crf, FrameProcessor, Settings
from streamseg.streaming.session import Session
from streamseg.types import Box, Result
from streamseg.video.arrays import FrameFactory
from streamseg.video.source import DEFAULT_RATE, Source

if TYPE_CHECKING:
    from torch import nn

_CRF_CHOICES: dict[bool | str, Crf] = {False: "none", True: "paper", "paper": "paper", "dense": "dense"}
_engine_lock = threading.Lock()  # for all segmenters, because torch.export is not thread-safe


class Segmenter:
    """A model on an inference engine, with the settings to segment images and video.

    Args:
        model: A shipped model's name, a model file, or a torch segmentation module.
            A module needs `input_size`.
        **options: The engine and the settings.

    Raises:
        UsageError: A keyword is unknown, or a value is invalid.
        StreamsegError: The model cannot be read, or the requested engine is unavailable.
    """

    @accept_options(SegmenterOptions)
    def __init__(self, model: "str | os.PathLike[str] | nn.Module" = DEFAULT_MODEL, **options: Any) -> None:
        config = SegmenterOptions(model=model, **options)
        crop = _parse_crop(config.crop)
        self.model = _load_model(config)
        self.engine_name = choose_engine(config.engine)
        spec = self.model.spec
        confidence = spec.min_confidence if config.min_confidence is None else config.min_confidence
        confidence = apply_sensitivity(
            max(confidence, config.threshold or spec.threshold), config.sensitivity
        )
        self.settings = Settings(
            input_size=spec.input_size,
            tta=spec.resolve_tta(config.tta),
            crf=_CRF_CHOICES[config.crf],
            # A threshold above min_confidence would remove the regions that a high sensitivity admits.
            threshold=config.threshold or min(spec.threshold, confidence),
            min_confidence=confidence,
            crop="none" if crop == "auto" and not spec.endoscopic else crop,
            track=config.track,
            watershed=spec.watershed if config.watershed is None else config.watershed,
            one_lesion=spec.one_lesion if config.one_lesion is None else config.one_lesion,
            body_filter=spec.endoscopic if config.body_filter is None else config.body_filter,
        )
        self._engines: dict[bool, Engine] = {}

    @accept_options()
    def __call__(self, rgb: Any, *, color_order: ColorOrder = "rgb") -> Result:
        """Segment one image. No state carries over between calls.

        Args:
            rgb: An H×W×3 uint8 array or torch tensor, or a 3×H×W uint8 tensor. It is copied.
            color_order: The channel order: "rgb", or "bgr" for an image from OpenCV.

        Returns:
            The detections, mask and probabilities of the image.

        Raises:
            UsageError: `rgb` has another shape or dtype.
        """
        frame = FrameFactory(DEFAULT_RATE, color_order).create_frame(rgb)
        return FrameProcessor(self.settings, self.engine(low_latency=True), stills=True)(frame)

    @accept_options()
    def create_session(self, *, fps: float | None = None, color_order: ColorOrder = "rgb") -> Session:
        """Create a session, which processes one video frame by frame in the caller's own loop.

        Args:
            fps: The frame rate, which gives the time of a frame without `pts_seconds`. Default: 25.
            color_order: The frames' channel order: "rgb", or "bgr" for frames from OpenCV.

        Returns:
            A session with its own state. Its engine is loaded.

        Raises:
            UsageError: A keyword is unknown, or a value is invalid.
        """
        frame_factory = FrameFactory(parse_rate(fps) or DEFAULT_RATE, color_order)
        processor = FrameProcessor(self.settings, self.engine(low_latency=True), stills=False)
        return Session(processor, frame_factory)

    @accept_options(SourceOptions)
    def stream(
        self,
        source: SourceLike | Iterable[Any] | Source,
        *,
        times: StageTimes | None = None,
        on_final: ResultHandler | None = None,
        **options: Any,
    ) -> Generator[Result, None, None]:
        """Segment a source frame by frame, in constant memory. Leaving the loop stops the pipeline.

        Args:
            source: A video, an image, a directory, a camera, a stream's URL, a FIFO, "-" for stdin, or an
                iterable of frames as `Session.process_frame` takes them, which is read on another thread.
                An open `Source` stays open.
            times: Accumulates the time spent in each stage.
            on_final: Called with each frame's final result, in frame order. For live video it runs on
                another thread, and also receives analyses that finished after their frame was yielded.
            **options: How to open `source`.

        Yields:
            One result per frame, in source order.

        Raises:
            UsageError: A keyword is unknown, or a value is invalid.
            StreamsegError: The source cannot be opened or read.
        """
        if not isinstance(source, Source):
            with closing(open_source(source, **options)) as opened_source:
                yield from self.stream(opened_source, times=times, on_final=on_final)
            return
        processor = FrameProcessor(self.settings, self.engine(low_latency=source.live), stills=source.stills)
        yield from run_chain(source, processor, times or StageTimes(), on_final)

    def engine(self, *, low_latency: bool = False) -> Engine:
        """Return the engine, which is loaded, and compiled if necessary, on first use."""
        if low_latency not in self._engines:
            with _engine_lock:
                if low_latency not in self._engines:
                    if self.settings.body_filter:
                        load_body_classifier()  # now, so that the first frame does not wait for it
                    request = EngineRequest(self.model, self.settings.tta, low_latency)
                    self._engines[low_latency] = load_engine(self.engine_name, request)
                    if self.settings.body_filter:
                        load_body_classifier()  # now, so that the first frame does not wait for it
        return self._engines[low_latency]

    def describe(self, *, low_latency: bool = False) -> dict[str, Any]:
        """Return the model, engine and settings, for summaries and reports."""
        spec, engine = self.model.spec, self.engine(low_latency=low_latency)
        return {
            "model": spec.name,
            "model_sha256": self.model.digest,
            "architecture": {"name": spec.architecture, **spec.arguments},
            "parameters": spec.parameters,
            "engine": engine.name,
            "precision": engine.precision,
            "settings": self.settings.to_json(),
        }


def _load_model(config: SegmenterOptions) -> Model:
    module_options = {
        name: value
        for name in ("input_size", "preprocessing", "output_name", "class_index")
        if (value := getattr(config, name)) is not None
    }
    if isinstance(config.model, str | os.PathLike):
        if module_options:
            raise UsageError(f"{', '.join(module_options)}: only for torch modules; a model file has its own")
        return open_model(config.model)
    from streamseg.models.torch_modules import wrap_module

    return wrap_module(config.model, **module_options)


def _parse_crop(crop: str | Sequence[int]) -> Literal["auto", "none"] | Box:
    if isinstance(crop, str) and crop in {"auto", "none"}:
        return "auto" if crop == "auto" else "none"
    usage_error = UsageError(f"crop must be auto, none or X,Y,W,H in pixels, not {crop!r}")
    try:
        box = Box(*map(int, crop.split(",") if isinstance(crop, str) else crop))
    except (TypeError, ValueError):
        raise usage_error from None
    if min(box.x, box.y) < 0 or min(box.width, box.height) < 2:
        raise usage_error
    return box
