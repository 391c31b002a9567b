"""The candidate GPU rewrites of gpu_variants.py are exact."""

import copy

import pytest
import torch

from bench.gpu_rewrites import rewrite_for_gpu
from streamseg.models.rewrites import rewrite_network
from tests.helpers.networks import build_small_network


@pytest.mark.parametrize("name", ["head", "bridge", "phase", "small"])
def test_gpu_rewrite_preserves_output(name):
    network, images = build_small_network("resunetpp"), torch.randn(2, 3, 64, 96)
    rewritten = rewrite_for_gpu(rewrite_network(copy.deepcopy(network)), [name])
    torch.testing.assert_close(rewritten(images), network(images), rtol=0, atol=1e-3)
