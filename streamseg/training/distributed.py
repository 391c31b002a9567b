"""The process group under `torchrun`, or a single process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed

from streamseg.system.logging import logger

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this process validates, logs and writes files."""
        return self.rank == 0

    def broadcast_object(self, value: T) -> T:
        objects = [value]
        if self.size > 1:
            distributed.broadcast_object_list(objects)
        return objects[0]


SINGLE_PROCESS = DistributedContext(torch.device("cpu"))


@contextmanager
def init_distributed() -> Iterator[DistributedContext]:
    """Select a device, preferring the GPU. Under `torchrun`, join the group and log only on rank 0."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield DistributedContext(device)
        return
    distributed.init_process_group(distributed.get_default_backend_for_device(device))
    was_disabled = logger.disabled
    logger.disabled = was_disabled or distributed.get_rank() > 0
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        logger.disabled = was_disabled
        distributed.destroy_process_group()
