"""Matching of `--data` directories to a recipe's data sets."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamseg.datasets.names import get_directory_role
from streamseg.errors import StreamsegError
from streamseg.training.recipe import ANY_DATASET, DataSet, Recipe


class DatasetLocation(NamedTuple):
    name: str
    settings: DataSet
    root: Path


def locate_datasets(recipe: Recipe, directories: Sequence[Path]) -> list[DatasetLocation]:
    """Find the recipe's data sets in `directories`. If it names none, each directory is a data set."""
    for directory in directories:
        if not directory.is_dir():
            raise StreamsegError(f"{directory} is not a directory")
    if recipe.data.keys() <= {ANY_DATASET}:
        settings = recipe.data.get(ANY_DATASET, DataSet())
        return [
            DatasetLocation(name, settings, directory)
            for name, directory in zip(_get_unique_names(directories), directories, strict=True)
        ]
    locations = []
    for name, settings in recipe.data.items():
        root = next(filter(None, (_find_dataset_root(directory, name) for directory in directories)), None)
        if root is None:
            raise StreamsegError(
                f"the recipe needs the data set {name!r}, which no --data directory contains"
            )
        locations.append(DatasetLocation(name, settings, root))
    for directory in directories:
        if not any(
            (root := _find_dataset_root(directory, location.name)) and root.samefile(location.root)
            for location in locations
        ):
            raise StreamsegError(
                f"the recipe takes one directory for each of {', '.join(recipe.data)}, so {directory} "
                f"would be unused; add it with --set data.{_get_resolved_name(directory)}.weight=1"
            )
    return locations


def _find_dataset_root(directory: Path, name: str) -> Path | None:
    """Return the root of data set `name`. `directory` may be the root, its parent, train/ or images/."""
    if _has_name(directory, name):
        return directory
    if (directory.name == "train" or get_directory_role(directory.name)) and _has_name(
        directory.parent, name
    ):
        return directory.parent
    return directory / name if (directory / name).is_dir() else None


def _has_name(directory: Path, name: str) -> bool:
    return name in (directory.name, _get_resolved_name(directory))


def _get_unique_names(directories: Sequence[Path]) -> list[str]:
    """Prefix duplicate names with their parents' (a/train, b/train), as metrics are keyed by name."""
    counts = Counter(map(_get_resolved_name, directories))
    return [
        _get_resolved_name(directory)
        if counts[_get_resolved_name(directory)] == 1
        else f"{directory.resolve().parent.name}/{_get_resolved_name(directory)}"
        for directory in directories
    ]


def _get_resolved_name(directory: Path) -> str:
    return directory.resolve().name
