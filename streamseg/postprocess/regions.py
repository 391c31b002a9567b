"""Connected regions of a probability map, as detections in the source's coordinates."""

import cv2
import numpy as np

from streamseg.errors import StreamsegError
from streamseg.preprocess.scaling import map_to_source
from streamseg.types import Box, Detection, FloatMap


def find_detections(
    score_map: FloatMap, threshold: float, probability: FloatMap, region: Box, min_confidence: float
) -> list[Detection]:
    """Convert the regions where `score_map` exceeds `threshold` to detections.

    Args:
        score_map: `probability`, or a refinement of it. It is interpolated before it is thresholded, so
            contours are smooth at any size.
        threshold: The score above which a pixel is foreground.
        probability: The network's output. A region's confidence is its maximum probability.
        region: The region of the source that the maps cover.
        min_confidence: Regions with a lower confidence are dropped.

    Returns:
        The detections, in descending order of confidence.

    Raises:
        StreamsegError: If `probability` contains NaN.
    """
    max_probability = float(probability.max())
    if np.isnan(max_probability):
        raise StreamsegError("the network's output contains NaN values; try --engine reference")
    if max_probability < min_confidence:
        return []
    grid = Box(0, 0, score_map.shape[1], score_map.shape[0])
    foreground = (score_map > threshold).view(np.uint8)
    # Labelling is the slowest step, so it is limited to the foreground's bounding box.
    foreground_box = Box(*cv2.boundingRect(foreground)).expand(1).intersection(grid)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(foreground[foreground_box.slices])
    detections = []
    for label, (x, y, width, height) in enumerate(stats[1:, :4].tolist(), start=1):
        cells = Box(foreground_box.x + x, foreground_box.y + y, width, height).expand(1).intersection(grid)
        cell_labels = labels[
            cells._replace(x=cells.x - foreground_box.x, y=cells.y - foreground_box.y).slices
        ]
        confidence = float(probability[cells.slices][cell_labels == label].max())
        if confidence < min_confidence:
            continue
        region_scores = np.where(
            (cell_labels == label) | (cell_labels == 0), score_map[cells.slices], np.float32(0)
        )
        source_box, values = map_to_source(region_scores, cells, grid, region)
        mask = values > threshold
        mask_box = Box(*cv2.boundingRect(mask.view(np.uint8)))
        if mask_box.area:
            box = mask_box._replace(x=source_box.x + mask_box.x, y=source_box.y + mask_box.y)
            detections.append(Detection(box, confidence, mask[mask_box.slices]))
    return sorted(detections, key=lambda detection: -detection.confidence)
