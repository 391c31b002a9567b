"""The HTML report of a training run: its curves and its latest predictions."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from markupsafe import Markup

from streamseg.preprocess.view_mask import redact_frame
from streamseg.reports.charts import ACCENT, create_chart, render_svg
from streamseg.reports.rendering import encode_jpeg_uri, write_html
from streamseg.types import Mask, Pixels
from streamseg.video.images import RgbImage
from streamseg.video.scaling import resize_image

_TARGET_COLOUR, _PREDICTION_COLOUR = (0, 255, 0), (0, 80, 255)


def write_training_report(
    path: Path,
    name: str,
    history: Sequence[Mapping[str, Any]],
    samples: Iterable[tuple[Pixels, Mask, Mask]],
    references: Iterable[Pixels | None],
) -> None:
    """Write the report. `references` has another frame of each sample's video, or None for a still."""
    steps = [entry["step"] for entry in history]
    series = {"Training loss": [entry["loss"] for entry in history]} | {
        label: [entry["scores"][label] for entry in history] for label in history[-1]["scores"]
    }
    curves = {label: _plot_curve(steps, values, label) for label, values in series.items()}
    images = [
        encode_jpeg_uri(_draw_outlines(*sample, reference))
        for sample, reference in zip(samples, references, strict=True)
    ]
    write_html(path, "training.html", name=name, steps=steps, series=series, curves=curves, images=images)


def _plot_curve(steps: list[int], values: list[float], label: str) -> Markup:
    axes = create_chart(3.4, 2.2, "Step", "")
    axes.plot(steps, values, color=ACCENT, marker=".")
    return render_svg(axes, f"{label} at each checkpoint")


def _draw_outlines(rgb: Pixels, target_mask: Mask, predicted_mask: Mask, reference: Pixels | None) -> Pixels:
    image = RgbImage(rgb)
    reference_image = None if reference is None else RgbImage(resize_image(reference, *image.bounds[2:]))
    canvas = redact_frame(image, image.bounds, reference_image)[0].to_rgb()
    for mask, colour in ((target_mask, _TARGET_COLOUR), (predicted_mask, _PREDICTION_COLOUR)):
        outlines, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(canvas, outlines, -1, colour, 1, cv2.LINE_AA)
    return canvas
