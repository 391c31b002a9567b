"""Detection of burned-in text, from its shape in one frame and from its persistence between frames."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from streamseg.types import Box, Mask, Pixels

# Sizes are in pixels of an image that is at most `view_mask.MAX_HEIGHT` high. Contrasts are 8-bit levels.
LINE_CONTRAST = 56  # for a line of text to be detected in a single frame
STATIC_CONTRAST = 30  # for an edge that is also in the reference frame
MIN_LINE_EDGES = 12  # vertical edges across a line: about five characters
MIN_STATIC_EDGES = 5
MAX_CHARACTER_GAP = 13
MIN_MOTION_DIFFERENCE = 6  # median difference from the reference frame, around text on a moving image
LARGE_FONT_HEIGHT = 26
MARGIN = 4


class _Candidate(NamedTuple):
    box: Box
    patch: Pixels  # 0/1: its joined edges inside `box`
    edge_count: float


def reduce_channels(image: Pixels) -> Pixels:
    """Return the maximum of the three channels."""
    first, second, third = cv2.split(image)
    return cv2.max(first, cv2.max(second, third))


def create_kernel(width: int, height: int) -> Pixels:
    return np.ones((height, width), np.uint8)


def find_text(rgb: Pixels, reference_rgb: Pixels | None) -> Pixels:
    """Return a 0/255 mask that covers the text in `rgb`, with a margin.

    Short or faint text is found only if it is also in `reference_rgb`, another frame of the video.
    """
    text: Pixels = np.zeros(rgb.shape[:2], np.uint8)
    edges = _compute_edges(rgb)
    lines = list(_find_candidates(edges, LINE_CONTRAST, MIN_LINE_EDGES))
    if reference_rgb is not None:
        rising, falling = map(cv2.min, edges, _compute_edges(reference_rgb))
        for candidate in _find_candidates((rising, falling), STATIC_CONTRAST, MIN_STATIC_EDGES):
            # In a frozen image the highlights are static too, so only the shape identifies text.
            if _has_moved(rgb, reference_rgb, candidate.box) or _has_text_shape(edges, candidate):
                lines.append(candidate)
    for line in lines:
        _paint_candidate(text, line)
    # The characters of a large font are too far apart to be joined at this scale.
    if any(LARGE_FONT_HEIGHT <= line.box.height <= line.box.width / 2.5 for line in lines):
        half_reference = None if reference_rgb is None else _halve_image(reference_rgb)
        text |= cv2.resize(
            find_text(_halve_image(rgb), half_reference), text.shape[::-1], interpolation=cv2.INTER_NEAREST
        )
    return text


def _halve_image(rgb: Pixels) -> Pixels:
    return cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _compute_edges(rgb: Pixels) -> tuple[Pixels, Pixels]:
    """Return the rise and the fall, in each channel, from each pixel's left neighbour to its right one."""
    padded = cv2.copyMakeBorder(rgb, 0, 0, 1, 1, cv2.BORDER_REPLICATE)
    left, right = padded[:, :-2], padded[:, 2:]
    return reduce_channels(cv2.subtract(right, left)), reduce_channels(cv2.subtract(left, right))


def _find_candidates(
    edges: tuple[Pixels, Pixels], min_contrast: int, min_edge_count: int
) -> Iterator[_Candidate]:
    """Yield the horizontal runs of at least `min_edge_count` vertical edges."""
    is_edge = (cv2.max(*edges) > min_contrast).view(np.uint8)
    joined = cv2.morphologyEx(is_edge, cv2.MORPH_CLOSE, create_kernel(MAX_CHARACTER_GAP, 1))
    joined = cv2.morphologyEx(joined, cv2.MORPH_OPEN, create_kernel(9, 3))
    for contour in cv2.findContours(joined, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        box = Box(*cv2.boundingRect(contour))
        if box.width >= 2 * min_edge_count and box.height >= 4:
            edge_count = sum(_count_edges(signed[box.slices] > min_contrast) for signed in edges)
            if edge_count >= min_edge_count:
                yield _Candidate(box, joined[box.slices], edge_count)


def _count_edges(is_edge: Mask) -> float:
    """Return the median number of edges in a row, counting only those that continue into the next row."""
    vertical = is_edge[1:] & is_edge[:-1]
    counts = np.count_nonzero(vertical[:, 1:] & ~vertical[:, :-1], axis=1) + vertical[:, 0]
    return float(np.sort(counts)[len(counts) // 2])


def _has_moved(rgb: Pixels, reference_rgb: Pixels, box: Box) -> bool:
    slices = box.expand(12).intersection(Box(0, 0, rgb.shape[1], rgb.shape[0])).slices
    difference = reduce_channels(cv2.absdiff(rgb[slices], reference_rgb[slices]))
    return bool(np.count_nonzero(difference >= MIN_MOTION_DIFFERENCE) > difference.size / 2)


def _has_text_shape(edges: tuple[Pixels, Pixels], candidate: _Candidate) -> bool:
    """Text fills a wide box, and much of its outline is straight vertical strokes."""
    box = candidate.box
    contrast = cv2.max(edges[0][box.slices], edges[1][box.slices])
    strong = (contrast > np.percentile(contrast, 90) / 2).view(np.uint8)
    strokes = cv2.morphologyEx(strong, cv2.MORPH_OPEN, create_kernel(1, 5), borderValue=0)
    is_wide = box.width >= 2.5 * box.height or candidate.edge_count >= MIN_LINE_EDGES
    return bool(is_wide and candidate.patch.mean() >= 0.5 and strokes.sum() >= 0.3 * strong.sum())


def _paint_candidate(text: Pixels, candidate: _Candidate) -> None:
    """The margin grows with the font, to cover ascenders, punctuation and detached characters."""
    box = candidate.box
    font_height = min(box.height, box.width // 2, 48)
    margin_y, margin_x = MARGIN + font_height // 4, 2 * MARGIN + font_height
    area = box.expand(margin_x).intersection(Box(0, 0, text.shape[1], text.shape[0]))
    patch = np.zeros((area.height, area.width), np.uint8)
    patch[box._replace(x=box.x - area.x, y=box.y - area.y).slices] = 255 * candidate.patch
    text[area.slices] |= cv2.dilate(patch, create_kernel(2 * margin_x + 1, 2 * margin_y + 1)).astype(np.uint8)
