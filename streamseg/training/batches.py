"""The training batches. Each depends only on the seed and its step, so a resumed run sees the same ones."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from streamseg.errors import StreamsegError
from streamseg.training.augmentation import augment_example, sample_bernoulli
from streamseg.training.compositing import erase_lesion, paste_lesion
from streamseg.training.distributed import SINGLE_PROCESS, DistributedContext
from streamseg.training.examples import Example, Split
from streamseg.training.recipe import Recipe
from streamseg.types import Pixels


class Batches(Dataset[list[Tensor]]):
    """Item `step` is this process's shard of the batch.

    That is N×H×W×3 images and N×H×W masks, both uint8, and then their features if there is such a teacher.
    If any example has ignored pixels, the masks are N×H×W×2, and the second channel flags them.
    """

    def __init__(
        self, splits: Sequence[Split], recipe: Recipe, context: DistributedContext = SINGLE_PROCESS
    ) -> None:
        self._recipe, self._context = recipe, context
        self._examples = [example for split in splits for example in split.training]
        self._lesions = [example for example in self._examples if example.has_lesion]
        self._has_ignored_pixels = any(example.ignored is not None for example in self._examples)
        weights = np.concatenate([_compute_sampling_weights(split) for split in splits])
        if recipe.optimisation.draw == "uniform":
            weights = np.ones_like(weights)
        if not self._lesions or not weights.sum():
            raise StreamsegError("the training data contains no image with a lesion in its mask")
        self._probabilities = weights / weights.sum()

    def __getitem__(self, step: int) -> list[Tensor]:
        optimization_config, augmentation = self._recipe.optimisation, self._recipe.augmentation
        rng = np.random.default_rng(
            (optimization_config.seed, step * self._context.size + self._context.rank)
        )
        is_early = step < optimization_config.early_share * optimization_config.steps
        size = (
            optimization_config.early_size
            if optimization_config.early_size and is_early
            else self._recipe.model.input_size
        )
        examples = []
        local_batch_size = optimization_config.batch_size // self._context.size
        for index, colour_index in rng.choice(
            len(self._examples), (local_batch_size, 2), p=self._probabilities
        ):
            example = self._examples[index]
            if example.has_lesion:
                if rng.random() < augmentation.erase_lesion:
                    example = erase_lesion(example, rng)
            elif rng.random() < augmentation.paste_lesion:
                example = paste_lesion(example, self._lesions[rng.integers(len(self._lesions))], rng)
            if sample_bernoulli(augmentation.paste_small_lesion, rng):
                donor = self._lesions[rng.integers(len(self._lesions))]
                example = paste_lesion(example, donor, rng, small=True)
            examples.append(augment_example(example, self._examples[colour_index], size, augmentation, rng))
        columns = zip(
            *((example.rgb, self._build_target(example), example.features) for example in examples),
            strict=True,
        )
        return [torch.from_numpy(np.stack(column)) for column in columns if column[0] is not None]

    def _build_target(self, example: Example) -> Pixels:
        if not self._has_ignored_pixels:
            return example.mask
        return np.dstack(
            [example.mask, np.zeros_like(example.mask) if example.ignored is None else example.ignored]
        )


def _compute_sampling_weights(split: Split) -> list[float]:
    """Weight each video by the square root of its length, because its frames are correlated."""
    keys = [(example.has_lesion, example.group) for example in split.training]
    lengths = Counter(keys)
    totals = {
        lesion: sum(length**0.5 for key, length in lengths.items() if key[0] == lesion)
        for lesion in (False, True)
    }
    class_weights = {True: split.settings.weight, False: split.settings.clean_weight}
    return [class_weights[key[0]] / lengths[key] ** 0.5 / totals[key[0]] for key in keys]
