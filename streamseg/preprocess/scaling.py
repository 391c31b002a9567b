"""The transform from the network's grid back to a region of the source."""

import math

import cv2
import numpy as np

from streamseg.types import Box, FloatMap


def map_to_source(values: FloatMap, cells: Box, grid: Box, region: Box) -> tuple[Box, FloatMap]:
    """Interpolate part of a network output onto the source's pixels.

    Args:
        values: The output's values inside `cells`.
        cells: The part of the output, in its own coordinates.
        grid: The bounds of the whole output.
        region: The region of the source that the whole output covers.

    Returns:
        The box of the source that `cells` spans, and the interpolated values in it.
    """
    step_x, step_y = grid.width / region.width, grid.height / region.height
    left, top = math.floor(cells.x / step_x), math.floor(cells.y / step_y)
    width = min(math.ceil(cells.right / step_x), region.width) - left
    height = min(math.ceil(cells.bottom / step_y), region.height) - top
    # Pixel centres are aligned, as in cv2.resize.
    source_to_cells = np.array(
        [
            [step_x, 0, (left + 0.5) * step_x - 0.5 - cells.x],
            [0, step_y, (top + 0.5) * step_y - 0.5 - cells.y],
        ]
    )
    scaled = cv2.warpAffine(
        values,
        source_to_cells,
        (width, height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return Box(region.x + left, region.y + top, width, height), scaled
