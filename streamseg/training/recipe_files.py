"""Lookup, parsing, overriding and inheritance of a recipe's tables, before validation."""

import copy
import re
import tomllib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from streamseg.errors import StreamsegError, UsageError
from streamseg.models.catalog import SHIPPED_DIRECTORY, list_shipped_models, open_model_for_training

Tables = dict[str, Any]

_FINE_TUNING = {"steps": 500, "learning_rate": 3e-4, "encoder_learning_rate": 1e-4, "checkpoint_every": 100}
LOSS_KEYS = ("bce_weight", "dice_weight", "boundary_weight", "presence_weight")


def list_shipped_recipes() -> dict[str, Path]:
    models = {
        path.stem.replace("recipe", path.parent.name, 1): path
        for path in SHIPPED_DIRECTORY.glob("*/recipe*.toml")
    }
    return dict(sorted(models.items())) | {
        path.stem: path for path in sorted(SHIPPED_DIRECTORY.glob("papers/*.toml"))
    }


def find_recipe(name: str) -> Path:
    path, shipped = Path(name), list_shipped_recipes()
    if path.is_file():
        return path
    if name in shipped:
        return shipped[name]
    if path.suffix:
        raise StreamsegError(f"there is no recipe file {path}")
    raise UsageError(f"unknown recipe {name!r}; give a TOML file, or one of: {', '.join(shipped)}")


def read_tables(path: Path) -> Tables:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        hint = "; put a path with backslashes in single quotes" * bool(re.search(r"hex|\\", str(error)))
        raise StreamsegError(f"{path} is not UTF-8 TOML: {error}{hint}") from error


def build_fine_tuning_tables(model: str) -> Tables:
    """Return a short, low-learning-rate recipe. A shipped model keeps its augmentation and loss."""
    original = read_tables(list_shipped_recipes()[model]) if model in list_shipped_models() else {}
    loss = {key: value for key, value in original.get("optimisation", {}).items() if key in LOSS_KEYS}
    return {
        "model": {"start_from": model},
        "augmentation": original.get("augmentation", {}),
        "optimisation": loss | _FINE_TUNING,
    }


def apply_overrides(tables: Tables, overrides: Sequence[str]) -> Tables:
    tables = copy.deepcopy(tables)
    for override in overrides:
        key_path, equals, text = override.partition("=")
        *names, key = key_path.strip().split(".")
        table = tables
        for name in names:
            table = table.setdefault(name, {}) if isinstance(table, dict) else None
        if not (equals and names and isinstance(table, dict)):
            raise UsageError(f"a recipe override must be TABLE.KEY=VALUE, not {override!r}")
        if key in ("steps", "epochs"):  # mutually exclusive
            table.pop("epochs" if key == "steps" else "steps", None)
        try:
            table[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # the shell has removed a string's quotes
            table[key] = text
    return tables


def apply_inherited_values(tables: Tables) -> Tables:
    """Fill the keys that [model] omits from the spec of its `start_from` model."""
    model = tables.get("model")
    if not (isinstance(model, dict) and isinstance(model.get("start_from"), str)):
        return tables
    inherited = asdict(open_model_for_training(model["start_from"]).spec)
    del inherited["parameters"], inherited["training_data"]
    return tables | {"model": inherited | {"name": f"{inherited['name']}-tuned"} | model}
