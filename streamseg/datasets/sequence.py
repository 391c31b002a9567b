"""A data set as sequences of frames, each frame with its ground truth."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from streamseg.datasets.annotations.outlines import Size
from streamseg.datasets.annotations.shapes import ShapeSource
from streamseg.datasets.annotations.targets import GroundTruth, ShapeRule
from streamseg.datasets.labels import Annotation, LabelError, MaskReader
from streamseg.datasets.masks import check_shape
from streamseg.datasets.names import is_negative_name, split_words
from streamseg.datasets.pairing import Files, pair_by_name, sort_by_decode_order
from streamseg.errors import StreamsegError, raise_combined_error
from streamseg.system.logging import logger
from streamseg.types import Frame, Mask, Pixels
from streamseg.video.file_source import FileSource
from streamseg.video.image_source import ImageSource
from streamseg.video.source import DEFAULT_RATE, Source


@dataclass(frozen=True)
class Sequence:
    """One video, or all the images of a set of stills."""

    name: str
    directory: Path  # the path that makes `run` read only this sequence
    frames: Files | Path  # images, or a video file
    masks: Files  # empty with `shapes`, and for some videos without a polyp
    stills: bool | None = None  # None if the layout does not determine it
    mask_reader: MaskReader | None = None  # set by `open_dataset`, and shared by all its sequences
    shapes: ShapeSource | None = None  # annotation files, in place of masks
    shape_rule: ShapeRule | None = None  # set like `mask_reader`, if any sequence has shapes
    rate: Fraction | None = None  # the frame rate of its images, if the data set states it

    @property
    def is_negative(self) -> bool:
        """Whether its name or its parent directory's says that it has no polyp."""
        parent_name = self.directory.parent.name
        return (
            is_negative_name(self.name)
            or parent_name.lower().startswith("negative")
            or split_words(parent_name)[:2] in (("sundatabase", "negative"), ("sun", "negative"))
        )

    @property
    def is_box_only(self) -> bool:
        return bool(self.shape_rule and self.shape_rule.box_only_entry)

    def pair_masks(self) -> "Sequence":
        """Return a copy whose masks are validated and sorted in frame order."""
        if not self.masks:
            if not (self.shapes or self.is_negative):
                path = self.frames if isinstance(self.frames, Path) else self.frames.directory
                raise StreamsegError(
                    f"found no masks for {path}, and no annotations; give its annotation file with "
                    "--annotations, or exclude it with --videos"
                )
            return self
        if isinstance(self.frames, Path):
            return replace(self, masks=sort_by_decode_order(self.masks, "mask"))
        return replace(self, masks=pair_by_name(self.frames, self.masks, "mask"))

    def get_image_rate(self, rate: Fraction | None) -> Fraction:
        return rate or self.rate or DEFAULT_RATE

    def open(self, rate: Fraction | None = None) -> Source:
        if isinstance(self.frames, Files):
            name, files = str(self.frames.directory), list(self.frames)
            return ImageSource(name, files, stills=bool(self.stills), rate=self.get_image_rate(rate))
        source = FileSource(self.frames, rate=rate)
        source.stills = bool(self.stills)
        return source

    def read_annotation(self, index: int) -> Annotation:
        assert self.mask_reader
        return self.mask_reader.read_annotation(self.masks[index])

    def read_frame_ground_truth(self, frame: Frame) -> GroundTruth:
        return self.read_ground_truth(frame.index, (frame.picture.bounds.width, frame.picture.bounds.height))

    def read_ground_truth(self, index: int, size: Size) -> GroundTruth:
        """Read the ground truth of frame `index`, and validate that it has the frame's `size`."""
        if self.shapes:
            assert self.shape_rule
            key = self.frames.names[index] if isinstance(self.frames, Files) else index
            return self.shape_rule.apply(self.shapes.read_frame(key), size, self.describe_frame(index))
        if not self.masks:
            return GroundTruth(Annotation(np.zeros(size[::-1], np.bool_)), [])
        self.check_index(self.masks, "mask", index)
        annotation = self.read_annotation(index)
        check_shape(annotation.foreground, self.masks[index], size[::-1], self.describe_frame(index))
        return GroundTruth(annotation)

    def describe_frame(self, index: int) -> str:
        return (
            f"frame {index + 1} of {self.frames}"
            if isinstance(self.frames, Path)
            else str(self.frames[index])
        )

    # A video file's header may not say how many frames it has, so they are counted as they are decoded.
    def check_index(self, files: Files, kind: str, index: int) -> None:
        if index >= len(files):
            raise StreamsegError(
                f"{self.frames} has more frames than the {len(files)} {kind}s in {files.directory}, "
                f"which end at {files.names[-1]}"
            )

    def check_count(self, files: Files, kind: str, frame_count: int) -> None:
        if len(files) > frame_count:
            raise StreamsegError(
                f"{self.frames} has {frame_count} frames, but {files.directory} has {len(files)} {kind}s: "
                f"there is no frame for {files.names[frame_count]}"
            )

    def check_fully_read(self, source: Source) -> None:
        """Log decoding damage and validate the mask count. Call it after the last frame."""
        if source.damage.frames:
            logger.warning(f"{source.name} is damaged: {source.damage.frames} frames were lost or patched")
        self.check_count(self.masks, "mask", source.frames_read)
        if self.shapes and isinstance(self.frames, Path):
            self.shapes.check_frame_count(source.frames_read, self.frames)

    def list_annotation_files(self) -> Iterator[Path]:
        return self.shapes.list_files() if self.shapes else iter(self.masks)

    def iterate_labelled_images(self) -> Iterator[tuple[str, Pixels, Mask]]:
        return ((name, rgb, annotation.foreground) for name, rgb, annotation in self.read_annotated_frames())

    def read_annotated_frames(self) -> Iterator[tuple[str, Pixels, Annotation]]:
        """Yield (name, RGB pixels, annotation). Invalid masks are reported together at the end."""
        errors = []
        with closing(self.open()) as source:
            for frame in source.frames():
                if self.masks:  # too few masks is one error, not one per remaining frame
                    self.check_index(self.masks, "mask", frame.index)
                try:
                    annotation, _ = self.read_frame_ground_truth(frame)
                except LabelError:
                    raise
                except StreamsegError as error:
                    errors.append(str(error))
                else:
                    is_unlabelled = (
                        self.shapes and annotation.ignored is not None and annotation.ignored.all()
                    )
                    if not is_unlabelled:
                        yield frame.name, frame.picture.to_rgb(), annotation
            raise_combined_error(errors)
            self.check_fully_read(source)


@dataclass(frozen=True)
class Dataset:
    root: Path
    sequences: tuple[Sequence, ...]
    stills: bool
    unread: tuple[Path, ...]  # paths that are not part of the layout
    unselected: tuple[str, ...]  # the names of the sequences that `videos` excluded

    @property
    def box_only_entry(self) -> str | None:
        """The location of a polyp that has a box but no outline, if there is one."""
        rule = self.sequences[0].shape_rule
        return rule.box_only_entry if rule else None

    @property
    def annotation_formats(self) -> list[str]:
        """The formats of the annotation files. Empty if the ground truth is mask files."""
        return sorted({sequence.shapes.format_name for sequence in self.sequences if sequence.shapes})

    def replace_mask_reader(self, mask_reader: MaskReader) -> "Dataset":
        return replace(
            self, sequences=tuple(replace(sequence, mask_reader=mask_reader) for sequence in self.sequences)
        )

    def files(self) -> Iterator[Path]:
        for sequence in self.sequences:
            yield from [sequence.frames] if isinstance(sequence.frames, Path) else sequence.frames
            yield from sequence.list_annotation_files()
