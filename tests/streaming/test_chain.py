"""Order, back-pressure, errors and stopping, with an engine whose timing and faults the test decides."""

import random
import threading
import time
from contextlib import closing, nullcontext
from fractions import Fraction

import numpy as np
import pytest

from streamseg.pipeline.timing import StageTimes
from streamseg.streaming.chain import run_chain
from streamseg.streaming.live import MAX_LATE_SECONDS, MAX_MASK_AGE_SECONDS
from streamseg.streaming.processor import FrameProcessor, Settings
from streamseg.types import Frame
from streamseg.video.images import RgbImage
from streamseg.video.source import Source

SETTINGS = Settings(
    input_size=8, tta=False, crf="none", threshold=0.5, min_confidence=0.5, crop="none", track=True
)


class InjectedError(Exception):
    pass


class NumberedSource(Source):
    """Frames whose pixels are their number."""

    name = "numbered"

    def __init__(self, count, *, rate=25, live=False, paced=False, fail_at=None):
        super().__init__()
        self.frame_count, self.rate, self.live, self.paced = count, Fraction(rate), live, paced
        self.fail_at = fail_at

    def _read(self):
        for index in range(self.frame_count):
            if index == self.fail_at:
                raise InjectedError
            image = RgbImage(np.full((8, 8, 3), index % 250, np.uint8))
            yield Frame(index, index / self.rate, image, str(index), time.perf_counter())


class EchoEngine:
    """Gives a probability from which the frame's number can be read back."""

    name, precision = "echo", "fp32"

    def __init__(self, delay=lambda: 0, stream_count=1):
        self.delay, self.stream_count = delay, stream_count

    def __call__(self, images):
        assert len(images) == 1
        time.sleep(self.delay())
        return (0.97 + images[..., 0] / 10_000).astype(np.float32)


def decode_frame_index(confidence):
    return round((confidence - 0.97) * 10_000)


def start_chain(source, engine):
    return run_chain(source, FrameProcessor(SETTINGS, engine, stills=False), StageTimes())


def inject_error(function, call_number):
    calls = iter(range(10_000))

    def call(item):
        if next(calls) == call_number:
            raise InjectedError
        return function(item)

    return call


def run_with_random_fault(seed):
    rng = random.Random(seed)
    count, live = rng.randint(1, 24), rng.random() < 0.3
    fault = rng.choice(
        ["none", "read", "prepare", "infer", "detect", "track", "sink", "break", "stop", "stop early"]
    )
    at = rng.randrange(count)
    source = NumberedSource(count, rate=200, live=live, fail_at=at if fault == "read" else None)
    engine = EchoEngine(lambda: rng.choice([0, 0, 0.0005]), rng.randint(1, 3))
    processor = FrameProcessor(SETTINGS, engine, stills=False)
    if fault in {"prepare", "infer", "detect", "track"}:
        # Skipping makes the later stages' number of calls unknown, but there is a first.
        call = 0 if fault == "infer" or (live and fault != "prepare") else at
        setattr(processor, fault, inject_error(getattr(processor, fault), call))
    if fault == "stop early":
        threading.Timer(rng.random() / 1000, source.stop).start()

    received, raised = [], False
    try:
        with closing(run_chain(source, processor, StageTimes())) as results:
            for result in results:
                received.append(result.frame.index)
                assert (
                    not result.analysed
                    or decode_frame_index(result.probability_map[0, 0]) == result.frame.index
                )
                if result.frame.index == at:
                    if fault == "sink":
                        raise InjectedError
                    if fault == "break":
                        break
                    if fault == "stop":
                        source.stop()
    except InjectedError:
        raised = True

    assert received == sorted(set(received))
    if not live:
        assert received == list(range(len(received)))
        assert raised == (fault not in {"none", "break", "stop", "stop early"})
        expected = {
            "none": count,
            "read": at,
            "prepare": at,
            "detect": at,
            "track": at,
            "infer": len(received),
        }
        assert fault == "stop early" or len(received) == expected.get(fault, at + 1)
    assert not [thread.name for thread in threading.enumerate() if thread.name.startswith("streamseg-")]


def test_chain_never_hangs_leaks_or_reorders_after_fault_or_stop():
    for seed in range(1000):
        run_with_random_fault(seed)


def test_chain_applies_back_pressure_to_reader():
    source = NumberedSource(10_000)
    with closing(start_chain(source, EchoEngine())) as results:
        next(results)
        time.sleep(0.2)
        assert source.frames_read < 15


def test_live_chain_marks_frames_unanalysed_with_slow_engine():
    results = list(start_chain(NumberedSource(40, rate=50, live=True, paced=True), EchoEngine(lambda: 0.3)))
    assert [result.frame.index for result in results] == list(range(40))
    assert all(not result.analysed and result.carried_detections is None for result in results)


def test_live_chain_carries_only_recent_earlier_detections():
    results = list(start_chain(NumberedSource(60, rate=50, live=True, paced=True), EchoEngine(lambda: 0.03)))
    carried = [result for result in results if result.carried_detections]
    assert carried
    for result in carried:
        assert result.detections == ()
        assert (
            0
            < (result.frame.index - decode_frame_index(result.carried_detections[0].confidence)) / 50
            <= MAX_MASK_AGE_SECONDS
        )


def test_live_chain_drops_frames_for_slow_consumer():
    indices = []
    for result in start_chain(NumberedSource(150, rate=100, live=True, paced=True), EchoEngine()):
        assert time.perf_counter() - result.frame.available_at < MAX_LATE_SECONDS + 0.2
        indices.append(result.frame.index)
        time.sleep(0.05)
    assert len(indices) < 60 and indices[-1] > 120


def create_blocking_engine(release):
    """An engine whose calls block until `release` is set."""
    return EchoEngine(lambda: 0 * release.wait(30))


@pytest.mark.parametrize("ending", ["complete", "stop", "duration", "read error"])
def test_on_final_receives_late_analyses_with_their_frames(ending):
    source = NumberedSource(
        30, rate=100, live=True, paced=True, fail_at=20 if ending == "read error" else None
    )
    source.max_duration_seconds = 0.2 if ending == "duration" else None
    release, final_results, finished_indices = threading.Event(), [], []
    processor = FrameProcessor(SETTINGS, create_blocking_engine(release), stills=False)
    complete = processor.process_prepared
    processor.process_prepared = lambda item: finished_indices.append(item.frame.index) or complete(item)

    with pytest.raises(InjectedError) if ending == "read error" else nullcontext():
        for result in run_chain(source, processor, StageTimes(), final_results.append):
            assert release.is_set() or not result.analysed
            if result.frame.index >= 15:
                if ending == "stop":
                    source.stop()
                release.set()

    assert [result.frame.index for result in final_results] == list(range(source.frames_read))
    analysed = [result for result in final_results if result.analysed]
    assert [result.frame.index for result in analysed] == finished_indices
    assert [decode_frame_index(result.detections[0].confidence) for result in analysed] == finished_indices
    assert finished_indices[0] < 15 and finished_indices[-1] == source.frames_read - 1


def test_on_final_receives_analyses_of_dropped_frames():
    source, final_results = NumberedSource(3, rate=100, live=True, paced=True), []
    results = run_chain(
        source, FrameProcessor(SETTINGS, EchoEngine(), stills=False), StageTimes(), final_results.append
    )
    next(results)
    time.sleep(MAX_LATE_SECONDS + 0.1)
    assert list(results) == []
    assert [result.dropped for result in final_results] == [False, True, True] and final_results[2].analysed


def test_blocked_on_final_limits_inference_and_not_video():
    source, release, final_results = (
        NumberedSource(80, rate=100, live=True, paced=True),
        threading.Event(),
        [],
    )

    def on_final(result):
        assert release.wait(30)
        final_results.append(result)

    for result in run_chain(
        source, FrameProcessor(SETTINGS, EchoEngine(), stills=False), StageTimes(), on_final
    ):
        if result.frame.index >= 70:
            release.set()
    assert len(final_results) == 80 and not any(result.analysed for result in final_results[50:65])


def test_on_final_error_ends_a_live_run():
    source, processor = (
        NumberedSource(10_000, live=True, paced=True),
        FrameProcessor(SETTINGS, EchoEngine(), stills=False),
    )
    with pytest.raises(InjectedError):
        list(run_chain(source, processor, StageTimes(), inject_error(lambda _: None, 2)))


def test_live_chain_propagates_engine_error():
    def fail():
        raise InjectedError

    with pytest.raises(InjectedError):
        list(start_chain(NumberedSource(10_000, live=True, paced=True), EchoEngine(fail)))
