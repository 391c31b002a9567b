"""The cropped images and pretrained encoders, as compact files that a machine with no network can read."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import cv2
import numpy as np
import safetensors.torch
import timm
import torch
from torch import Tensor

from streamseg.models.catalog import SHIPPED_DIRECTORY
from streamseg.training.examples import Example, Split, load_splits
from streamseg.training.recipe import Recipe
from streamseg.training.recipe_files import read_tables

EXAMPLES_FILE = "examples.zip"
# The "holdout" stage also validates on these: a whole source, and patients that it never trained on.
HELD_OUT_DATASET = "cvc-clinicdb"
HELD_OUT_VIDEOS = {"seq4", "seq15", "seq18", "seq21", "seq5_neg", "seq7_neg", "seq10_neg", "seq22_neg"}
_STORED_INPUT_SIZE = 288  # examples are stored at 1.25 times this size
_GROUP_SIZE = 64  # weights that share one quantisation scale


def load_recipe(batch_size: int = 2, seed: int = 0) -> Recipe:
    model = {"name": "distillation", "architecture": "fpn", "input_size": _STORED_INPUT_SIZE}
    optimisation = {"steps": 1, "batch_size": batch_size, "seed": seed}
    tables = read_tables(SHIPPED_DIRECTORY / "distillation.toml")
    return Recipe.model_validate(tables | {"model": model, "optimisation": optimisation})


def write_examples(data_directory: Path, output_directory: Path) -> None:
    records = []
    with ZipFile(output_directory / EXAMPLES_FILE, "w") as archive:
        for split in load_splits(load_recipe(), [data_directory]):
            for part in ("training", "validation"):
                for example in getattr(split, part):
                    image = cv2.imencode(".webp", example.rgb[..., ::-1], (cv2.IMWRITE_WEBP_QUALITY, 90))[1]
                    archive.writestr(f"{len(records)}.webp", image.tobytes())
                    archive.writestr(f"{len(records)}.png", cv2.imencode(".png", example.mask)[1].tobytes())
                    records.append((split.name, part, example.group, example.fingerprint.hex()))
        archive.writestr("index.json", json.dumps(records))


def read_splits(input_directory: Path, stage: str) -> list[Split]:
    splits = {name: Split(name, settings) for name, settings in load_recipe().data.items()}
    with ZipFile(input_directory / "examples" / EXAMPLES_FILE) as archive, ThreadPoolExecutor() as pool:

        def decode_image(name: str, flags: int) -> np.ndarray:
            return cv2.imdecode(np.frombuffer(archive.read(name), np.uint8), flags)

        def read_example(index: int) -> Example:
            rgb = decode_image(f"{index}.webp", cv2.IMREAD_COLOR)[..., ::-1].copy()
            mask = decode_image(f"{index}.png", cv2.IMREAD_GRAYSCALE)
            return Example(rgb, mask, records[index][2], bytes.fromhex(records[index][3]))

        records = json.loads(archive.read("index.json"))
        for (name, part, *_), example in zip(
            records, pool.map(read_example, range(len(records))), strict=True
        ):
            getattr(splits[name], part).append(example)
    return [hold_out_sources(split) if stage == "holdout" else split for split in splits.values()]


def hold_out_sources(split: Split) -> Split:
    groups = (
        {example.group for example in split.training} if split.name == HELD_OUT_DATASET else HELD_OUT_VIDEOS
    )
    divided = split.hold_out(groups)
    return replace(divided, validation=split.validation + divided.validation)


def write_encoder(name: str, input_size: int, output_directory: Path) -> None:
    """Download timm's encoder `name`, and store it as group-wise INT8."""
    options = (
        {"img_size": input_size, "num_classes": 0} if name.startswith("vit") else {"features_only": True}
    )
    tensors = {}
    for key, weight in timm.create_model(name, pretrained=True, **options).state_dict().items():
        if weight.ndim > 1 and weight.numel() > 50_000 and weight[0].numel() % _GROUP_SIZE == 0:
            groups = weight.reshape(-1, _GROUP_SIZE)
            scales = tensors[f"{key}.scales"] = groups.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
            weight = (groups / scales).round().to(torch.int8).view(weight.shape)
        tensors[key] = weight.contiguous()
    safetensors.torch.save_file(tensors, output_directory / f"{name}.safetensors")


def read_encoder(name: str, input_directory: Path) -> dict[str, Tensor]:
    tensors = safetensors.torch.load_file(input_directory / "encoders" / f"{name}.safetensors")
    for key in [key.removesuffix(".scales") for key in tensors if key.endswith(".scales")]:
        tensors[key] = (tensors[key].view(-1, _GROUP_SIZE) * tensors.pop(f"{key}.scales")).view(
            tensors[key].shape
        )
    return tensors
