import random
from fractions import Fraction
from itertools import pairwise

import pytest

from streamseg.video.timeline import Timeline


def normalize_timestamps(timestamps, allow_discontinuity=True):
    timeline = Timeline(Fraction(1, 1000), Fraction(5), allow_discontinuity=allow_discontinuity)
    return [timeline.normalize_pts(timestamp, 40) for timestamp in timestamps]


def test_timeline_keeps_irregular_timestamps_and_fills_missing_ones():
    assert normalize_timestamps([5000, 5033, None, 5900]) == [0, 33, 73, 900]


def test_timeline_ignores_one_corrupt_timestamp():
    assert normalize_timestamps([5000, 5040, 9_000_000, 5120, 5160]) == [0, 40, 80, 120, 160]


def test_timeline_keeps_long_gap_without_discontinuities():
    assert normalize_timestamps([5000, 65_000], allow_discontinuity=False) == [0, 60_000]


@pytest.mark.parametrize("seed", range(10))
def test_timeline_pts_strictly_increases(seed):
    rng = random.Random(seed)
    timestamps = [rng.choice([None, rng.randrange(100_000), 5000 + 40 * index]) for index in range(200)]
    assert all(earlier < later for earlier, later in pairwise(normalize_timestamps(timestamps)))
