import os
import socket
import subprocess
import sys

import torch

from streamseg.training.batches import Batches
from streamseg.training.distributed import SINGLE_PROCESS, DistributedContext
from streamseg.training.examples import load_splits
from streamseg.training.recipe import Recipe
from streamseg.training.trainer import Trainer
from tests.helpers.training_data import write_recipe


def test_torchrun_averages_gradients_and_logs_once(videos, tmp_path):
    recipe, output = write_recipe(tmp_path, 1), tmp_path / "m.safetensors"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    overrides = ["optimisation.mixed_precision=false", "optimisation.gradient_clip=0"]
    command = [
        "-m",
        "streamseg",
        "train",
        recipe,
        "--data",
        videos,
        "-o",
        output,
        *(f"--set={item}" for item in overrides),
    ]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    process = subprocess.run(
        [sys.executable, *launch.split(), *command],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0 and process.stderr.count("Saved") == 1, process.stderr

    # After one step, Adam's first moment is a tenth of the gradient.
    loaded, moments = Recipe.load(recipe, overrides), []
    splits = load_splits(loaded, [videos])
    for rank in range(2):
        trainer = Trainer(loaded, SINGLE_PROCESS, resuming=False)
        trainer.train_step(*Batches(splits, loaded, DistributedContext(SINGLE_PROCESS.device, rank, 2))[0])
        moments.append(trainer.state_dict()["optimiser"]["state"][0]["exp_avg"])
    averaged_moment = torch.load(f"{output}.checkpoint")["optimiser"]["state"][0]["exp_avg"]
    assert not torch.allclose(*moments, atol=1e-3)
    torch.testing.assert_close(averaged_moment, sum(moments) / 2, rtol=1e-2, atol=1e-4)
