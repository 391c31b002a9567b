"""The skin-lesion ablation: a U-Net, one model, its snapshots, TTA and the watershed, as a Markdown table.

    python tools/skin_ablation.py isic-2017/val isic-2017/test --unet U.safetensors --snapshots S.safetensors

Rows whose model is not given are left out.
"""

import argparse
from pathlib import Path

import streamseg

PLAIN = {"tta": False, "watershed": False, "one_lesion": False, "threshold": 0.5}
SINGLE_VIEW = {"tta": False, "watershed": False}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--model", default="skin-lesion")
    parser.add_argument("--unet", help="a model trained from the skin-unet recipe")
    parser.add_argument("--snapshots", help="the model's own run, saved with ensemble.snapshots=3")
    parser.add_argument("--engine", default="auto")
    arguments = parser.parse_args()
    rows = {
        "U-Net": (arguments.unet, PLAIN),
        "One model, threshold 0.5": (arguments.model, PLAIN),
        "A: the model's threshold, and one lesion": (arguments.model, SINGLE_VIEW),
        "A + snapshots": (arguments.snapshots, SINGLE_VIEW),
        "A + watershed": (arguments.model, SINGLE_VIEW | {"watershed": True}),
        "A + seven views": (arguments.model, SINGLE_VIEW | {"tta": 7}),
    }
    print(
        "| |", *(f"{directory.name}: Jaccard (95% interval) | Thresholded |" for directory in arguments.sets)
    )
    print("|---" * (1 + 2 * len(arguments.sets)) + "|")
    for label, (model, options) in rows.items():
        if model:
            segmenter = streamseg.Segmenter(model, engine=arguments.engine, **options)
            results = [
                streamseg.evaluate(directory, segmenter=segmenter, progress=True)
                for directory in arguments.sets
            ]
            print(f"| {label} |", *map(_format_cells, results), flush=True)


def _format_cells(scores):
    scores = scores["all_frames"] or scores  # validation images count as seen
    low, high = scores["intervals"]["iou"]
    return f"{scores['iou']:.3f} ({low:.3f} to {high:.3f}) | {scores['thresholded_jaccard']:.3f} |"


if __name__ == "__main__":
    main()
