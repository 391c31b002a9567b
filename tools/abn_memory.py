"""Peak memory and time of a training step of Wide ResNet-38 + FPN, with and without InPlace-ABN.

    python tools/abn_memory.py [TABLE.KEY=VALUE ...]

The step is the trainer's own, from the skin-paper recipe with those overrides, so weights, gradients and the
optimiser's state all count. On a GPU this reads torch's allocator. On a CPU it reads how far the process's
resident memory rose, which needs Linux.
"""

import multiprocessing
import os
import resource
import sys
import time

import psutil
import torch

from streamseg.training.distributed import init_distributed
from streamseg.training.recipe import Recipe
from streamseg.training.recipe_files import find_recipe
from streamseg.training.trainer import Trainer


def measure_step(overrides):
    recipe = Recipe.load(find_recipe("skin-paper"), ["optimisation.steps=100", *overrides])
    shape = (recipe.optimisation.batch_size, recipe.model.input_size, recipe.model.input_size)
    images, masks = (torch.randint(256, size, dtype=torch.uint8) for size in ((*shape, 3), shape))
    with init_distributed() as context:
        on_gpu, initial_rss = context.device.type == "cuda", psutil.Process().memory_info().rss
        trainer = Trainer(recipe, context, resuming=False)
        # The first step makes the optimiser's state, and lets cuDNN choose its kernels.
        trainer.train_step(*(tensor if on_gpu else tensor[:2, :32, :32] for tensor in (images, masks)))
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        clock = time.perf_counter if on_gpu else time.process_time
        started = clock()
        trainer.train_step(images, masks)
        seconds = clock() - started
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_rss
    return (torch.cuda.max_memory_allocated() if on_gpu else resident) / 2**20, seconds


def main():
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "131072"  # or glibc keeps freed tensors resident
    measurements = []
    for label, switch in (("BatchNorm + leaky ReLU", "false"), ("InPlace-ABN", "true")):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            measurements.append(
                pool.apply(measure_step, ([*sys.argv[1:], f"model.arguments.inplace_abn={switch}"],))
            )
        print(f"{label}: {measurements[-1][0]:,.0f} MiB, {measurements[-1][1]:.2f} s", flush=True)
    memory, seconds = (inplace / baseline - 1 for baseline, inplace in zip(*measurements, strict=True))
    print(f"Memory {memory:+.1%}, time {seconds:+.1%}")


if __name__ == "__main__":
    main()
