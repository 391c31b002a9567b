"""Pack what a GPU machine with no network needs, in parts small enough to send one at a time.

    python -m tools.gpu_pack --data DIR

tools/gpu_run.py unpacks the parts there. See docs/development.md.
"""

import argparse
import lzma
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from itertools import count
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PARTS_DIRECTORY = ROOT / "scratch" / "gpu"
MIB = 1 << 20
# What a PyTorch image with ONNX, timm and OpenCV still lacks for the GPU engines and for training.
PYTHON_PACKAGES = "platformdirs pydicom pydantic pydantic-core annotated-types typing-inspection timm"
SAMPLE_COUNT = 16  # real images of each kind, for the parity tests


def stage_examples(directory: Path, options: argparse.Namespace) -> None:
    from tools.distill.inputs import write_examples

    write_examples(options.data, directory)


def stage_encoders(directory: Path, options: argparse.Namespace) -> None:
    from tools.distill.config import LEARNERS
    from tools.distill.inputs import write_encoder

    for name, size in {(each.arguments.get("encoder"), each.input_size) for each in LEARNERS.values()}:
        if name:
            write_encoder(name, size, directory)


def stage_samples(directory: Path, options: argparse.Namespace) -> None:
    """The images and the clip that the GPU tests and measurements read."""
    paths = [options.data / "clips/polyp-1080p.mp4", *options.data.glob("kvasir-seg/test/*/*")]
    for name in ("kvasir-seg", "isic-2017"):
        paths += sorted(options.data.glob(f"{name}/train/images/*"))[:SAMPLE_COUNT]
    for path in paths:
        target = directory / path.relative_to(options.data)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


def stage_packages(directory: Path, options: argparse.Namespace) -> None:
    install_packages(PYTHON_PACKAGES.split(), directory, options.python)


def stage_av(directory: Path, options: argparse.Namespace) -> None:
    install_packages(["av"], directory, options.python)


def stage_tensorrt(directory: Path, options: argparse.Namespace) -> None:
    import tensorrt_rtx

    install_packages(["tensorrt-rtx-cu13-bindings", "tensorrt-rtx-cu13-libs"], directory, options.python)
    # The package that joins those two is pure Python, and is published only as source.
    shutil.copytree(
        tensorrt_rtx.__path__[0], directory / "tensorrt_rtx", ignore=shutil.ignore_patterns("*.pyc")
    )


# Each bundle's staging function and xz preset. Images and weights do not compress.
BUNDLES = {
    "examples": (stage_examples, 0),
    "encoders": (stage_encoders, 0),
    "samples": (stage_samples, 0),
    "packages": (stage_packages, 6),
    "av": (stage_av, 6),
    "tensorrt": (stage_tensorrt, 9),
}


def install_packages(names: list[str], directory: Path, python_version: str) -> None:
    """Install the locally installed versions, as built for the other machine."""
    target = [
        f"--python-version={python_version}",
        "--python-platform=x86_64-manylinux_2_39",
        f"--target={directory}",
    ]
    pinned = [f"{name}=={metadata.version(name)}" for name in names]
    subprocess.run(["uv", "pip", "install", "-q", "--no-deps", "--no-config", *target, *pinned], check=True)


def write_parts(directory: Path, name: str, part_bytes: int, preset: int) -> list[Path]:
    """Write `directory` as a .tar.xz, split into scratch/gpu/NAME.00, NAME.01 and so on."""
    PARTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for stale_part in PARTS_DIRECTORY.glob(f"{name}.[0-9][0-9]"):
        stale_part.unlink()
    filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": preset}]
    parts = []
    with tempfile.TemporaryFile() as archive:
        with (
            lzma.open(archive, "wb", filters=filters) as compressed,
            tarfile.open(fileobj=compressed, mode="w|", dereference=True) as tar,
        ):
            tar.add(directory, ".")
        archive.seek(0)
        for index in count():
            if not (content := archive.read(part_bytes)):
                break
            parts.append(PARTS_DIRECTORY / f"{name}.{index:02}")
            parts[-1].write_bytes(content)
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the directory that holds the data sets")
    parser.add_argument("--only", nargs="+", choices=BUNDLES, default=list(BUNDLES))
    parser.add_argument("--python", default="3.12", help="the other machine's version")
    parser.add_argument("--part-mib", type=int, default=12, help="the size of one part")
    options = parser.parse_args()

    for name in options.only:
        stage_bundle, preset = BUNDLES[name]
        with tempfile.TemporaryDirectory() as staging:
            stage_bundle(Path(staging), options)
            for part in write_parts(Path(staging), name, options.part_mib * MIB, preset):
                print(f"{part.relative_to(ROOT)}  {part.stat().st_size / MIB:.1f} MiB", flush=True)


if __name__ == "__main__":
    sys.exit(main())
