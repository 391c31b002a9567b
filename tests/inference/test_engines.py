"""The engines that run anywhere, their cache, and the choice between engines."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from streamseg import Preprocessing, Segmenter, StreamsegError, UsageError
from streamseg.inference.availability import has_gpu_driver
from streamseg.inference.cache import load_or_build_engine
from streamseg.inference.engine import GPU_ENGINES, EngineRequest, load_engine
from streamseg.inference.openvino_runtime import import_openvino
from streamseg.inference.reference import ReferenceEngine
from streamseg.inference.verification import check_against_reference, create_probe_images, find_mismatch
from streamseg.models.catalog import list_shipped_models, open_model
from streamseg.models.export import build_inference_module
from streamseg.models.wrapper import wrap_network
from tests.helpers.media import compute_mask_dice
from tests.helpers.networks import SIZE, load_real_frames, save_high_gain_model, save_small_model

for_each_shipped_model = pytest.mark.parametrize("name", list_shipped_models())
without_gpu = pytest.mark.skipif(has_gpu_driver(), reason="describes a computer with no GPU driver")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return EngineRequest(save_small_model(tmp_path_factory.mktemp("model") / "small.safetensors"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMSEG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@for_each_shipped_model
def test_cpu_engine_matches_reference_on_real_frames(name, data):
    request = EngineRequest(open_model(name))
    frames = load_real_frames(data, request.model.spec)
    masks = [load_engine(engine, request)(frames) > 0.5 for engine in ("reference", "cpu")]
    assert compute_mask_dice(*masks) >= 0.99


@for_each_shipped_model
def test_fp16_network_matches_reference_without_overflow(name, data):
    """torch computes in true FP16 on a CPU too. This is the network that both GPU engines are made from."""
    model = open_model(name)
    frames, fp16_module, peaks = (
        load_real_frames(data, model.spec, 6),
        build_inference_module(model, half=True),
        [],
    )
    for layer in (module for module in fp16_module.modules() if not any(module.children())):
        layer.register_forward_hook(
            lambda _, inputs, output: peaks.extend([inputs[0].abs().max(), output.abs().max()])
        )
    fp16_module(torch.from_numpy(create_probe_images(model.spec.input_size)[-3:]))
    actual = fp16_module(torch.from_numpy(frames)).numpy()
    assert np.max(peaks) < torch.finfo(torch.float16).max / 4
    assert (
        compute_mask_dice(load_engine("reference", EngineRequest(model))(frames) > 0.5, actual > 0.5) >= 0.995
    )


def test_cpu_engine_isolates_concurrent_calls(small):
    engine, images = load_engine("cpu", small), list(create_probe_images(SIZE)[:, None]) * 5
    with ThreadPoolExecutor(4) as pool:
        concurrent_maps = list(pool.map(engine, images))
    np.testing.assert_array_equal(concurrent_maps, list(map(engine, images)))


def test_cpu_engine_imports_model_at_checked_precision(small, cache, monkeypatch):
    core, hints = import_openvino().Core, []
    import_model = core.import_model

    def record_hint(self, blob, device, config):
        hints.append(config["INFERENCE_PRECISION_HINT"])
        return import_model(self, blob, device, config)

    monkeypatch.setattr(core, "import_model", record_hint)
    # A model that fails its check in BF16, where the CPU has BF16.
    monkeypatch.setattr(
        "streamseg.inference.verification.find_mismatch", lambda engine, _: engine.precision != "fp32"
    )
    assert [load_engine("cpu", small).precision for _ in ("built", "cached")] == ["fp32", "fp32"]
    assert hints == ["f32", "f32"]


def test_reference_check_detects_different_weights(small, tmp_path):
    other = EngineRequest(save_small_model(tmp_path / "other.safetensors", seed=1))
    assert find_mismatch(ReferenceEngine(small), small) is None
    with pytest.raises(StreamsegError, match="differs from the reference engine"):
        check_against_reference(ReferenceEngine(other), small)


class Fp16Engine:
    """A network in true FP16, on the CPU."""

    precision = "fp16"

    def __init__(self, wrapped):
        self.wrapped = wrapped.half().requires_grad_(False)

    def __call__(self, images):
        return self.wrapped(torch.from_numpy(images)).numpy()


def test_reference_check_detects_fp16_overflow(tmp_path):
    request = EngineRequest(save_high_gain_model(tmp_path / "m.safetensors", 1e8))
    assert np.isfinite(ReferenceEngine(request)(create_probe_images(SIZE))).all()
    assert "infinite or NaN" in find_mismatch(Fp16Engine(build_inference_module(request.model)), request)


def test_rewrites_keep_large_gate_within_fp16_range(tmp_path):
    request = EngineRequest(save_high_gain_model(tmp_path / "m.safetensors", 3e4))
    assert "infinite or NaN" in find_mismatch(
        Fp16Engine(wrap_network(request.model.build_network(), Preprocessing())), request
    )
    assert find_mismatch(Fp16Engine(build_inference_module(request.model)), request) is None


def test_cache_key_includes_weights_options_and_platform(small, cache, tmp_path):
    other = EngineRequest(save_small_model(tmp_path / "other.safetensors", seed=1))
    keys = [("cpu", small, "a"), ("cuda", small, "a"), ("cpu", other, "a"), ("cpu", small, "b")]
    keys.append(("cpu", replace(small, tta=True), "a"))
    for index, key in enumerate(keys):
        assert load_or_build_engine(*key, lambda index=index: bytes([index])) == bytes([index])
    assert [load_or_build_engine(*key, pytest.fail)[0] for key in keys] == [0, 1, 2, 3, 4]
    assert (
        load_or_build_engine(*keys[0], lambda: b"new", force_rebuild=True)
        == load_or_build_engine(*keys[0], pytest.fail)
        == b"new"
    )


@pytest.mark.parametrize("corrupt", [lambda _: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_cache_rebuilds_corrupt_entry(small, cache, corrupt):
    load_or_build_engine("cpu", small, "", lambda: b"first")
    (entry,) = cache.glob("cpu-*")
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert (
        load_or_build_engine("cpu", small, "", lambda: b"second")
        == load_or_build_engine("cpu", small, "", pytest.fail)
        == b"second"
    )


def test_cache_stores_nothing_after_failed_build(small, cache):
    with pytest.raises(ZeroDivisionError):
        load_or_build_engine("cpu", small, "", lambda: 1 / 0)
    assert all(path.suffix == ".lock" for path in cache.iterdir())


def test_cache_supports_concurrent_readers_and_writers(small, cache):
    def access_cache(index):
        return load_or_build_engine(
            "cpu", small, "", lambda: bytes([index]) * 300_000, force_rebuild=index % 2 == 0
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(blob == blob[:1] * 300_000 for blob in pool.map(access_cache, range(24)))
    assert len([path for path in cache.iterdir() if path.suffix != ".lock"]) == 1


def test_cache_warns_if_directory_is_not_writable(small, cache, caplog):
    cache.touch()
    assert load_or_build_engine("cpu", small, "", lambda: b"engine") == b"engine"
    assert "set STREAMSEG_CACHE" in caplog.text


@without_gpu
def test_warm_start_imports_neither_torch_nor_telemetry(small, cache, cli):
    assert cli("build", "--model", small.model.path)[1].startswith("small is ready on the cpu engine")
    program = (
        "import sys, numpy, streamseg; streamseg.Segmenter(sys.argv[1])(numpy.zeros((80, 80, 3), 'uint8'));"
        "print(*{'torch', 'onnx', 'openvino_telemetry', 'openvino'} & set(sys.modules))"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", program, small.model.path]
    assert subprocess.check_output(command, env=environment, text=True).split() == ["openvino"]


@without_gpu
@pytest.mark.parametrize("engine", GPU_ENGINES)
def test_named_engine_fails_early_if_unavailable(engine, cli):
    with pytest.raises(StreamsegError, match=r"NVIDIA GPU and its driver"):
        Segmenter(engine=engine)
    status, _, errors = cli("build", "--engine", engine)
    assert status == 1 and f"the {engine} engine cannot run here" in errors


@without_gpu
def test_auto_logs_reason_for_each_skipped_engine(small, caplog):
    caplog.set_level("INFO", "streamseg")
    assert load_engine("auto", small).name == "cpu"
    assert (
        all(f"Skipping the {engine} engine: " in caplog.text for engine in GPU_ENGINES)
        and "Using the cpu" in caplog.text
    )


def test_unknown_engine_error_lists_valid_engines(cli):
    with pytest.raises(UsageError, match="auto, tensorrt, cuda, cpu, reference"):
        Segmenter(engine="tpu")
    assert cli("build", "--engine", "cpu", "--builder", "onnx")[0] == 2


def test_export_writes_standalone_graph(small, cli, tmp_path):
    path = tmp_path / "small.onnx"
    call = ("export", "--model", small.model.path, "--tta", "--batch-size", 2, "-o", path)
    assert cli(*call)[0] == 0
    onnx.checker.check_model(path, full_check=True)
    assert str(Path(__file__).parents[2]).encode() not in path.read_bytes()
    compiled = import_openvino().Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    images = create_probe_images(SIZE)[:2]
    expected = ReferenceEngine(replace(small, tta=True))(images)
    np.testing.assert_allclose(compiled({"pictures": images})["probability"], expected, atol=2e-4)
    status, _, errors = cli(*call)
    assert status == 1 and "--force" in errors


@without_gpu
def test_doctor_verifies_available_engines_and_explains_others(small, cli):
    status, report, _ = cli("doctor", "--verify", "--model", small.model.path)
    engines = dict(line.split(maxsplit=1) for line in report.partition("Engines")[2].splitlines()[1:])
    assert status == 0
    assert engines["cpu"].startswith("agrees with reference") and engines["cpu"].endswith("ms a frame")
    assert all("unavailable: it needs an NVIDIA GPU" in engines[name] for name in GPU_ENGINES)
