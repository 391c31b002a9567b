from dataclasses import replace

from streamseg.extraction.review_file import MissedPolyp, Review, ReviewedFinding
from streamseg.extraction.sampling import FrameSampler, ReviewedFrames
from streamseg.video.synthetic_source import SyntheticSource

EMPTY_REVIEW = Review(
    source_name="exam.mp4",
    source_fingerprint="0",
    fps=25,
    stills=False,
    model_name="scripted",
    model_sha256=None,
    settings={},
    findings=(),
    missed=(),
)


def create_review(*spans, missed_seconds=()):
    findings = [
        ReviewedFinding(number, first, first, last, decision, None, "")
        for number, (first, last, decision) in enumerate(spans, 1)
    ]
    return replace(EMPTY_REVIEW, findings=findings, missed=[MissedPolyp(time, "") for time in missed_seconds])


def sample_labels(review):
    sampler = FrameSampler(review)
    return {
        index / 25: findings[0].decision
        for index in range(1000)
        if (findings := sampler.sample_frame(index / 25))
    }


def test_sampler_spreads_bounded_frame_count_over_finding():
    assert list(sample_labels(create_review((2, 30, "accepted")))) == [2, 6, 10, 14, 18, 22, 26, 30]


def test_sampler_gives_no_negative_near_possible_polyp():
    spans = [(1, 2, "accepted"), (1.5, 2.8, "rejected"), (5, 6, None), (6.5, 6.8, "rejected")]
    labels = sample_labels(
        create_review(*spans, (9, 10, "rejected"), (20, 20, "rejected"), missed_seconds=[9.4])
    )
    assert labels == {1: "accepted", 1.2: "accepted", 1.4: "accepted", 20: "rejected"}


def test_reviewed_frames_skip_other_frames_and_pass_on_flagged_ones():
    review, flagged = create_review((2, 2.2, "rejected"), (3, 4, None), missed_seconds=[0.43, 0.48, 9]), []
    source = ReviewedFrames(SyntheticSource(100, 64, 48), review, flagged.append)
    assert [frame.index for frame in source.frames()] == list(range(25, 56))
    assert [frame.index for frame in flagged] == [10, 12, 99]
