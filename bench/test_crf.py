"""The paper's CRF on real 256×256 masks: against pydensecrf2, and on two threads against one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from streamseg.postprocess.crf import apply_paper_crf
from tests.helpers.crf_reference import load_real_masks, run_pydensecrf


@pytest.fixture(scope="module")
def masks(data):
    return load_real_masks(data, 40)


@pytest.mark.benchmark(group="crf: 40 masks")
@pytest.mark.parametrize("crf", [apply_paper_crf, run_pydensecrf], ids=["streamseg", "pydensecrf2"])
def test_crf(benchmark, masks, crf):
    benchmark(lambda: [crf(mask) for mask in masks])


@pytest.mark.benchmark(group="crf threads: 400 masks")
@pytest.mark.parametrize("threads", [1, 2])
def test_crf_threads(benchmark, masks, threads):
    def refine(mask):
        apply_paper_crf(mask)

    with ThreadPoolExecutor(threads) as pool:
        benchmark(lambda: list(pool.map(refine, masks * 10)))
