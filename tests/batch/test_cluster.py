import importlib.util
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys

import cv2
import pytest

from streamseg.batch.archive import run_batch
from streamseg.batch.ray_patches import restrict_ray_network
from tests.helpers.clips import (
    BATCH,
    WAIT_SECONDS,
    create_environment,
    find_log_writer,
    list_descendants,
    start_batch,
    write_clip,
)
from tests.helpers.media import wait_until

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not importlib.util.find_spec("ray"), reason="needs Linux and the ray extra"
)
ISOLATED = ["unshare", "--net", *["--map-root-user"] * (sys.platform == "linux" and os.getuid() != 0)]


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "only-for-tests")  # or Ray would make one in the home directory


@pytest.fixture
def two_nodes(monkeypatch):
    """Each declares a GPU, which Ray does not verify, so that tasks are scheduled as on a GPU cluster."""
    monkeypatch.setenv("PYTHONPATH", create_environment()["PYTHONPATH"])
    with restrict_ray_network():
        from ray.cluster_utils import Cluster

        cluster = Cluster(shutdown_at_exit=False)
        try:
            cluster.add_node(include_dashboard=False, num_cpus=1, num_gpus=1)
            yield cluster, cluster.add_node(num_cpus=1, num_gpus=1)
        finally:
            cluster.shutdown()


def read_mask_pixels(directory):
    """Decode the masks. Their files differ between videos, because each PNG records its source's hash."""
    return {path.name: cv2.imread(path).tobytes() for path in directory.iterdir()}


def test_ray_batch_survives_killed_worker_and_lost_node(two_nodes, tmp_path, segmenter):
    segmenter.engine()
    cluster, second = two_nodes
    archive, output_directory = tmp_path / "in", tmp_path / "out"
    names = [write_clip(archive / name, 150).name for name in ("a.mp4", "b.mp4")]
    (archive / "bad.mp4").write_text("not a video")
    raylet = second.all_processes["raylet"][0].process.pid

    def writer_on_second_node(excluded_pids=()):
        writers = {find_log_writer(output_directory / f"{name}.log.jsonl", excluded_pids) for name in names}
        return next(iter(writers & set(list_descendants(raylet))), None)

    with start_batch(archive, "-o", output_directory, "--masks", "--ray", cluster.address) as batch:
        killed = wait_until(writer_on_second_node, WAIT_SECONDS)
        os.kill(killed, signal.SIGKILL)
        stderr = batch.communicate(timeout=240)[1]
    assert batch.returncode == 1 and "1 of 3 videos failed (2 done" in stderr
    assert not list(output_directory.rglob("*partial*"))

    with start_batch(archive, "-o", tmp_path / "again", "--masks", "--ray", cluster.address) as batch:
        output_directory, first = tmp_path / "again", output_directory
        wait_until(writer_on_second_node, WAIT_SECONDS)
        cluster.remove_node(second, allow_graceful=False)
        assert "1 of 3 videos failed (2 done" in batch.communicate(timeout=240)[1]

    run_batch(archive / "a.mp4", tmp_path / "local", masks=True)
    local = read_mask_pixels(tmp_path / "local/a.mp4.masks")
    assert len(local) == 150 and any(cv2.imread(path).any() for path in (tmp_path / "local").rglob("*.png"))
    for directory in (first, output_directory):
        for name in names:
            assert read_mask_pixels(directory / f"{name}.masks") == local
            assert len((directory / f"{name}.log.jsonl").read_text().splitlines()) == 150


def test_ray_batch_rejects_unreachable_address(cli, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed.getsockname())
        status, _, stderr = cli(
            "batch", write_clip(tmp_path / "a.mp4"), "-o", tmp_path / "out", "--ray", address
        )
    assert status == 1 and "no Ray cluster answers" in stderr


def test_local_ray_cluster_uses_only_loopback(tmp_path, segmenter):
    tools = all(map(shutil.which, ("unshare", "strace", "ip")))
    if not tools or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs strace, ip and a network namespace")
    segmenter.engine()
    trace = tmp_path / "trace"
    tracing = ["strace", "-f", "--seccomp-bpf", "-s", "200", "-e", "trace=%network,execve", "-o", trace]
    command = [*tracing, *BATCH, write_clip(tmp_path / "a.mp4"), "-o", tmp_path / "out", "--ray", "local"]
    script = f"ip link set lo up && exec {shlex.join(map(str, command))}"
    subprocess.run([*ISOLATED, "sh", "-c", script], env=create_environment(), check=True, timeout=240)

    assert (tmp_path / "out/a.mp4.summary.json").is_file()
    calls = re.findall(r"^\d+ +(?:bind|connect|sendto|sendm?msg)\(.*", trace.read_text(), re.MULTILINE)
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.*?)"', "\n".join(calls)))
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not any("htons(53)" in call for call in calls)
    assert "dashboard/dashboard.py" not in trace.read_text()
