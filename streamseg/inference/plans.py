"""Building TensorRT plans, through ONNX or torch-tensorrt. A plan has its graph's precision."""

import importlib
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch

from streamseg.errors import StreamsegError, UsageError, create_choice_error, format_install_command
from streamseg.inference.availability import find_tensorrt_package, get_tensorrt_unavailable_reason
from streamseg.inference.engine import EngineRequest
from streamseg.models.export import build_inference_module, export_onnx
from streamseg.models.spec import is_imported
from streamseg.models.tracing import create_example_input

BUILDERS = ("torch-tensorrt", "onnx")


class TensorRt:
    """TensorRT or TensorRT-RTX. Both report a failure by returning None or False, and log its cause."""

    def __init__(self, package: str) -> None:
        self.api: Any = importlib.import_module(package)
        self.is_rtx = package == "tensorrt_rtx"
        self.version = f"{package} {self.api.__version__}"
        self._errors: list[str] = []
        errors, severities = self._errors, self.api.ILogger.Severity

        class Logger(self.api.ILogger):  # type: ignore[name-defined, misc]
            def log(self, severity: Any, message: str) -> None:
                if severity in (severities.INTERNAL_ERROR, severities.ERROR):
                    errors.append(message)

        self.logger = Logger()

    def call_checked(self, action: str, function: Callable[..., Any], *arguments: Any) -> Any:
        self._errors.clear()
        result = function(*arguments)
        if result is None or result is False:
            reason = self._errors[0] if self._errors else "no reason given"  # the first is the root cause
            raise StreamsegError(f"{self.version} could not {action}: {reason}{self._describe_gpu_support()}")
        return result

    def _describe_gpu_support(self) -> str:
        if not (self.is_rtx and torch.cuda.is_available()):
            return ""
        major, minor = torch.cuda.get_device_capability()
        if f"SM{major}{minor}" in self.api.ComputeCapability.__members__:
            return ""
        return (
            f"; TensorRT-RTX does not support compute capability {major}.{minor}, "
            f"so use the tensorrt extra: {format_install_command('tensorrt')}"
        )


@cache
def load_tensorrt() -> TensorRt:
    """Return the single instance, because the library keeps the first logger that it is given."""
    package = find_tensorrt_package()
    if package is None:
        raise StreamsegError(str(get_tensorrt_unavailable_reason()))
    return TensorRt(package)


def build_plan(request: EngineRequest) -> bytes:
    if _choose_builder(request) == "onnx":
        return build_plan_from_onnx(export_onnx(request.model, tta=request.tta, half=True))
    import torch_tensorrt

    network = build_inference_module(request.model, tta=request.tta, half=True).cuda()
    images = create_example_input(request.model).cuda()
    plan = torch_tensorrt.dynamo.convert_exported_program_to_serialized_trt_engine(
        torch.export.export(network, (images,)), arg_inputs=[images], require_full_compilation=True
    )
    return bytes(plan)


def build_plan_from_onnx(graph: bytes) -> bytes:
    """Build for the current GPU. Without one, `tensorrt_rtx` targets the RTX 30 series and later."""
    library = load_tensorrt()
    api = library.api
    builder = api.Builder(library.logger)
    network = builder.create_network(1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = api.OnnxParser(network, library.logger)
    if not parser.parse(graph):
        raise StreamsegError(f"{library.version} could not read the network: {parser.get_error(0).desc()}")
    config = builder.create_builder_config()
    if library.is_rtx and torch.cuda.is_available():
        config.num_compute_capabilities = 1
        library.call_checked(
            "target this GPU", config.set_compute_capability, api.ComputeCapability.CURRENT, 0
        )
    return bytes(library.call_checked("build the plan", builder.build_serialized_network, network, config))


def _choose_builder(request: EngineRequest) -> str:
    if request.builder not in (None, *BUILDERS):
        raise create_choice_error("builder", request.builder, BUILDERS)
    is_onnx = is_imported(request.model.spec)
    installed = find_tensorrt_package() == "tensorrt" and find_spec("torch_tensorrt") is not None
    if request.builder == "torch-tensorrt" and is_onnx:
        raise UsageError(f"{request.model.spec.name} is an ONNX network, which needs --builder onnx")
    if request.builder == "torch-tensorrt" and not installed:
        raise StreamsegError(f"the torch-tensorrt builder is missing: {format_install_command('tensorrt')}")
    return request.builder or ("torch-tensorrt" if installed and not is_onnx else "onnx")
