"""Dividing cores and GPUs among workers."""

from hypothesis import given, settings
from hypothesis import strategies as st

from streamseg.batch.allocation import allocate_workers
from streamseg.batch.cluster import allocate_nodes


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(1, 256), st.integers(0, 8), st.integers(1, 500))
def test_allocate_workers_fits_machine_and_uses_most_cores(cores, gpus, videos):
    cores = max(cores, gpus)
    allocation = allocate_workers(cores, gpus, videos)
    assert 1 <= allocation.worker_count <= videos
    assert cores / 2 < allocation.worker_count * allocation.core_count <= cores
    assert allocation.worker_count * allocation.gpu_count <= gpus + 1e-9
    assert allocation.worker_count >= min(gpus, videos) and bool(allocation.gpu_count) == bool(gpus)


def test_allocate_nodes_uses_smallest_usable_node():
    nodes = [{}, {"CPU": 2.0}, {"CPU": 16.0, "GPU": 1.0}, {"CPU": 64.0, "GPU": 4.0}]
    assert allocate_nodes(nodes, 100, None, use_gpus=True) == (4, 4, 0.25)
    assert allocate_nodes(nodes, 100, None, use_gpus=False) == (2, 1, 0)
    assert allocate_nodes([{}], 100, None, use_gpus=True).core_count == 2
