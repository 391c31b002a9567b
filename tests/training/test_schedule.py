import torch

from streamseg.training.recipe import Optimisation
from streamseg.training.schedule import build_schedule


def test_build_schedule_accepts_short_runs(tmp_path):
    for steps in range(1, 60):
        optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
        schedule = build_schedule(optimiser, Optimisation(steps=steps))
        for _ in range(steps):
            assert 0 < schedule.get_last_lr()[0] <= 1
            optimiser.step()
            schedule.step()
