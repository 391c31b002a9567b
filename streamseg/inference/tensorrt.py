"""The `tensorrt` engine: runs a plan from either builder, with TensorRT or TensorRT-RTX."""

import hashlib
from typing import Any

import torch
from torch import Tensor

from streamseg.inference.availability import find_tensorrt_package, get_gpu_unavailable_reason
from streamseg.inference.cache import load_or_build_engine
from streamseg.inference.engine import EngineRequest, choose_engine
from streamseg.inference.gpu import GpuEngine, describe_gpu
from streamseg.inference.plans import build_plan, load_tensorrt
from streamseg.inference.verification import check_against_reference
from streamseg.models.spec import is_imported
from streamseg.models.tracing import create_example_input
from streamseg.system.logging import logger


def create_engine(request: EngineRequest) -> GpuEngine:
    return _load_plan(_get_checked_plan(request), request)


def build_standalone_plan(request: EngineRequest) -> bytes:
    """Return a plan for use outside streamseg. `tensorrt_rtx` can build one without a GPU."""
    if find_tensorrt_package() == "tensorrt_rtx" and get_gpu_unavailable_reason():
        plan = build_plan(request)
        logger.warning("There is no GPU here, so this plan has not been run or checked")
        return plan
    choose_engine("tensorrt")
    return _get_checked_plan(request)


def _get_checked_plan(request: EngineRequest) -> bytes:
    """Return the cached plan, or build one and check it against `reference` on this GPU."""

    def build_checked_plan() -> bytes:
        plan = build_plan(request)
        check_against_reference(_load_plan(plan, request), request)
        return plan

    return load_or_build_engine(
        "tensorrt",
        request,
        _describe_platform(),
        build_checked_plan,
        force_rebuild=request.builder is not None,
    )


def _describe_platform() -> str:
    return f"{load_tensorrt().version} {describe_gpu()}"


def _load_plan(plan: bytes, request: EngineRequest) -> GpuEngine:
    library, spec = load_tensorrt(), request.model.spec
    torch.cuda.synchronize()  # starts CUDA on the device that torch uses, which TensorRT then shares
    runtime = library.api.Runtime(library.logger)
    engine = library.call_checked("load the plan on this GPU", runtime.deserialize_cuda_engine, plan)
    precision = spec.arguments["precision"] if is_imported(spec) else "fp16"
    options = _load_kernels(engine, plan, request) if library.is_rtx else ()
    return GpuEngine("tensorrt", precision, request, lambda: _ExecutionContext(runtime, engine, *options))


def _load_kernels(engine: Any, plan: bytes, request: EngineRequest) -> tuple[Any, Any]:
    """Return a runtime config and its kernel cache. TensorRT-RTX compiles kernels when it loads a plan."""
    library, config = load_tensorrt(), engine.create_runtime_config()
    kernel_cache = config.create_runtime_cache()
    library.call_checked("attach the kernel cache", config.set_runtime_cache, kernel_cache)

    def compile_kernels() -> bytes:
        _ExecutionContext(None, engine, config)(create_example_input(request.model).cuda())
        torch.cuda.synchronize()
        return bytes(kernel_cache.serialize())

    platform = f"{_describe_platform()} {hashlib.sha256(plan).hexdigest()}"
    # The library rejects kernels that another driver compiled.
    if not kernel_cache.deserialize(load_or_build_engine("tensorrt-rtx", request, platform, compile_kernels)):
        load_or_build_engine("tensorrt-rtx", request, platform, compile_kernels, force_rebuild=True)
    return config, kernel_cache


class _ExecutionContext:
    """The context of one CUDA stream. Contexts share the plan's weights, and may run at the same time."""

    def __init__(self, runtime: Any, engine: Any, config: Any = None, kernel_cache: Any = None) -> None:
        self._library = library = load_tensorrt()
        arguments = () if config is None else (config,)
        self._context = library.call_checked(
            "prepare the plan for this GPU", engine.create_execution_context, *arguments
        )
        self._references = runtime, engine, config, kernel_cache  # all must outlive the context
        # The two builders name their tensors differently.
        names = {engine.get_tensor_mode(name): name for name in map(engine.get_tensor_name, range(2))}
        self._input, self._output = (
            names[library.api.TensorIOMode.INPUT],
            names[library.api.TensorIOMode.OUTPUT],
        )
        shape = tuple(engine.get_tensor_shape(self._output))
        self._probability = torch.empty(shape, dtype=torch.float32, device="cuda")

    def __call__(self, images: Tensor) -> Tensor:
        for name, tensor in {self._input: images, self._output: self._probability}.items():
            self._library.call_checked(
                f"bind {name}", self._context.set_tensor_address, name, tensor.data_ptr()
            )
        stream = torch.cuda.current_stream().cuda_stream
        self._library.call_checked("run the plan", self._context.execute_async_v3, stream)
        return self._probability
