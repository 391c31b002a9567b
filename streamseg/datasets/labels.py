"""The rule that maps mask values to foreground, background and ignored pixels.

It is decided over all mask files of a data set, and is the same for ground truth, predictions and training.
"""

import re
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from streamseg.datasets.label_survey import Label, LabelSurvey, encode_runs, read_mask_images
from streamseg.datasets.masks import MaskImage, read_mask_image
from streamseg.errors import StreamsegError, UsageError, format_names
from streamseg.types import Mask, Pixels

LabelValue = int | str  # a grey value or palette index, a colour as "#rrggbb", or a class name
Classes = LabelValue | Sequence[LabelValue]  # or "all", or values joined by commas

WHITE: Label = (255, 255, 255)
_GROUND_TRUTH_HINT = (
    "pass --classes VALUE,... (the foreground values) or --classes all, and --ignore-label VALUE for "
    "unlabelled pixels; in a recipe, set classes and ignore_label under [data.NAME]"
)


class LabelError(StreamsegError):
    """The label values of a whole data set are ambiguous, as opposed to one file being unreadable."""


class Annotation(NamedTuple):
    foreground: Mask
    ignored: Mask | None = None  # None if no pixel is ignored


@dataclass(frozen=True)
class LabelSelection:
    """The user's `classes` and `ignore_label`: mask values, or the class names of annotation files."""

    classes: tuple[Label | str, ...] | Literal["all"] | None = None
    ignore_label: Label | str | None = None

    @classmethod
    def parse(cls, classes: Classes | None = None, ignore_label: LabelValue | None = None) -> Self:
        ignored = None if ignore_label is None else _parse_label(ignore_label)
        if classes is None:
            return cls(None, ignored)
        if isinstance(classes, str) and classes.strip().lower() == "all":
            return cls("all", ignored)
        values = str(classes).split(",") if isinstance(classes, str | int) else classes
        if not (labels := tuple(map(_parse_label, values))):
            raise UsageError("classes is empty; give all, or at least one label value")
        if ignored in labels:
            raise UsageError(f"{ignore_label} is given both in classes and as ignore_label")
        return cls(labels, ignored)

    def get_class_names(self) -> list[str]:
        return list(map(format_label, self.classes)) if isinstance(self.classes, tuple) else []

    def get_ignored_names(self) -> list[str]:
        return [format_label(self.ignore_label)] if self.ignore_label else []

    def check_mask_values(self) -> None:
        """Raise UsageError for a class name, which a mask file does not have."""
        for value in (*(self.classes if isinstance(self.classes, tuple) else ()), self.ignore_label):
            if isinstance(value, str):
                raise UsageError(
                    f"a label value is an integer from 0 to 65535 or a colour such as #ff0000, not {value!r}"
                )

    def to_json(self) -> dict[str, str | None]:
        classes = self.classes
        return {
            "classes": ",".join(map(format_label, classes)) if isinstance(classes, tuple) else classes,
            "ignore_label": format_label(self.ignore_label) if self.ignore_label else None,
        }


@dataclass(frozen=True)
class LabelRule:
    labels: list[Label]
    foreground: set[Label]
    ignored: Label | None

    def find_nearest_labels(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return an index into `labels` for each row of the K×3 `values`."""
        return np.asarray(np.argmin([((values - label) ** 2).sum(axis=1) for label in self.labels], axis=0))

    def apply(self, pixels: Pixels) -> Annotation:
        """Assign each pixel to its nearest label, which for a binary mask is a threshold at the midpoint."""
        values, run_indices, run_lengths = encode_runs(pixels)
        nearest = self.find_nearest_labels(values)

        def select_pixels(selected: Iterable[Label | None]) -> Mask:
            is_selected = np.isin(nearest, [self.labels.index(label) for label in selected if label])
            return np.repeat(is_selected[run_indices], run_lengths).reshape(pixels.shape[:2])

        ignored = select_pixels([self.ignored]) if self.ignored else None
        return Annotation(
            select_pixels(self.foreground), ignored if ignored is not None and ignored.any() else None
        )


def decide_rule(survey: LabelSurvey, selection: LabelSelection, subject: str, hint: str) -> LabelRule:
    """Decide which of the surveyed labels are foreground.

    Args:
        survey: The labels of every mask file.
        selection: The user's options.
        subject: The description of the files in an error message.
        hint: The options that an error recommends.

    Raises:
        LabelError: The labels are ambiguous, or `selection.classes` names one that no file has.
    """
    labels = survey.get_labels()
    description = f"{subject} have the values {_describe_labels(labels, survey)}"
    ignored = survey.find_label(selection.ignore_label, labels) if selection.ignore_label else None
    if isinstance(selection.classes, tuple):
        matches = {value: survey.find_label(value, labels) for value in selection.classes}
        if missing := [format_label(value) for value, label in matches.items() if label is None]:
            raise LabelError(f"{description}, which do not include {format_names(missing)}; {hint}")
        return LabelRule(labels, {label for label in matches.values() if label}, ignored)
    candidates = [label for label in labels if label != ignored]
    if len(candidates) < 2:
        # With a single value, every mask is empty or full.
        is_foreground = [label for label in candidates if max(label) > 127 or label == (1, 1, 1)]
        return LabelRule(labels, set(is_foreground), ignored)
    if len(candidates) > 2 and selection.classes is None:
        raise LabelError(f"{description}, so the foreground is ambiguous; {hint}")
    rule = LabelRule(labels, set(candidates[1:]), ignored)
    corner_indices = rule.find_nearest_labels(np.reshape(list(survey.corner_counts.elements()), (-1, 3)))
    if sum(labels[index] in rule.foreground for index in corner_indices) > survey.file_count / 2:
        raise LabelError(
            f"{description}, and the corners of most are not {format_label(candidates[0])}, "
            f"so the background is ambiguous; {hint}"
        )
    return rule


class MaskReader:
    """Reads the ground truth of one data set. Several threads may share it."""

    def __init__(self, mask_files: Sequence[Iterable[Path]], selection: LabelSelection, root: Path) -> None:
        selection.check_mask_values()
        self._mask_files, self._selection, self._root = mask_files, selection, root
        self._lock = threading.Lock()
        self._binary_value: int | None = None
        self._rule: LabelRule | None = None

    def read_annotation(self, path: Path) -> Annotation:
        image = read_mask_image(path)
        # Surveying decodes every file a second time. It cannot change the result while all files so far
        # are 0/1, or all are 0/255, so it waits for the first file that is not.
        if self._rule is None and self._selection == LabelSelection():
            value = get_binary_value(image)
            with self._lock:
                self._binary_value = self._binary_value or value
                is_consistent = value is not None and value in (0, self._binary_value)
            if is_consistent:
                return Annotation(image.pixels > (value or 255) // 2)
        return self.get_rule().apply(image.pixels)

    def get_rule(self) -> LabelRule:
        with self._lock:
            if self._rule is None:
                survey = LabelSurvey()
                for image in read_mask_images(chain.from_iterable(self._mask_files)):
                    survey.add_image(image)
                subject = f"the masks in {self._root}"
                self._rule = decide_rule(survey, self._selection, subject, _GROUND_TRUTH_HINT)
            return self._rule


def get_binary_value(image: MaskImage) -> int | None:
    """Return 1 or 255 for a mask of that value on 0, 0 for an empty mask, and None for any other."""
    pixels = image.pixels
    if pixels.ndim != 2 or pixels.dtype != np.uint8 or pixels[[0, 0, -1, -1], [0, -1, 0, -1]].min() > 0:
        return None
    peak, margin = int(pixels.max()), 16 * image.is_jpeg
    if peak <= 1:
        return None if peak and image.is_jpeg else peak
    has_other_values = cv2.countNonZero(cv2.inRange(pixels, (1 + margin,), (254 - margin,)))
    return 255 if peak == 255 and not has_other_values else None


def format_label(label: Label | str) -> str:
    if isinstance(label, str):
        return label
    return str(label[0]) if len(set(label)) == 1 else f"#{bytes(label).hex()}"


def _describe_labels(labels: list[Label], survey: LabelSurvey) -> str:
    indices = {
        color: f" (palette index {index})"
        for index, colors in survey.palette_colors.items()
        for color in colors
        if len(colors) == 1 and len(set(color)) > 1
    }
    return format_names((format_label(label) + indices.get(label, "") for label in labels), 24)


def _parse_label(value: LabelValue) -> Label | str:
    text = str(value).strip()
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return tuple(bytes.fromhex(text[1:]))
    if re.fullmatch(r"[0-9]{1,5}", text) and int(text) <= 65535:
        return (int(text),) * 3
    if not text:
        raise UsageError("a label value or class name must not be empty")
    return text
