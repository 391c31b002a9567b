from dataclasses import replace
from fractions import Fraction

from streamseg.reports.body_intervals import BodyIntervals
from streamseg.types import Result
from streamseg.video.synthetic_source import SyntheticSource


def test_body_intervals_follow_timestamps_and_exclude_gaps():
    source = SyntheticSource(1, 32, 32)
    source.rate, template = Fraction(10), next(source.frames())
    intervals, bounds = BodyIntervals(source), template.picture.bounds
    # None is a lost signal. The recording jumps from 0.8 s to 5 s.
    for tenths, in_body in {0: True, 3: False, 5: True, 6: None, 7: False, 8: True, 50: True}.items():
        frame = replace(template, pts=Fraction(tenths, 10), has_signal=in_body is not None)
        intervals(Result(frame, bounds, bounds, (), None, in_body=in_body is not False), frame.picture)
    assert intervals.to_json() == {
        "out_of_body": [
            {"start_seconds": 0.3, "end_seconds": 0.5, "frames": 1},
            {"start_seconds": 0.7, "end_seconds": 0.8, "frames": 1},
        ],
        "in_body_seconds": 0.6,
    }
