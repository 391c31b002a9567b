import platform
from importlib import metadata
from typing import Annotated

from typer import Option

from streamseg.cli.options import ModelName, SevenViews, Tta, resolve_tta
from streamseg.errors import StreamsegError, describe_failure, format_install_command

REQUIRED_PACKAGES = ("streamseg", "torch", "openvino", "av", "numpy")
EXTRA_BY_PACKAGE = {
    "tensorrt": "tensorrt",
    "torch-tensorrt": "tensorrt",
    "tensorrt-rtx": "tensorrt-rtx",
    "pydensecrf2": "crf",
    "pydantic": "train",
    "ray": "ray",
}


def command(
    verify: Annotated[bool, Option("--verify", help="Build, run, check and time each engine.")] = False,
    model: ModelName = "polyp-fast",
    tta: Tta = None,
    seven_views: SevenViews = False,
) -> None:
    """Show what is installed, which engines can run, and how to get the rest."""
    from streamseg.inference.availability import get_gpu_unavailable_reason, get_unavailable_reason
    from streamseg.inference.cache import get_cache_directory
    from streamseg.inference.engine import ENGINES, EngineRequest
    from streamseg.models.catalog import open_model
    from streamseg.models.spec import is_imported
    from streamseg.system.hardware import get_core_count

    loaded_model = open_model(model)
    request = EngineRequest(
        loaded_model, loaded_model.spec.resolve_tta(resolve_tta(tta, seven_views)), low_latency=True
    )
    print("System")
    _print_row("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    _print_row("CPU cores", get_core_count())
    if get_gpu_unavailable_reason():
        _print_row("GPU", "none usable")
    else:
        from streamseg.inference.gpu import describe_gpu

        _print_row("GPU", describe_gpu())
    _print_row("engine cache", get_cache_directory())

    print("Packages")
    for package in (*REQUIRED_PACKAGES, *EXTRA_BY_PACKAGE):
        try:
            _print_row(package, metadata.version(package))
        except metadata.PackageNotFoundError:
            _print_row(
                package,
                "not installed"
                + (
                    f": {format_install_command(EXTRA_BY_PACKAGE[package])}"
                    if package in EXTRA_BY_PACKAGE
                    else ""
                ),
            )

    print(f"Engines, for {request.model.spec.name}{' with TTA' if request.tta else ''}")
    failed_engines = []
    for name in ENGINES[1:]:
        if reason := get_unavailable_reason(name):
            _print_row(name, f"unavailable: {reason}")
        elif is_imported(request.model.spec) and name not in ("tensorrt", "cpu"):
            _print_row(name, "unavailable for an ONNX network")
        elif not verify:
            _print_row(name, "available")
        else:
            from streamseg.inference.verification import verify_engine

            try:
                _print_row(name, verify_engine(name, request))
            except Exception as error:  # the other engines are still worth trying
                _print_row(name, f"FAILED: {describe_failure(error)}")
                failed_engines.append(name)
    if failed_engines:
        raise StreamsegError(f"verification failed for: {', '.join(failed_engines)}")


def _print_row(label: str, value: object) -> None:
    print(f"  {label:<16}{value}", flush=True)
