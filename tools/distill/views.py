"""Augmented views on the GPU, with the teachers' outputs, from which each learner samples its batches."""

from collections.abc import Iterator, Sequence

import cv2
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader

from streamseg.system.hardware import get_core_count
from streamseg.training.batches import Batches
from streamseg.training.examples import Split
from tools.distill.config import TEACHER_CHANNELS, VIEW_SIZE
from tools.distill.inputs import load_recipe

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FEATURE_SIZE = VIEW_SIZE // 14
# A view is sampled in proportion to BASE_PRIORITY plus the last student's error on it, which is from 0 to 1.
BASE_PRIORITY, INITIAL_ERROR = 0.3, 0.4


def iterate_batches(splits: Sequence[Split], batch_size: int, seed: int) -> Iterator[list[Tensor]]:
    """Yield N×3×H×W images and N×1×H×W masks, both uint8, on DEVICE."""
    cv2.setNumThreads(0)
    batches = Batches(splits, load_recipe(batch_size, seed).replace_values(model={"input_size": VIEW_SIZE}))
    worker_count = max(get_core_count() - 4, 0)
    # Forked workers share the examples, which any other start method would copy into each.
    options = {"num_workers": worker_count, "multiprocessing_context": "fork"} if worker_count else {}
    for batch in DataLoader(batches, None, sampler=range(10**7), pin_memory=DEVICE == "cuda", **options):
        images, masks = (part.to(DEVICE, non_blocking=True) for part in batch)
        yield [images.permute(0, 3, 1, 2), masks[:, None]]


def resize(batch: Tensor, size: int) -> Tensor:
    resized = functional.interpolate(batch.float(), (size, size), mode="bilinear")
    return resized.contiguous(memory_format=torch.channels_last)


class ViewBuffer:
    """A ring buffer of images and masks and, with `has_targets`, the teachers' logits and features."""

    def __init__(self, capacity: int, *, has_targets: bool) -> None:
        layouts = [(3, VIEW_SIZE, torch.uint8), (1, VIEW_SIZE, torch.uint8)]
        if has_targets:
            layouts += [(1, VIEW_SIZE // 2, torch.float16), (TEACHER_CHANNELS, FEATURE_SIZE, torch.float16)]
        self._tensors = [
            torch.zeros(capacity, channels, size, size, dtype=dtype, device=DEVICE)
            for channels, size, dtype in layouts
        ]
        self.priorities = torch.zeros(capacity, device=DEVICE)
        self._is_mixed = torch.zeros(capacity, dtype=torch.bool, device=DEVICE)
        self._position = 0
        if DEVICE == "cuda":  # this buffer's learners take turns, so their graphs share one memory pool
            self.graph_pool, self.capture_stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def add(self, parts: Sequence[Tensor], mixed_count: int = 0) -> None:
        """Store a batch whose size divides the capacity. Its first `mixed_count` views are mixup blends."""
        rows = slice(self._position, self._position + len(parts[0]))
        for tensor, part in zip(self._tensors, parts, strict=True):
            tensor[rows] = part
        self.priorities[rows] = BASE_PRIORITY + INITIAL_ERROR
        self._is_mixed[rows] = torch.arange(len(parts[0]), device=DEVICE) < mixed_count
        self._position = rows.stop % len(self.priorities)

    def sample(self, count: int, *, use_mixup: bool) -> tuple[Tensor, list[Tensor]]:
        """Return `count` indices and their views, in all eight orientations, with no host synchronisation."""
        # Blends are ambiguous by design, so their error must not raise their priority.
        weights = torch.where(self._is_mixed, use_mixup * 0.5, self.priorities)
        indices = (weights / torch.empty_like(weights).exponential_()).topk(count, sorted=False).indices
        indices = indices[torch.rand(count, device=DEVICE).argsort()]
        return indices, [_orient(tensor[indices]) for tensor in self._tensors]


def _orient(batch: Tensor) -> Tensor:
    for chunk_count, transform in ((2, lambda x: x.flip(2)), (4, lambda x: x.flip(3)), (8, lambda x: x.mT)):
        chunks = batch.tensor_split(chunk_count)
        batch = torch.cat([transform(chunk) if index % 2 else chunk for index, chunk in enumerate(chunks)])
    return batch
