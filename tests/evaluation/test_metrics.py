import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamseg.datasets.fingerprints import Seen
from streamseg.evaluation import metrics
from streamseg.evaluation.protocols import PROTOCOLS
from streamseg.evaluation.samples import Sample
from streamseg.evaluation.scoring import score_frame

seeded = settings(max_examples=30, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32 - 1)


def create_random_maps(seed):
    """Return a target with several regions on the border, and a partly correlated probability map."""
    generator = np.random.default_rng(seed)
    size = generator.integers(12, 90, 2).tolist()
    first, second = (cv2.resize(generator.random((5, 5)), size) for _ in range(2))
    probability_map = cv2.normalize(first + second, None, 10, 240, cv2.NORM_MINMAX).astype(np.uint8)
    return first >= np.quantile(first, generator.uniform(0.5, 0.98)), probability_map


def score_maps(target_mask, probability_map, protocol="standard"):
    predicted_mask = probability_map > (127 if probability_map.dtype == np.uint8 else 0.5)
    return score_frame(
        Sample("frame", target_mask, predicted_mask, probability_map, Seen.NO, None), PROTOCOLS[protocol]
    )[0]


@seeded
@given(seeds)
def test_score_frame_matches_medpy(seed):
    from medpy.metric import binary

    target_mask, probability_map = create_random_maps(seed)
    row = score_maps(target_mask, probability_map)
    oracles = {"dice": "dc", "iou": "jc"} | {name: name for name in ("precision", "recall", "hd95", "assd")}
    for name, oracle in oracles.items():
        assert row[name] == pytest.approx(
            getattr(binary, oracle)(probability_map > 127, target_mask), rel=1e-6
        ), name


@pytest.mark.parametrize(("shape", "density"), [((60, 60), 0.5), ((30, 5000), 0.002), ((1024, 1024), 0.0005)])
def test_boundary_distances_match_medpy_on_noise_and_large_masks(shape, density):
    from medpy.metric import binary

    masks = np.random.default_rng(0).random((2, *shape)) < density
    assert metrics.compute_boundary_distances(*masks) == pytest.approx(
        (binary.hd95(*masks), binary.assd(*masks))
    )


@seeded
@given(seeds)
def test_f2_auc_and_miou_match_scikit_learn(seed):
    from sklearn import metrics as oracle

    target_mask, probability_map = create_random_maps(seed)
    row, actual, predicted_mask = (
        score_maps(target_mask, probability_map),
        target_mask.ravel(),
        probability_map.ravel() > 127,
    )
    assert row["f2"] == pytest.approx(oracle.fbeta_score(actual, predicted_mask, beta=2))
    assert row["roc_auc"] == pytest.approx(oracle.roc_auc_score(actual, probability_map.ravel()))
    miou = metrics.compute_two_class_iou(
        metrics.count_pixels(target_mask, probability_map > 127), target_mask.size
    )
    assert miou == pytest.approx(oracle.jaccard_score(actual, predicted_mask, average="macro"))
    # A network's map can be far below 1/255 everywhere, and still rank the pixels.
    faint = (1 / (1 + np.exp(18 - probability_map / 20))).astype(np.float32)
    assert score_maps(target_mask, faint)["roc_auc"] == pytest.approx(row["roc_auc"], abs=5e-3)


@seeded
@given(seeds, st.booleans(), st.booleans())
def test_pranet_protocol_matches_pysodmetrics(seed, clean, flat):
    sod = pytest.importorskip("py_sod_metrics")
    target_mask, probability_map = create_random_maps(seed)
    target_mask, probability_map = (
        target_mask & (not clean),
        np.full_like(probability_map, seed % 256) if flat else probability_map,
    )
    dynamic = {"with_dynamic": True, "with_adaptive": False}
    oracle = sod.FmeasureV2({"dice": sod.DICEHandler(**dynamic), "iou": sod.IOUHandler(**dynamic)})
    oracle.step(probability_map, target_mask * np.uint8(255))
    row = score_maps(target_mask, probability_map, "pranet")
    for name, curves in oracle.get_results().items():
        assert row[name] == pytest.approx(curves["dynamic"].mean(), abs=1e-9)


@seeded
@given(seeds)
def test_localisation_finds_every_polyp_of_perfect_mask(seed):
    from scipy import ndimage

    target_mask, _ = create_random_maps(seed)
    count = ndimage.label(target_mask, np.ones((3, 3)))[1]
    assert metrics.count_localisations(target_mask, target_mask, target_mask.size) == (count, count, 0)


def test_localisation_counts_polyp_once_and_locates_ring():
    target_mask, predicted_mask = np.zeros((2, 30, 30), bool)
    target_mask[2:12, 2:12] = target_mask[12, 12] = target_mask[20:24, 2:6] = (
        True  # the corner pixel joins the first
    )
    predicted_mask[3:5, 3:5] = predicted_mask[8:10, 8:10] = predicted_mask[20:25, 20:25] = True
    assert metrics.count_localisations(target_mask, predicted_mask, target_mask.size) == (2, 1, 1)
    ring = cv2.circle(np.zeros((30, 30), np.uint8), (15, 15), 10, 1, 2).astype(bool)
    assert metrics.count_localisations(ring, ring, ring.size) == (1, 1, 0)


def test_localisation_ignores_stray_label_pixel():
    target_mask, predicted_mask = np.zeros((2, 500, 600), bool)
    target_mask[5, 5] = True
    assert metrics.count_localisations(target_mask, predicted_mask, target_mask.size) == (1, 0, 0)
    target_mask[100:200, 100:200] = predicted_mask[100:200, 100:200] = target_mask[202, 150:179] = True
    assert metrics.count_localisations(target_mask, predicted_mask, target_mask.size) == (1, 1, 0)
    target_mask[202, 179] = True  # 30 pixels are a ten-thousandth of the frame
    assert metrics.count_localisations(target_mask, predicted_mask, target_mask.size) == (2, 1, 0)
    assert metrics.count_localisations(target_mask, target_mask, target_mask.size) == (3, 3, 0)


def test_score_frame_handles_empty_masks_per_protocol():
    nothing, target_mask = np.zeros((256, 256), np.uint8), np.zeros((256, 256), bool)
    assert "dice" not in score_maps(target_mask, nothing)
    assert [score_maps(target_mask, nothing, "paper")[name] for name in ("dice", "miou")] == [1, 1]
    target_mask[:3, :3] = True
    missed = score_maps(target_mask, nothing)
    assert missed["dice"] == missed["precision"] == 0 and np.isnan(missed["hd95"])
    assert score_maps(target_mask, nothing, "paper")["dice"] == pytest.approx(1 / 10)


def test_thresholded_jaccard_is_zero_below_cutoff():
    assert [metrics.Counts(n, 100, n).thresholded_jaccard for n in (64, 65)] == [0, 0.65]


def test_level_histograms_are_exact_on_large_image():
    levels = np.zeros((4499, 4501), np.uint8)
    assert metrics.compute_level_histograms(levels > 0, levels)[0, 0] == levels.size
