"""Sessions, and `stream` over an iterable."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import streamseg
from streamseg import Segmenter, UsageError
from streamseg.video.synthetic import SyntheticColon


@pytest.fixture(scope="module")
def frames():
    """RGB frames of a polyp, with a border that the crop removes."""
    colon = SyntheticColon(320, 256)
    return [np.pad(colon.render(2 + index / 30)[0], ((0, 0), (120, 40), (0, 0))) for index in range(8)]


@pytest.fixture(scope="module")
def expected(segmenter, frames):
    results = list(segmenter.stream(frames, fps=30))
    assert results[-1].detections[0].track_id == 1 and results[-1].region.x > 0
    return results


def assert_same_results(actual, expected):
    for result, expected_result in zip(actual, expected, strict=True):
        assert (result.frame.index, result.frame.pts) == (
            expected_result.frame.index,
            expected_result.frame.pts,
        )
        assert [detection.track_id for detection in result.detections] == [
            detection.track_id for detection in expected_result.detections
        ]
        np.testing.assert_array_equal(result.mask, expected_result.mask)
        np.testing.assert_array_equal(result.frame.picture.to_rgb(), expected_result.frame.picture.to_rgb())


def yield_in_one_buffer(frames):
    buffer = np.empty_like(frames[0])
    for frame in frames:
        buffer[:] = frame
        yield buffer
    buffer[:] = 0


@pytest.mark.parametrize(
    ("color_order", "convert"),
    [
        ("rgb", np.asarray),
        ("bgr", lambda rgb: rgb[..., ::-1]),
        ("rgb", torch.from_numpy),
        ("rgb", lambda rgb: torch.from_numpy(rgb).permute(2, 0, 1)),
        ("bgr", lambda rgb: torch.from_numpy(rgb).permute(2, 0, 1).flip(0).contiguous()),
    ],
)
def test_session_matches_stream_with_reused_buffer(segmenter, frames, expected, color_order, convert):
    session = segmenter.create_session(fps=30, color_order=color_order)
    assert_same_results(
        [session.process_frame(convert(rgb)) for rgb in yield_in_one_buffer(frames)], expected
    )
    arrays = map(convert, yield_in_one_buffer(frames))
    assert_same_results(list(segmenter.stream(arrays, fps=30, color_order=color_order)), expected)


def test_sessions_on_separate_threads_share_one_engine(frames, expected):
    segmenter, barrier = Segmenter(engine="cpu"), threading.Barrier(3)

    def process_frames(_):
        barrier.wait()
        engine = segmenter.engine(low_latency=True)
        return engine, list(map(segmenter.create_session(fps=30).process_frame, frames))

    with ThreadPoolExecutor(3) as pool:
        for engine, results in pool.map(process_frames, range(3)):
            assert engine is segmenter.engine(low_latency=True)
            assert_same_results(results, expected)


def test_segmenter_call_copies_and_accepts_bgr(segmenter, frames):
    bgr = frames[0][..., ::-1].copy()
    result = segmenter(bgr, color_order="bgr")
    bgr[:] = 0
    assert result.detections
    assert_same_results([result], [segmenter(frames[0])])


@pytest.mark.parametrize("options", [{}, {"fill": 0.3, "box": True}, {"blank_outside": True}])
def test_draw_overlay_keeps_color_order(segmenter, frames, expected, options):
    session = segmenter.create_session(fps=30, color_order="bgr")
    result = [session.process_frame(rgb[..., ::-1]) for rgb in frames][-1]
    overlay = result.draw_overlay(**options)
    np.testing.assert_array_equal(overlay[..., ::-1], expected[-1].draw_overlay(**options))
    assert (overlay == (96, 255, 0)).all(axis=2).any()
    np.testing.assert_array_equal(result.frame.picture.to_rgb(), frames[-1])


def test_process_frame_times_frames_and_survives_invalid_input(segmenter, frames):
    session = segmenter.create_session(fps=4)
    assert session.process_frame(frames[0], pts_seconds=np.float32(10)).pts_seconds == 10
    for frame in (None, frames[0] / 255, frames[0][None], torch.zeros(3, 8, 8, dtype=torch.bfloat16)):
        with pytest.raises(UsageError, match="uint8 RGB"):
            session.process_frame(frame)
    for pts_seconds in (10, 3, float("nan")):
        with pytest.raises(UsageError, match="pts_seconds"):
            session.process_frame(frames[0], pts_seconds)
    result = session.process_frame(frames[1])
    assert (result.frame.index, result.pts_seconds) == (1, 10.25)


def test_invalid_options_are_rejected(segmenter, frames):
    with pytest.raises(UsageError, match="color_order 'BGR'"):
        segmenter.create_session(color_order="BGR")
    with pytest.raises(UsageError, match="fps"):
        segmenter.create_session(fps=0)
    with pytest.raises(UsageError, match="only to an iterable"):
        next(segmenter.stream("exam.mp4", color_order="bgr"))
    with pytest.raises(UsageError, match="only for a camera"):
        next(segmenter.stream(frames, size="640x480"))


def test_stream_raises_error_of_iterable_after_its_frames(segmenter, frames):
    def generate_frames():
        yield from frames[:2]
        raise OSError("device disconnected")

    results = segmenter.stream(generate_frames())
    assert [next(results).frame.index for _ in range(2)] == [0, 1]
    with pytest.raises(OSError, match="device disconnected"):
        next(results)


@pytest.mark.parametrize("live", [False, True])
def test_stream_closes_while_iterator_blocks(segmenter, frames, live):
    pending = queue.SimpleQueue()
    pending.put(torch.from_numpy(frames[0]))
    results = segmenter.stream(iter(pending.get, None), live=live)
    assert next(results).frame.index == 0
    results.close()
    pending.put(None)


def test_stream_of_empty_iterable_yields_nothing(segmenter):
    assert list(segmenter.stream([])) == []


def test_run_writes_iterable(segmenter, frames, tmp_path):
    bgr_frames = (rgb[..., ::-1] for rgb in frames)
    streamseg.run(bgr_frames, tmp_path / "overlay.mp4", segmenter=segmenter, fps=30, color_order="bgr")
    results = list(segmenter.stream(tmp_path / "overlay.mp4"))
    assert [result.pts_seconds for result in results] == pytest.approx(np.arange(len(frames)) / 30)
    assert np.abs(results[0].draw_overlay().astype(int) - frames[0]).mean() < 6
