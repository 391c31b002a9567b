"""The latency histogram."""

import numpy as np
import pytest

from streamseg.pipeline.timing import Latencies


@pytest.mark.parametrize("seed", range(5))
def test_latency_percentiles_match_numpy(seed):
    seconds = np.random.default_rng(seed).lognormal(-4, 1, 2000)
    latencies = Latencies()
    for value in seconds:
        latencies.add(value)
    for percent in (50, 95, 99, 100):
        expected = 1000 * np.percentile(seconds, percent, method="inverted_cdf")
        assert latencies.compute_percentile_ms(percent) == pytest.approx(expected, rel=0.003)
