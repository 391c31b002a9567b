"""Scoring saved masks, against plain loops over MedPy's and MONAI's metrics. All read the same files."""

import numpy as np
import pytest
from PIL import Image

import streamseg

VIDEO, FRAMES = "polypgen/train/seq8", 40
NAMES = ("dice", "iou", "precision", "recall", "hd95", "assd")


@pytest.fixture(scope="module")
def directories(data, tmp_path_factory):
    """Real masks, and as predictions the same masks with a small offset."""
    root, saved = tmp_path_factory.mktemp("set"), tmp_path_factory.mktemp("saved")
    for kind in ("images", "masks"):
        (root / kind).mkdir()
        for path in sorted((data / VIDEO / kind).iterdir(), key=lambda path: int(path.stem))[:FRAMES]:
            (root / kind / path.name).symlink_to(path)
    for path in (root / "masks").iterdir():
        Image.fromarray(np.roll(Image.open(path), (6, 9), (0, 1))).save(saved / path.name)
    return root, saved


def score_in_plain_loop(root, saved, metrics):
    rows = []
    for path in (root / "masks").iterdir():
        target_mask, predicted_mask = (
            np.asarray(Image.open(each)) > 127 for each in (path, saved / path.name)
        )
        if target_mask.any():
            rows.append(metrics(predicted_mask, target_mask))
    return np.mean(rows, axis=0).tolist()


def score_with_streamseg(root, saved):
    scores = streamseg.evaluate(root, predictions=saved, stills=False)
    return [scores[name] for name in NAMES]


def score_with_medpy(root, saved):
    from medpy.metric import binary

    functions = binary.dc, binary.jc, binary.precision, binary.recall, binary.hd95, binary.assd
    return score_in_plain_loop(root, saved, lambda *masks: [function(*masks) for function in functions])


def score_with_monai(root, saved):
    import torch

    # MONAI 1.6 imports a decorator that torch 2.16 removed. Its metrics do not use it.
    vars(torch.jit).setdefault("interface", lambda interface: interface)
    from monai import metrics

    def measure(*masks):
        pair = [torch.from_numpy(mask)[None, None] for mask in masks]
        counts = metrics.get_confusion_matrix(*(mask.float() for mask in pair))
        values = [
            *(metrics.compute_confusion_matrix_metric(name, counts) for name in ("f1", "ts", "ppv", "tpr")),
            metrics.compute_hausdorff_distance(*pair, include_background=True, percentile=95),
            metrics.compute_average_surface_distance(*pair, include_background=True, symmetric=True),
        ]
        return list(map(float, values))

    return score_in_plain_loop(root, saved, measure)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.benchmark(group="scoring saved masks")
@pytest.mark.parametrize("score", [score_with_streamseg, score_with_medpy, score_with_monai])
def test_scoring_saved_masks(benchmark, directories, score):
    ours = dict(zip(NAMES, score_with_streamseg(*directories), strict=True))
    theirs = dict(zip(NAMES, benchmark.pedantic(score, directories, rounds=3, warmup_rounds=1), strict=True))
    if score is score_with_monai:  # it takes the percentile in each direction, and then the larger
        del ours["hd95"], theirs["hd95"]
    assert theirs == pytest.approx(ours, rel=1e-4)
