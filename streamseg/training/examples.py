"""Loading of training examples and their division into training and validation sets."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from streamseg.datasets.fingerprints import compute_fingerprint
from streamseg.datasets.labels import LabelSelection, MaskReader
from streamseg.datasets.layouts import open_dataset
from streamseg.datasets.names import Key, get_source_name, read_name_list, split_words
from streamseg.datasets.sequence import Dataset
from streamseg.errors import StreamsegError, format_names
from streamseg.preprocess.view_finder import ViewFinder
from streamseg.system.logging import logger
from streamseg.training.dataset_paths import locate_datasets
from streamseg.training.recipe import DataSet, Recipe
from streamseg.types import FloatMap, Pixels
from streamseg.video.images import RgbImage
from streamseg.video.scaling import resize_image

STORAGE_SCALE = 1.25  # images are stored larger than input_size, to retain detail for zoom augmentation


@dataclass(frozen=True)
class Example:
    rgb: Pixels
    mask: Pixels  # 0 to 255, soft at the edge
    group: str  # the video's name, or a still image's own name
    fingerprint: bytes = b""  # of the whole image, as it is in the data set
    features: FloatMap | None = None  # a feature teacher's, on a coarse grid; zeros where there are none
    ignored: Pixels | None = None  # like `mask`, for pixels that count in no loss or metric

    @property
    def has_lesion(self) -> bool:
        return bool(self.mask.max() > 127)


@dataclass
class Split:
    """One data set, divided into training and validation examples."""

    name: str
    settings: DataSet
    training: list[Example] = field(default_factory=list)
    validation: list[Example] = field(default_factory=list)
    stills: bool = True
    digest: str = ""  # of the files that it was read from

    def hold_out(self, groups: set[str]) -> "Split":
        """Return a copy whose validation examples are the training examples of `groups`."""
        return replace(
            self,
            training=[example for example in self.training if example.group not in groups],
            validation=[example for example in self.training if example.group in groups],
        )


def load_splits(recipe: Recipe, directories: Sequence[Path], *, split_videos: bool = True) -> list[Split]:
    """Load and split each of the recipe's data sets. `split_videos` is passed to `open_dataset`."""
    return [_load_split(recipe, *located, split_videos) for located in locate_datasets(recipe, directories)]


def _open_mask_dataset(
    root: Path,
    settings: DataSet,
    split_videos: bool,
    held_out: Sequence[str] | None = None,
    annotations: Path | None = None,
) -> Dataset:
    dataset = open_dataset(
        root,
        stills=settings.stills,
        held_out=held_out,
        annotations=annotations,
        label_selection=settings.get_label_selection(),
        split_videos=split_videos,
    )
    if dataset.box_only_entry:
        raise StreamsegError(
            f"cannot train on {root}: it has boxes without masks or polygons ({dataset.box_only_entry}), "
            "and a network trained on filled boxes learns rectangles; `eval` can score a model on it"
        )
    return dataset


def _load_split(recipe: Recipe, name: str, settings: DataSet, root: Path, split_videos: bool) -> Split:
    training_root, validation_setting = (
        root / "train" if (root / "train").is_dir() else root,
        settings.validation,
    )
    validation_videos = validation_setting if isinstance(validation_setting, tuple) else ()
    annotations = root / settings.annotations if settings.annotations else None
    dataset = _open_mask_dataset(training_root, settings, split_videos, validation_videos, annotations)
    if dataset.unselected:
        logger.warning(
            f"{name}: leaving out {format_names(dataset.unselected)}, named for testing or validation"
        )
    validation_dataset = None
    if isinstance(validation_setting, str) and recipe.ensemble.folds == 1:
        if training_root == root:
            raise StreamsegError(f"to validate on {validation_setting}/, {root} needs a train/ beside it")
        validation_dataset = _open_mask_dataset(root / validation_setting, settings, split_videos)
    # One rule for training and validation, decided without reading any test mask.
    mask_files = [
        sequence.masks
        for sequence in (*dataset.sequences, *(validation_dataset.sequences if validation_dataset else ()))
    ]
    selection = settings.get_label_selection() if any(mask_files) else LabelSelection()
    mask_reader = MaskReader(mask_files, selection, root)
    dataset, validation_dataset = (
        dataset.replace_mask_reader(mask_reader),
        validation_dataset and validation_dataset.replace_mask_reader(mask_reader),
    )
    name_list_path = root / settings.only if settings.only else None
    examples = list(
        _read_examples(dataset, recipe, read_name_list(name_list_path) if name_list_path else None)
    )
    if name_list_path and not examples:
        raise StreamsegError(
            f"{name_list_path} lists no image of {training_root}; it must hold one file name on each line"
        )
    if dataset.stills:
        examples = [replace(example, group=get_source_name(example.group)) for example in examples]
    groups = list(dict.fromkeys(example.group for example in examples))
    test_groups = (
        _sample_groups(groups, settings.test * len(groups), seed=1) if training_root == root else set()
    )
    retained_examples = [example for example in examples if example.group not in test_groups]
    files = [
        *dataset.files(),
        *(validation_dataset.files() if validation_dataset else ()),
        *filter(None, [name_list_path]),
    ]
    split = Split(name, settings, retained_examples, stills=dataset.stills, digest=_hash_files(files))
    if recipe.ensemble.folds > 1:  # `select_fold` selects the validation examples
        return split
    if isinstance(validation_setting, str):
        assert validation_dataset
        return replace(split, validation=list(_read_examples(validation_dataset, recipe)))
    if isinstance(validation_setting, tuple):
        if missing_groups := set(validation_setting) - set(groups):
            raise StreamsegError(
                f"the recipe validates on {', '.join(sorted(missing_groups))}, which {training_root} lacks"
            )
        return split.hold_out(set(validation_setting))
    return split.hold_out(
        _sample_groups(
            [group for group in groups if group not in test_groups], validation_setting * len(groups), seed=0
        )
    )


def select_fold(split: Split, index: int, folds: int) -> Split:
    """Return fold `index`. Groups are assigned round-robin by lesion size, which stratifies the folds."""
    lesion_sizes: defaultdict[str, list[float]] = defaultdict(list)
    for example in split.training:
        lesion_sizes[example.group].append(float(example.mask.mean()))
    if len(lesion_sizes) < folds:
        raise StreamsegError(
            f"{split.name} has {len(lesion_sizes)} images or videos, too few for {folds} folds"
        )
    return split.hold_out(
        set(sorted(lesion_sizes, key=lambda group: fmean(lesion_sizes[group]))[index::folds])
    )


def _read_examples(dataset: Dataset, recipe: Recipe, only: set[Key] | None = None) -> Iterator[Example]:
    size = round(recipe.model.input_size * STORAGE_SCALE)
    for sequence in dataset.sequences:
        view_finder = ViewFinder()
        for name, rgb, annotation in sequence.read_annotated_frames():
            if only is not None and split_words(name) not in only:
                continue
            image = RgbImage(rgb)
            if dataset.stills:
                view_finder = ViewFinder()
            region = view_finder(image) if recipe.model.endoscopic else image.bounds
            mask, ignored = (
                None
                if plane is None
                else resize_image(plane[region.slices].astype(np.uint8) * 255, size, size)
                for plane in annotation
            )
            assert mask is not None
            yield Example(
                image.crop_and_resize(region, size, size),
                mask,
                name if dataset.stills else sequence.name,
                compute_fingerprint(image),
                ignored=ignored,
            )


def _hash_files(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _sample_groups(groups: list[str], count: float, *, seed: int) -> set[str]:
    # Not the recipe's seed: runs with different seeds are compared on the same images.
    return set(random.Random(seed).sample(groups, min(round(count), len(groups))))
