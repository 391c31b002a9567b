"""Each finding's first, best and last frame, masked to the endoscopic view."""

from fractions import Fraction
from typing import NamedTuple

from streamseg.overlay.drawing import Style, draw_detections
from streamseg.preprocess.view_finder import ViewFinder
from streamseg.preprocess.view_mask import redact_frame
from streamseg.reports.findings import Finding, KeyFrame, KeyFrames
from streamseg.reports.rendering import encode_jpeg_uri
from streamseg.types import Box, ImageBuffer

MAX_SNAPSHOTS = 500  # above this count, the findings with the highest scores keep their images
# After base64 encoding. Together they keep 200 findings under 10 MB.
MAX_PAIR_BYTES = 35_000
MAX_THUMBNAIL_BYTES = 6_500
# Masking costs about as much as analysing a frame, and frames this close to the best one look like it.
MIN_SEPARATION_SECONDS = 0.2
_PAIR_SIDES = (448, 384, 320, 256, 192, 128)
_THUMBNAIL_SIDES = (160, 128, 96, 64)


class Snapshot(NamedTuple):
    """JPEG data URIs. `first` and `last` are outlined, and None if they are close to the best frame."""

    plain: str
    outlined: str
    first: str | None
    last: str | None


class Snapshots:
    """A key frame handler for `Findings`. `find_view` detects the view in uncropped results."""

    def __init__(self, pixel_aspect: Fraction, *, find_view: bool) -> None:
        self._pixel_aspect, self._find_view = pixel_aspect, find_view
        self._snapshots: dict[int, tuple[Finding, Snapshot]] = {}

    def __call__(self, finding: Finding, key_frames: KeyFrames) -> None:
        """Encode `key_frames`. A finding that reappears keeps the images that they do not replace."""
        _, previous = self._snapshots.pop(finding.id, (finding, Snapshot("", "", None, None)))
        pair: tuple[str, ...] = previous[:2]
        if key_frames.best:
            pair = self._encode_frame(key_frames.best, _PAIR_SIDES, MAX_PAIR_BYTES, include_plain=True)
        if any(pair) and self._reserve_slot(finding):
            is_first_appearance = key_frames.first.result.pts_seconds == finding.first_seconds
            first = (
                self._encode_thumbnail(finding, key_frames.first) if is_first_appearance else previous.first
            )
            snapshot = Snapshot(pair[0], pair[1], first, self._encode_thumbnail(finding, key_frames.last))
            self._snapshots[finding.id] = finding, snapshot

    def get_by_finding_id(self) -> dict[int, Snapshot]:
        return {finding_id: snapshot for finding_id, (_, snapshot) in self._snapshots.items()}

    def _reserve_slot(self, finding: Finding) -> bool:
        if len(self._snapshots) < MAX_SNAPSHOTS:
            return True
        candidates = [finding, *(stored for stored, _ in self._snapshots.values())]
        weakest = min(candidates, key=lambda candidate: candidate.score)
        return self._snapshots.pop(weakest.id, None) is not None

    def _encode_thumbnail(self, finding: Finding, key_frame: KeyFrame) -> str | None:
        if abs(key_frame.result.pts_seconds - finding.best_seconds) < MIN_SEPARATION_SECONDS:
            return None
        return next(iter(self._encode_frame(key_frame, _THUMBNAIL_SIDES, MAX_THUMBNAIL_BYTES)), None)

    def _encode_frame(
        self, key_frame: KeyFrame, sides: tuple[int, ...], max_bytes: int, *, include_plain: bool = False
    ) -> tuple[str, ...]:
        """Return the outlined view, after the plain one if `include_plain`. Empty if there is no view."""
        result, detections = key_frame
        image, view = result.frame.picture, result.view
        if self._find_view:
            finder = ViewFinder()
            finder(image)
            view = finder.view
        outlined, view = redact_frame(image, view, result.frame.reference)
        # If no view was detected, any part of the frame could contain a patient's name.
        if not view.area:
            return ()
        images = [outlined.copy(), outlined] if include_plain else [outlined]
        # Multiply the line width, because the image is downscaled afterwards.
        margin = min(view.width, view.height) * (1 if include_plain else 3) // 2
        draw_detections(outlined, detections, view.expand(margin), Style())
        for side in sides:
            uris = tuple(self._encode_view(image, view, side) for image in images)
            if sum(map(len, uris)) <= max_bytes:
                break
        return uris

    def _encode_view(self, image: ImageBuffer, view: Box, side: int) -> str:
        width, height = view.width * float(self._pixel_aspect), view.height
        scale = min(side / max(width, height), 1)
        rgb = image.crop_and_resize(view, max(round(width * scale), 1), max(round(height * scale), 1))
        return encode_jpeg_uri(rgb, side)
