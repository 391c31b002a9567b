"""A recipe and images to train on."""

import numpy as np
import torch
from PIL import Image

from streamseg.training.examples import Example
from tests.helpers.media import get_synthetic_colon

RECIPE = """
[model]
name = "tiny"
architecture = "fpn"
arguments = { encoder = "test_efficientnet", width = 8 }
input_size = 64

[augmentation]
panels = 0.2
paste_lesion = 0.3
erase_lesion = 0.1
paste_small_lesion = 0.1
compress = 0.2
exchange_colour = 0.2

[optimisation]
steps = STEPS
batch_size = 8
learning_rate = 2e-2
encoder_learning_rate = 5e-3
checkpoint_every = 4
"""


def write_recipe(directory, steps=8):
    (directory / "recipe.toml").write_text(RECIPE.replace("STEPS", str(steps)))
    return directory / "recipe.toml"


def write_dataset(frames, masks, names, start=2.0):
    for index, name in enumerate(names):
        for directory, pixels in zip(
            (frames, masks), get_synthetic_colon(96, 80).render(start + index / 10), strict=True
        ):
            directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(directory / f"{name}.png")


def create_lesion_example(centre=(40, 50), radius=12):
    """A blue lesion on red tissue."""
    rows, columns = np.mgrid[:160, :160]
    mask = np.hypot(columns - centre[0], rows - centre[1]) < radius
    rgb = np.where(mask[..., None], (40, 60, 220), (200, 60, 40)).astype(np.uint8)
    return Example(rgb, mask.astype(np.uint8) * 255, "spot")


def randomize_weights(network):
    """Replace the download of pretrained weights."""
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.1, generator=generator)
