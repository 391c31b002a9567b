import numpy as np
import pytest

from streamseg.evaluation.intervals import compute_interval, compute_mean, group_units


def test_compute_interval_matches_scipy_bootstrap():
    from scipy import stats

    generator = np.random.default_rng(1)
    videos = [generator.normal(generator.random(), 0.01, generator.integers(5, 200)) for _ in range(15)]
    means = [video.mean() for video in videos]
    units = group_units(videos, stills=False, by_video=True)
    expected = stats.bootstrap([means], np.mean, method="percentile", rng=generator).confidence_interval
    assert compute_mean(units) == pytest.approx(np.mean(means))
    assert compute_interval(units) == pytest.approx(list(expected), abs=0.012)
    # More frames of the same videos are no more evidence, however the frames are averaged.
    for by_video in (True, False):
        once, tenfold = (
            group_units([v.repeat(n) for v in videos], stills=False, by_video=by_video) for n in (1, 10)
        )
        assert compute_interval(tenfold) == pytest.approx(compute_interval(once))
    assert compute_interval(units[:1]) is None
