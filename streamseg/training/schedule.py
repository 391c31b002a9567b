"""Learning rate schedules."""

import math
from bisect import bisect_right
from itertools import accumulate

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR

from streamseg.training.recipe import Optimisation


def build_schedule(optimiser: Optimizer, config: Optimisation) -> LRScheduler:
    if config.schedule == "one-cycle":
        learning_rates = [group["lr"] for group in optimiser.param_groups]
        return OneCycleLR(
            optimiser,
            learning_rates,
            total_steps=config.steps + 1,
            # A zero-length warm-up would divide by zero.
            pct_start=max(0.04, 1.5 / (config.steps + 1)),
            cycle_momentum=False,
            final_div_factor=4,
        )
    return LambdaLR(
        optimiser,
        lambda step: compute_cyclic_factor(step, config) if config.schedule == "cyclic" else 1.0,
    )


def get_restart_steps(config: Optimisation) -> list[int]:
    """Return the first step of every cycle after the first."""
    *ends, total = accumulate(config.cycle_growth**cycle for cycle in range(config.cycles))
    return sorted({round(config.steps * end / total) for end in ends} - {0, config.steps})


def compute_cyclic_factor(step: int, config: Optimisation) -> float:
    """Return the learning rate multiplier of cosine annealing with warm restarts."""
    restart_steps = get_restart_steps(config)
    cycle = bisect_right(restart_steps, step)
    start, end = [0, *restart_steps, config.steps][cycle : cycle + 2]
    position = (step - start) / (end - start)
    cosine_factor = (1 + math.cos(math.pi * position * config.cycle_sweeps)) / 2
    warm_up_factor = min(1, 0.04 + position / config.cycle_warm_up) if config.cycle_warm_up else 1
    return warm_up_factor * (
        config.cycle_floor + (config.cycle_decay**cycle - config.cycle_floor) * cosine_factor
    )
