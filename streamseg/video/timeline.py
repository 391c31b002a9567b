"""Normalisation of a track's timestamps, so that they start with the recording and strictly increase."""

from fractions import Fraction

MAX_GAP_SECONDS = 10  # a longer gap is a discontinuity, in formats that allow one; as in FFmpeg


class Timeline:
    """The timestamp state of one track. All times are in units of `time_base`."""

    def __init__(self, time_base: Fraction, origin_seconds: Fraction, *, allow_discontinuity: bool) -> None:
        self.time_base = time_base
        self._offset = -round(origin_seconds / time_base)
        self._max_gap = MAX_GAP_SECONDS / time_base if allow_discontinuity else float("inf")
        self._previous_pts: int | None = None

    def normalize_pts(self, timestamp: int | None, duration: int) -> int:
        """Return the PTS of the next frame or packet, from its `timestamp` and nominal `duration`."""
        previous_pts = self._previous_pts
        expected_pts = 0 if previous_pts is None else previous_pts + max(duration, 1)
        pts = expected_pts if timestamp is None else timestamp + self._offset
        if previous_pts is not None:
            if not -2 * duration <= pts - previous_pts <= self._max_gap:  # concatenated recordings
                self._offset += expected_pts - pts
                pts = expected_pts
            pts = max(pts, previous_pts + 1)
        self._previous_pts = pts
        return pts
