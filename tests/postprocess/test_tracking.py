import random

import cv2
import numpy as np
import pytest

from streamseg import Segmenter
from streamseg.postprocess.confidence import apply_sensitivity, shift_confidence
from streamseg.postprocess.tracking import Tracker
from streamseg.types import Box, Detection

REGION = Box(0, 0, 1000, 1000)
MIN_CONFIDENCE, STRONG = 0.9, 0.999999
WEAK = shift_confidence(MIN_CONFIDENCE, 0.1)


def create_detection(x, confidence=STRONG):
    return Detection(Box(x, 400, 100, 100), confidence, np.ones((100, 100), bool))


def get_track_ids(frames, rate=25):
    tracker = Tracker(MIN_CONFIDENCE)
    return [
        [displayed.track_id for displayed in tracker(detections, index / rate, REGION)]
        for index, detections in enumerate(frames)
    ]


def test_tracker_displays_strong_detection_at_once_and_keeps_id_across_gap():
    assert get_track_ids(
        [[create_detection(100)], [create_detection(180)], [], [], [create_detection(250)]]
    ) == [[1], [1], [], [], [1]]


def test_tracker_keeps_separate_ids_for_two_polyps():
    assert get_track_ids(
        [[create_detection(100), create_detection(700)], [create_detection(680), create_detection(130)]]
    ) == [[1, 2], [2, 1]]


def test_tracker_assigns_new_id_after_long_gap():
    assert get_track_ids([[create_detection(100)], *[[]] * 100, [create_detection(100)]])[-1] == [2]


def test_tracker_suppresses_brief_weak_detection():
    assert not any(
        get_track_ids(
            [
                [],
                [create_detection(100, WEAK)],
                [create_detection(100, WEAK)],
                [],
                [create_detection(100, WEAK)],
                [],
            ]
        )
    )


@pytest.mark.parametrize("rate", [1, 5, 10, 24, 25, 30, 50, 60])
def test_tracker_delays_weak_detection_at_most_100_ms(rate):
    displayed = get_track_ids([[], *[[create_detection(100, WEAK)]] * 20], rate)[1:]
    first = displayed.index([1])
    assert first / rate <= 0.1 < (first + 1) / rate
    assert all(displayed[first:])


@pytest.mark.parametrize("seed", range(10))
def test_tracker_returns_only_current_outlines_with_unique_ids(seed):
    rng, tracker = random.Random(seed), Tracker(MIN_CONFIDENCE)
    for index in range(200):
        detections = [
            create_detection(rng.randrange(900), rng.choice([WEAK, STRONG])) for _ in range(rng.randrange(4))
        ]
        displayed = tracker(detections, index / 25, REGION)
        assert all(any(item.patch is candidate.patch for candidate in detections) for item in displayed)
        assert len({item.track_id for item in displayed}) == len(displayed)
        assert sum(item.confidence == STRONG for item in displayed) == sum(
            item.confidence == STRONG for item in detections
        )


def create_scene(seed, tint=(1, 0.6, 0.5), offset=0):
    pattern = cv2.resize(np.random.default_rng(seed).uniform(40, 250, (5, 5)), (64, 32))
    return (pattern[:, offset : offset + 32, None] * tint).astype(np.uint8)


def track_scenes(scenes, missing_index=None):
    tracker = Tracker(MIN_CONFIDENCE)
    return [
        detection.track_id
        for index, scene in enumerate(scenes)
        for detection in tracker(
            [create_detection(100)] * (index != missing_index), index / 25, REGION, scene
        )
    ]


@pytest.mark.parametrize("frame_count", [1, 6])
def test_cut_ends_track(frame_count):
    scenes = [create_scene(0, offset=index) for index in range(frame_count)]
    assert track_scenes([*scenes, *[create_scene(1, (1, 0.8, 0.3))] * 2]) == [1] * frame_count + [2, 2]


def test_cut_between_similar_colours_ends_track_in_steady_video():
    first, second = create_scene(0), create_scene(1, (1, 0.645, 0.5))
    assert track_scenes([first, second]) == [1, 1]
    assert track_scenes([first] * 4 + [second]) == [1, 1, 1, 1, 2]


def test_motion_and_illumination_change_keep_track():
    scenes = [create_scene(0, offset=2 * index) for index in range(10)]
    assert set(track_scenes([*scenes, create_scene(0, (0.5, 0.7, 0.6), offset=18)])) == {1}


def test_track_survives_occluded_frame():
    red_out = np.full((32, 32, 3), (250, 90, 20), np.uint8)
    assert track_scenes([create_scene(0), red_out, create_scene(0)], missing_index=1) == [1, 1]


@pytest.mark.parametrize(("side", "expected_id"), [(200, 1), (400, 2), (25, 2)])
def test_implausible_size_change_starts_new_track(side, expected_id):
    resized = Detection(Box(100, 400, side, side), STRONG, np.ones((side, side), bool))
    assert get_track_ids([[create_detection(100)], [resized]]) == [[1], [expected_id]]


def test_concatenated_real_videos_share_no_track(data, segmenter, tmp_path):
    from streamseg.video.images import list_images

    first, second = (list_images(data / "polypgen/test" / name / "images") for name in ("seq19", "seq22"))
    for index, path in enumerate(first[-6:] + second[:6]):
        (tmp_path / f"{index}{path.suffix}").write_bytes(path.read_bytes())
    track_ids = [{item.track_id for item in result.detections} for result in segmenter.stream(tmp_path)]
    before, after = set().union(*track_ids[:6]), set().union(*track_ids[6:])
    assert before and after and not before & after


def test_high_sensitivity_lowers_default_threshold_only():
    default, sensitive = Segmenter().settings, Segmenter(sensitivity=1).settings
    assert sensitive.threshold == sensitive.min_confidence < default.threshold
    assert Segmenter(sensitivity=0).settings.threshold == default.threshold
    assert Segmenter(sensitivity=1, threshold=0.6).settings.threshold == 0.6


def test_apply_sensitivity_is_monotonic():
    levels = [apply_sensitivity(MIN_CONFIDENCE, step / 10) for step in range(11)]
    assert levels == sorted(levels, reverse=True) and levels[5] == pytest.approx(MIN_CONFIDENCE)
