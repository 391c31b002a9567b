"""polyp-fast's trade-offs on PolypGen's test videos, for its model card: python bench/robustness.py DATA

Writes results/robustness.json and the card's sensitivity chart. It reports; it chooses no setting.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image

import streamseg
from streamseg.datasets.layouts import open_dataset
from streamseg.system.files import write_json

ROOT = Path(__file__).parents[1]
SENSITIVITIES = (0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 1.0)


def score_dataset(dataset, **options):
    scores = streamseg.evaluate(dataset, **options)
    scores = scores["all_frames"] or scores
    return {name: scores[name] for name in ("dice", "false_alarm_rate", "false_alarm_events", "flicker")}


def add_monitor_layout(rgb, mask):
    """An Olympus-like screen: a side panel with text, and a position inset that touches the image."""
    width = round(rgb.shape[1] * 704 / rgb.shape[0])
    view_slices = slice(8, 712), slice(1276 - width, 1276)
    screen, target_mask = np.full((720, 1280, 3), 15, np.uint8), np.zeros((720, 1280), np.uint8)
    screen[view_slices], target_mask[view_slices] = (cv2.resize(plane, (width, 704)) for plane in (rgb, mask))
    screen[440:, : view_slices[1].start + 20] = (44, 182, 144)
    for line, text in enumerate(["DOE, JANE", "1961-04-02", "CF-HQ190L"]):
        cv2.putText(screen, text, (20, 50 + 40 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
    return screen, target_mask


def add_motion_blur(rgb, mask):
    """Blur horizontally over 3% of the image's width."""
    return cv2.blur(rgb, (round(0.03 * rgb.shape[1]) | 1, 1)), mask


def score_transformed(videos, transform):
    with TemporaryDirectory() as directory:
        for video in open_dataset(videos).sequences:
            for name, rgb, mask in () if video.name.endswith("neg") else video.iterate_labelled_images():
                transformed = transform(rgb, mask.astype(np.uint8) * 255)
                for kind, pixels in zip(("images/{}.jpg", "masks/{}.png"), transformed, strict=True):
                    path = Path(directory, video.name, kind.format(name))
                    path.parent.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(pixels).save(path, quality=95)
        return score_dataset(directory)["dice"]


def plot_sensitivity_curve(curve, path):
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "streamseg"}):
        figure = Figure((6, 3.6), layout="constrained")
        axes = figure.subplots()
        points = {sensitivity: (row["false_alarm_rate"], row["dice"]) for sensitivity, row in curve.items()}
        axes.plot(*zip(*points.values(), strict=True), "o-", color="#12855a")
        for sensitivity, point in points.items():
            label = f"{sensitivity:g}" + " (default)" * (sensitivity == 0.5)
            axes.annotate(label, point, (5, -12), textcoords="offset points", size=9)
        axes.set(xlabel="Clean frames with anything marked", ylabel="Dice per video")
        axes.set_title("--sensitivity on PolypGen's test videos", size=11)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(0.1)
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    videos = Path(sys.argv[1], "polypgen", "test")
    curve = {sensitivity: score_dataset(videos, sensitivity=sensitivity) for sensitivity in SENSITIVITIES}
    results = {
        "model_sha256": streamseg.Segmenter().model.digest,
        "by_sensitivity": curve,
        "without_tracking": score_dataset(videos, track=False),
        "dice_on_a_whole_monitor": score_transformed(videos, add_monitor_layout),
        "dice_with_motion_blur": score_transformed(videos, add_motion_blur),
    }
    write_json(ROOT / "bench" / "results" / "robustness.json", results)
    plot_sensitivity_curve(curve, ROOT / "engines" / "polyp-fast" / "sensitivity.svg")
