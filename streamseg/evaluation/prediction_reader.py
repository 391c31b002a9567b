"""Reading saved predictions, which are label masks or probability maps, as levels from 0 to 255."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from streamseg.datasets.label_survey import LabelSurvey, read_mask_images
from streamseg.datasets.labels import WHITE, LabelRule, LabelSelection, decide_rule, get_binary_value
from streamseg.datasets.masks import MaskImage, read_mask_image
from streamseg.types import Pixels

MAX_LABEL_COUNT = 32  # a grey image with more values, and a peak above 127, is a probability map

_HINT = (
    "pass --prediction-classes VALUE,... (the foreground values) or --prediction-classes all, "
    "or --threshold if they are probability maps"
)


class PredictionReader:
    """A thread-safe reader that detects the encoding of one set of predictions."""

    def __init__(
        self,
        prediction_files: Sequence[Iterable[Path]],
        directory: Path,
        target_selection: LabelSelection,
        prediction_selection: LabelSelection,
        *,
        has_threshold: bool,
    ) -> None:
        prediction_selection.check_mask_values()
        self._files, self._directory, self._has_threshold = prediction_files, directory, has_threshold
        self._target_selection, self._prediction_selection = target_selection, prediction_selection
        self._lock = threading.Lock()
        self._encoding: LabelRule | int | None = None

    def read_levels(self, path: Path) -> Pixels:
        image = read_mask_image(path)
        has_options = {self._target_selection, self._prediction_selection} != {LabelSelection()}
        if self._encoding is None and not has_options and get_binary_value(image) in (0, 255):
            return image.pixels  # the same under every encoding that needs no option
        with self._lock:
            encoding = self._encoding = self._encoding or self._detect_encoding()
        if isinstance(encoding, LabelRule):
            return encoding.apply(image.pixels).foreground.view(np.uint8) * np.uint8(255)
        pixels = image.pixels if image.pixels.ndim == 2 else image.pixels.max(axis=2)
        if image.is_float and pixels.max() == 1:
            return pixels * np.uint8(255)
        is_8_bit = encoding == 255 and (pixels.dtype == np.uint8 or pixels.max() <= 255)
        return pixels.astype(np.uint8, copy=False) if is_8_bit else _keep_high_byte(pixels)

    def _detect_encoding(self) -> LabelRule | int:
        """Return the rule of label masks, or the value that means 1.0 in probability maps."""
        survey, peak, is_grey = LabelSurvey(), 0, True
        has_classes = self._prediction_selection.classes is not None
        for image in read_mask_images(chain.from_iterable(self._files)):
            if not has_classes and _is_probability_map(image):
                return int(np.iinfo(image.pixels.dtype).max)
            is_grey &= image.pixels.ndim == 2
            peak = max(peak, int(image.pixels.max()))
            survey.add_image(image)
        selection = self._prediction_selection if has_classes else self._inherit_selection(survey)
        if not has_classes and is_grey and peak > 1:
            label_count, full_scale = len(survey.get_labels()), 255 if peak <= 255 else 65535
            # A threshold is not meant for a few class indices, which are all far below it.
            are_class_indices = label_count <= 4 and peak <= MAX_LABEL_COUNT
            is_graded = survey.has_graded_values and (label_count <= 2 or selection.classes is None)
            if is_graded or (self._has_threshold and not are_class_indices):
                return full_scale
        return decide_rule(survey, selection, f"the predictions in {self._directory}", _HINT)

    def _inherit_selection(self, survey: LabelSurvey) -> LabelSelection:
        """Apply the ground truth's options, unless the predictions are 0/255 or empty."""
        labels, selection = survey.get_labels(), self._target_selection
        if set(labels) <= {(0, 0, 0), WHITE}:
            return LabelSelection()
        if isinstance(selection.classes, tuple):  # a model need not predict every class
            predicted = tuple(value for value in selection.classes if survey.find_label(value, labels))
            return replace(selection, classes=predicted or selection.classes)
        return selection


def _is_probability_map(image: MaskImage) -> bool:
    pixels = image.pixels
    if pixels.ndim != 2 or pixels.max() <= np.iinfo(pixels.dtype).max // 2:
        return False
    levels = pixels if pixels.dtype == np.uint8 else _keep_high_byte(pixels)
    return int(np.count_nonzero(cv2.calcHist([levels], [0], None, [256], [0, 256]))) > MAX_LABEL_COUNT


def _keep_high_byte(pixels: Pixels) -> Pixels:
    return (pixels.astype(np.uint16) >> 8).astype(np.uint8)
