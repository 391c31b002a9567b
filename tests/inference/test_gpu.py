"""The engines that need a GPU. These tests skip without one, or fail if STREAMSEG_REQUIRE_GPU=1."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

from streamseg import StreamsegError
from streamseg.inference.availability import find_tensorrt_package
from streamseg.inference.engine import GPU_ENGINES, EngineRequest, load_engine
from streamseg.inference.verification import create_probe_images, find_mismatch
from streamseg.models.catalog import DEFAULT_MODEL, list_shipped_models, open_model
from tests.helpers.media import compute_mask_dice
from tests.helpers.networks import load_real_frames, require_engine, save_high_gain_model, skip_or_fail


@pytest.fixture(params=GPU_ENGINES)
def engine_name(request):
    require_engine(request.param)
    return request.param


@pytest.fixture
def overflowing_request(tmp_path):
    return EngineRequest(save_high_gain_model(tmp_path / "m.safetensors", 1e8))


@pytest.mark.parametrize("tta", [False, True])
@pytest.mark.parametrize("model_name", list_shipped_models())
def test_gpu_engine_matches_reference_and_stays_finite(engine_name, model_name, tta, data):
    request = EngineRequest(open_model(model_name), tta, low_latency=tta)
    frames, engine = load_real_frames(data, request.model.spec), load_engine(engine_name, request)
    assert (engine.name, engine.precision) == (engine_name, "fp16")
    assert compute_mask_dice(load_engine("reference", request)(frames) > 0.5, engine(frames) > 0.5) >= 0.995
    assert np.isfinite(engine(create_probe_images(request.model.spec.input_size))).all()


def test_gpu_engine_isolates_concurrent_calls(engine_name):
    model = open_model(DEFAULT_MODEL)
    engine, images = (
        load_engine(engine_name, EngineRequest(model)),
        create_probe_images(model.spec.input_size),
    )
    with ThreadPoolExecutor(2 * engine.stream_count) as pool:
        concurrent_maps = np.concatenate(list(pool.map(engine, list(images[:, None]) * 50)))
    np.testing.assert_allclose(concurrent_maps, np.tile(engine(images), (50, 1, 1)), atol=0.02)


def test_gpu_engine_fails_on_fp16_overflow(engine_name, overflowing_request):
    with pytest.raises(StreamsegError, match="cannot run small"):
        load_engine(engine_name, overflowing_request)


def test_auto_falls_back_to_cpu_on_fp16_overflow(overflowing_request):
    require_engine("cuda")
    assert load_engine("auto", overflowing_request).name == "cpu"


def test_tensorrt_rtx_reuses_cached_kernels(tmp_path, monkeypatch):
    require_engine("tensorrt")
    if find_tensorrt_package() != "tensorrt_rtx":
        pytest.skip("only TensorRT-RTX compiles kernels when it loads a plan")
    monkeypatch.setenv("STREAMSEG_CACHE", str(tmp_path))
    request = EngineRequest(open_model(DEFAULT_MODEL))
    load_engine("tensorrt", request)
    (entry,) = tmp_path.glob("tensorrt-rtx-*")
    written_at = entry.stat().st_mtime_ns
    assert find_mismatch(load_engine("tensorrt", request), request) is None
    assert entry.stat().st_mtime_ns == written_at


@pytest.mark.parametrize("builder", ["onnx", "torch-tensorrt"])
def test_plan_from_each_builder_matches_reference(builder):
    require_engine("tensorrt")
    if builder == "torch-tensorrt" and not find_spec("torch_tensorrt"):
        skip_or_fail("torch-tensorrt is not installed")
    request = EngineRequest(open_model(DEFAULT_MODEL), tta=True, builder=builder)
    assert find_mismatch(load_engine("tensorrt", request), request) is None
