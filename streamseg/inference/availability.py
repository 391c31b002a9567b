"""Checks of the engines' requirements. Without a GPU driver, they import neither torch nor TensorRT."""

import ctypes
import sys
from importlib.util import find_spec

from streamseg.errors import format_install_command

TENSORRT_PACKAGES = ("tensorrt", "tensorrt_rtx")


def has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def find_tensorrt_package() -> str | None:
    return next(filter(find_spec, TENSORRT_PACKAGES), None)


def get_unavailable_reason(engine_name: str) -> str | None:
    """Return the engine's unmet requirements and their fixes, or None if all are met."""
    reasons = [get_gpu_unavailable_reason()] if engine_name in ("tensorrt", "cuda") else []
    if engine_name == "tensorrt":
        reasons.append(get_tensorrt_unavailable_reason())
    return "; ".join(filter(None, reasons)) or None


def get_tensorrt_unavailable_reason() -> str | None:
    if find_tensorrt_package():
        return None
    command = format_install_command("tensorrt")
    return f"TensorRT is missing ({command}; an RTX card can use the smaller tensorrt-rtx extra)"


def get_gpu_unavailable_reason() -> str | None:
    if not has_gpu_driver():
        return "it needs an NVIDIA GPU and its driver, and no driver is installed"
    import torch

    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA (install a CUDA build of torch)"
    if not torch.cuda.is_available():
        return (
            "the NVIDIA driver reports no GPU (check nvidia-smi and CUDA_VISIBLE_DEVICES; "
            f"this torch needs a driver for CUDA {torch.version.cuda})"
        )
    return None
