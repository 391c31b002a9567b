"""The evaluation report's charts, from a result's JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from streamseg.reports.charts import ACCENT, GRID, WARNING, create_chart, render_svg

_SIZE = 4.6, 1.5


def plot_dice_over_time(video: Mapping[str, Any]) -> Markup:
    dice, alarms = (np.array(video["per_frame"][name], np.float64) for name in ("dice", "false_alarm"))
    edges = np.arange(len(dice) + 1) / video["fps"]
    axes = create_chart(*_SIZE, "Seconds", "Dice")
    # Steps, so that a single frame shows; lines, because Matplotlib thins those out when frames are many.
    for values, colour, width in ((dice, ACCENT, 1.2), (np.where(alarms == 1, -0.1, np.nan), WARNING, 5)):
        axes.plot(
            edges.repeat(2)[1:-1], values.repeat(2), color=colour, linewidth=width, solid_capstyle="butt"
        )
    axes.set(xlim=(0, edges[-1]), ylim=(-0.18, 1.05), yticks=[0, 0.5, 1])
    return render_svg(axes, f"Dice and false alarms over time in {video['name']}")


def plot_dice_distribution(stills: Mapping[str, Any]) -> Markup:
    axes = create_chart(*_SIZE, "Dice", "Images")
    axes.hist(
        [dice for dice in stills["per_frame"]["dice"] if dice is not None],
        bins=20,
        range=(0, 1),
        color=ACCENT,
        rwidth=0.9,
    )
    axes.locator_params("y", integer=True)
    return render_svg(axes, f"How many images of {stills['name']} have each Dice")


def plot_lesion_recall(curve: Sequence[Mapping[str, float]]) -> Markup:
    axes = create_chart(4, 3.8, "False events a minute", "Lesion recall")
    rates, recalls = ([point[name] for point in curve] for name in ("false_events_per_minute", "recall"))
    axes.plot(rates, recalls, color=ACCENT, marker="o", markersize=3, clip_on=False)
    axes.set(xlim=(0, None), ylim=(0, 1.05))
    return render_svg(axes, "Lesion recall against false events a minute, as the confidence threshold varies")


def plot_roc(curve: Mapping[str, Any]) -> Markup:
    axes = create_chart(4, 3.8, "False positive rate", "True positive rate")
    axes.plot([0, 1], [0, 1], color=GRID, linestyle="--")
    axes.plot(curve["false_positive_rate"], curve["true_positive_rate"], color=ACCENT)
    return render_svg(axes, "ROC curve over all pixels")
