"""Selection of each frame's reference frame."""

from fractions import Fraction

from streamseg.types import Frame
from streamseg.video.references import attach_references


def test_reference_is_recent_and_never_precedes_signal_loss():
    frames = [Frame(index, Fraction(index, 4), f"image {index}", "", 0, index != 3) for index in range(6)]
    references = [frame.reference for frame in attach_references(frames)]
    assert references == ["image 0", "image 0", "image 1", None, "image 4", "image 4"]
