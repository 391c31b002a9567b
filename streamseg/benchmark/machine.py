"""The hardware and versions that a result was measured on."""

import platform
from importlib.metadata import distributions
from typing import Any

from streamseg.inference.openvino_runtime import import_openvino
from streamseg.system.hardware import get_core_count

_PACKAGES = {
    "streamseg",
    "av",
    "numpy",
    "opencv-python-headless",
    "openvino",
    "torch",
    "tensorrt",
    "tensorrt_rtx",
}


def describe_machine(*, with_gpu: bool) -> dict[str, Any]:
    gpu = None
    if with_gpu:
        import torch

        gpu = torch.cuda.get_device_name()
    versions = {package.name: package.version for package in distributions() if package.name in _PACKAGES}
    return {
        "processor": import_openvino().Core().get_property("CPU", "FULL_DEVICE_NAME").strip(),
        "cores": get_core_count(),
        "gpu": gpu,
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version(), **dict(sorted(versions.items()))},
    }
