"""The steps from a frame to its result, run on threads by the chain or in sequence by a call."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from streamseg.errors import StreamsegError
from streamseg.inference.engine import Engine
from streamseg.models.spec import Tta
from streamseg.postprocess.one_lesion import keep_one_region, limit_threshold
from streamseg.postprocess.regions import find_detections
from streamseg.postprocess.scene_change import create_thumbnail
from streamseg.postprocess.tracking import Tracker
from streamseg.postprocess.watershed import apply_watershed
from streamseg.preprocess.body_filter import INPUT_SIZE, BodyFilter, load_body_classifier
from streamseg.preprocess.view_finder import ViewFinder
from streamseg.types import Box, FloatMap, Frame, ImageBuffer, Pixels, Result

Crf = Literal["none", "paper", "dense"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every setting that affects a mask, with the model's defaults resolved."""

    input_size: int
    tta: Tta
    crf: Crf
    threshold: float
    min_confidence: float
    crop: Literal["auto", "none"] | Box
    track: bool
    watershed: bool = False
    one_lesion: bool = False
    body_filter: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the settings. `watershed`, `one_lesion` and `body_filter` are included only if true."""
        return {
            name: value
            for name, value in asdict(self).items()
            if value or name not in ("watershed", "one_lesion", "body_filter")
        }


@dataclass(frozen=True)
class PreparedFrame:
    frame: Frame
    region: Box
    view: Box
    input_size: int

    @cached_property
    def network_input(self) -> Pixels:
        """Scaled on first use, which is on the engine's threads and not on the single reader thread."""
        return self.frame.picture.crop_and_resize(self.region, self.input_size, self.input_size)

    @cached_property
    def outside_logit(self) -> float:
        """The log-odds that the frame is outside the body, computed on first use."""
        rgb = self.network_input
        if self.input_size < INPUT_SIZE:  # an upscaled input would look blurred
            rgb = self.frame.picture.crop_and_resize(self.region, INPUT_SIZE, INPUT_SIZE)
        return load_body_classifier().compute_logit(rgb)


class FrameProcessor:
    """Processes the frames of one source, and holds its crop, body-filter and tracking state."""

    def __init__(self, settings: Settings, engine: Engine, *, stills: bool) -> None:
        self.settings, self.engine = settings, engine
        self._stills, self._crop_has_fitted = stills, False
        self._view_finder = ViewFinder()
        self._body_filter = BodyFilter(stills=stills) if settings.body_filter else None
        self._tracker = Tracker(settings.min_confidence) if settings.track and not stills else None

    def __call__(self, frame: Frame) -> Result:
        return self.process_prepared(self.prepare(frame))

    def process_prepared(self, prepared: PreparedFrame) -> Result:
        return self.track(self.detect(self.infer(prepared)))

    def prepare(self, frame: Frame) -> PreparedFrame:
        """Find the region to analyse. Frames must arrive in order."""
        return PreparedFrame(frame, *self._find_region_and_view(frame.picture), self.settings.input_size)

    def create_unanalysed_result(self, prepared: PreparedFrame) -> Result:
        """Return the result that a live frame has until its analysis is done. Changes no state."""
        body_filter = self._body_filter if prepared.frame.has_signal else None
        in_body = body_filter is None or body_filter.is_in_body(prepared.outside_logit)
        return Result(prepared.frame, prepared.region, prepared.view, (), None, in_body=in_body)

    def infer(self, prepared: PreparedFrame) -> tuple[PreparedFrame, FloatMap]:
        """Run the engine on one frame. Safe to call from `engine.stream_count` threads."""
        if self._body_filter and prepared.outside_logit > self._body_filter.classifier.threshold:
            return prepared, np.zeros((prepared.input_size,) * 2, np.float32)
        return prepared, self.engine(prepared.network_input[np.newaxis])[0]

    def detect(self, inferred: tuple[PreparedFrame, FloatMap]) -> Result:
        """Convert a probability map to detections. Stateless."""
        prepared, probability = inferred
        threshold, min_confidence = self.settings.threshold, self.settings.min_confidence
        if self.settings.one_lesion:
            threshold, min_confidence = limit_threshold(threshold, probability), 0.0
        score_map, contour_level = self._refine_scores(probability, threshold, prepared.network_input)
        if self.settings.one_lesion:
            if score_map.max() <= contour_level:  # a CRF erases small regions
                score_map, contour_level = probability, threshold
            score_map = keep_one_region(score_map, contour_level, probability)
        detections = find_detections(score_map, contour_level, probability, prepared.region, min_confidence)
        thumbnail = create_thumbnail(prepared.network_input) if self._tracker else None
        return Result(
            prepared.frame,
            prepared.region,
            prepared.view,
            tuple(detections),
            probability,
            thumbnail=thumbnail,
            outside_logit=prepared.outside_logit if self._body_filter else None,
        )

    def track(self, result: Result) -> Result:
        """Apply the body filter, assign track ids and filter the detections. Results must arrive in order."""
        logit = result.outside_logit
        if self._body_filter and logit is not None and not self._body_filter.update(logit):
            zeros = np.zeros_like(result.probability_map)
            result = replace(result, detections=(), probability_map=zeros, in_body=False)
        if self._tracker is None:
            return result
        tracked = self._tracker(result.detections, result.pts_seconds, result.region, result.thumbnail)
        return replace(result, detections=tuple(tracked))

    def _refine_scores(
        self, score_map: FloatMap, contour_level: float, rgb: Pixels
    ) -> tuple[FloatMap, float]:
        if self.settings.crf != "none":
            from streamseg.postprocess.crf import refine_mask

            score_map, contour_level = refine_mask(self.settings.crf, score_map, contour_level, rgb), 0.5
        if self.settings.watershed:
            score_map, contour_level = apply_watershed(score_map, contour_level, rgb), 0.5
        return score_map, contour_level

    def _find_region_and_view(self, image: ImageBuffer) -> tuple[Box, Box]:
        crop, bounds = self.settings.crop, image.bounds
        if crop == "none":
            return bounds, bounds
        if crop == "auto":
            finder = ViewFinder() if self._stills else self._view_finder
            return finder(image), finder.view
        if crop.intersection(bounds) != crop:
            if self._crop_has_fitted and not self._stills:  # a change of size must not end a recording
                return bounds, Box(0, 0, 0, 0)
            crop_text = ",".join(map(str, crop))
            raise StreamsegError(
                f"the crop {crop_text} does not fit in a {bounds.width}×{bounds.height} frame"
            )
        self._crop_has_fitted = True
        return crop, crop
