"""Per-frame samples to score, and the prediction source that runs a model."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, Protocol

import numpy as np

from streamseg.datasets.annotations.targets import TargetBox
from streamseg.datasets.fingerprints import FINGERPRINT_GROUP, FingerprintIndex, Seen
from streamseg.datasets.sequence import Sequence
from streamseg.evaluation.boxes import ScoredBox
from streamseg.models.file import ModelFile
from streamseg.segmenter import Segmenter
from streamseg.types import FloatMap, ImageBuffer, Mask, Pixels, Result


@dataclass(frozen=True)
class Sample:
    name: str
    target_mask: Mask
    predicted_mask: Mask
    probability_map: FloatMap | Pixels  # probabilities, or a saved map's grey levels
    seen: Seen
    image: Callable[[], ImageBuffer]
    ignored: Mask | None = None  # pixels that count in no metric
    target_boxes: list[TargetBox] | None = None  # None: those of the regions of `target_mask`
    detections: list[ScoredBox] | None = None  # None: the regions of `predicted_mask`


# Each item is a call that loads one frame's sample, so that several threads can share that work.
SampleStream = tuple[Iterator[Callable[[], Sample]], Fraction]  # the loaders and the frame rate


class PredictionSource(Protocol):
    """A model, or saved masks."""

    @property
    def has_fingerprints(self) -> bool: ...

    def describe(self) -> dict[str, Any]: ...

    def open_samples(
        self, sequence: Sequence, rate: Fraction | None
    ) -> AbstractContextManager[SampleStream]: ...


class ModelPredictions:
    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter, model = segmenter, segmenter.model
        self._fingerprints = FingerprintIndex(
            model.read_arrays(FINGERPRINT_GROUP) if isinstance(model, ModelFile) else {}
        )

    @property
    def has_fingerprints(self) -> bool:
        return bool(self._fingerprints)

    def describe(self) -> dict[str, Any]:
        description = self._segmenter.describe()
        # In a result, "precision" is the score.
        description["engine_precision"] = description.pop("precision")
        return description

    @contextmanager
    def open_samples(self, sequence: Sequence, rate: Fraction | None) -> Iterator[SampleStream]:
        with closing(sequence.open(rate)) as source, closing(self._segmenter.stream(source)) as results:
            yield (partial(self._create_sample, sequence, result) for result in results), source.rate
            sequence.check_fully_read(source)

    def _create_sample(self, sequence: Sequence, result: Result) -> Sample:
        frame = result.frame
        seen = self._fingerprints.find_match(frame.picture) if self._fingerprints else Seen.NO
        (target_mask, ignored), target_boxes = sequence.read_frame_ground_truth(frame)
        return Sample(
            frame.name,
            target_mask,
            result.mask,
            # Box metrics do not read the probabilities, so they are not resized to the frame.
            result.mask.view(np.uint8) if sequence.is_box_only else result.probability,
            seen,
            lambda: frame.picture,
            ignored,
            target_boxes,
            [ScoredBox(detection.box, detection.confidence) for detection in result.detections],
        )
