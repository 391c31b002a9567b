import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

from streamseg import Segmenter, StreamsegError
from streamseg.postprocess import crf_dense
from streamseg.postprocess.crf import apply_paper_crf, refine_mask
from streamseg.video.synthetic import SyntheticColon
from tests.helpers.crf_reference import load_real_masks, run_pydensecrf
from tests.helpers.media import compute_mask_dice


def create_ragged_mask(seed, height=128, width=160):
    """Blobs that meet the edges, with specks and holes."""
    rng = np.random.default_rng(seed)
    smooth = cv2.resize(rng.standard_normal((4, 5)), (width, height), interpolation=cv2.INTER_CUBIC)
    return (smooth + 0.4 * rng.standard_normal((height, width)) > 0.3).astype(np.uint8)


def create_disc(radius, size=96):
    return cv2.circle(np.zeros((size, size), np.uint8), (size // 2, size // 2), radius, 1, -1)


def test_paper_crf_matches_pydensecrf_on_real_masks(data):
    assert (
        min(
            compute_mask_dice(apply_paper_crf(mask) > 0.5, run_pydensecrf(mask))
            for mask in load_real_masks(data, 30)
        )
        >= 0.995
    )


@pytest.mark.parametrize("seed", range(8))
def test_paper_crf_matches_pydensecrf_on_ragged_masks(seed):
    mask = create_ragged_mask(seed)
    expected = run_pydensecrf(mask)
    assert (
        compute_mask_dice(apply_paper_crf(mask) > 0.5, expected)
        >= 0.995
        > 0.97
        > compute_mask_dice(mask > 0, expected)
    )


@pytest.mark.parametrize("seed", range(5))
def test_paper_crf_commutes_with_flips_and_shifts(seed):
    mask = np.pad(create_ragged_mask(seed, 40, 50), 30)
    for transform in (np.fliplr, np.flipud, np.transpose, lambda array: np.roll(array, (9, -14), (0, 1))):
        np.testing.assert_allclose(
            apply_paper_crf(transform(mask).copy()), transform(apply_paper_crf(mask)), atol=1e-4
        )


@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize("shape", [(64, 48), (1, 1), (3, 200)])
def test_paper_crf_preserves_empty_and_full_masks(shape, value):
    probability_map = apply_paper_crf(np.full(shape, value, np.uint8))
    assert probability_map.dtype == np.float32 and ((probability_map > 0.5) == value).all()


def test_paper_crf_removes_small_regions():
    assert not (apply_paper_crf(create_disc(4)) > 0.5).any()
    assert compute_mask_dice(apply_paper_crf(create_disc(12)) > 0.5, create_disc(12) > 0) > 0.97


@pytest.fixture(params=["paper", "dense"])
def kind(request):
    if request.param == "dense":
        pytest.importorskip("pydensecrf")
    return request.param


def test_refine_mask_applies_threshold(kind):
    probability, grey = create_disc(25) * np.float32(0.4), np.full((96, 96, 3), 128, np.uint8)
    assert not (refine_mask(kind, probability, 0.5, grey) > 0.5).any()
    assert compute_mask_dice(refine_mask(kind, probability, 0.1, grey) > 0.5, create_disc(25) > 0) > 0.95


def test_crf_pool_preserves_frame_order(kind, tmp_path):
    colon, segmenter = SyntheticColon(160, 128), Segmenter(engine="cpu", crf=kind, crop="none", track=False)
    frames = [colon.render(seconds)[0] for seconds in (1, 1.5, 2, 2.5, 3, 3.5)]
    for index, frame in enumerate(frames):
        cv2.imwrite(tmp_path / f"{index}.png", frame[..., ::-1])
    streamed = [result.mask for result in segmenter.stream(tmp_path)]
    assert sum(mask.any() for mask in streamed) > 1
    for mask, frame in zip(streamed, frames, strict=True):
        assert (mask != segmenter(frame).mask).mean() < 0.002


class TestDense:
    @pytest.fixture(autouse=True)
    def workers(self):
        pytest.importorskip("pydensecrf")
        yield
        crf_dense.stop_workers()

    def test_dense_crf_moves_uncertain_contour_to_image_edge(self):
        target_mask = create_disc(24)
        probability = cv2.GaussianBlur(np.roll(target_mask, 3, 1).astype(np.float32), (0, 0), 6)
        rgb = np.where(target_mask[..., None], (200, 60, 60), (230, 160, 130)).astype(np.uint8)
        before, after = probability > 0.5, refine_mask("dense", probability, 0.5, rgb) > 0.5
        assert (
            compute_mask_dice(before, target_mask > 0) < 0.93
            and compute_mask_dice(after, target_mask > 0) > 0.98
        )

    def test_dense_crf_runs_in_worker_process(self):
        probability, rgb = create_disc(80, 256) * np.float32(0.9), np.zeros((256, 256, 3), np.uint8)
        refine_mask("dense", probability, 0.5, rgb)
        from streamseg.postprocess.crf_worker import run_dense_crf

        def measure_cpu_time(call):
            start = time.thread_time()
            return call(), time.thread_time() - start

        (local_result, local_seconds), (worker_result, waiting_seconds) = (
            measure_cpu_time(lambda: run_dense_crf(probability, 0.5, rgb)),
            measure_cpu_time(lambda: refine_mask("dense", probability, 0.5, rgb)),
        )
        assert np.array_equal(local_result, worker_result) and waiting_seconds < local_seconds / 3

    def test_dense_crf_supports_concurrent_callers(self):
        radii, grey = [14, 20, 26, 32] * 2, np.zeros((96, 96, 3), np.uint8)
        with ThreadPoolExecutor(2) as pool:
            probability_maps = pool.map(
                lambda radius: refine_mask("dense", create_disc(radius) * np.float32(1), 0.5, grey), radii
            )
        assert all(
            compute_mask_dice(probability_map > 0.5, create_disc(r) > 0) > 0.97
            for probability_map, r in zip(probability_maps, radii, strict=True)
        )

    def test_dense_crf_reports_and_replaces_dead_worker(self):
        request = ("dense", create_disc(20) * np.float32(1), 0.5, np.zeros((96, 96, 3), np.uint8))
        crf_dense.stop_workers()
        first = refine_mask(*request)
        worker = crf_dense._idle_workers.get()
        worker.kill()
        crf_dense._idle_workers.put(worker)
        with pytest.raises(StreamsegError, match="worker ended"):
            refine_mask(*request)
        assert np.array_equal(refine_mask(*request), first)

    def test_dense_crf_works_in_script_without_main_guard(self, tmp_path):
        (script := tmp_path / "script.py").write_text(
            f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n"
            "import numpy as np\nfrom streamseg.postprocess.crf import refine_mask\n"
            "print(refine_mask('dense', np.ones((8, 8), 'f4'), 0.5, np.zeros((8, 8, 3), 'u1')).min() > 0.5)\n"
        )
        completed = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
        assert (completed.stdout, completed.stderr) == ("True\n", "")
