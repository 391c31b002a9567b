"""On the GPU machine: unpack what tools/gpu_pack.py made, then train, test and measure. It uses no network.

    python -m tools.gpu_run --results DIR [unpack] [train] [test] [measure]

With no step named it runs them all. `train` may start early: it compiles, and waits for its bundles.
"""

import argparse
import lzma
import os
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PARTS_DIRECTORY = ROOT / "scratch" / "gpu"
WORK_DIRECTORY = Path(tempfile.gettempdir()) / "streamseg-gpu"
ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(
        map(str, (ROOT, *(WORK_DIRECTORY / name for name in ("packages", "av", "tensorrt"))))
    ),
    "PYTHONUNBUFFERED": "1",
    "HF_HUB_OFFLINE": "1",
    "STREAMSEG_CACHE": str(WORK_DIRECTORY / "engines"),
    "STREAMSEG_DATA": str(WORK_DIRECTORY / "samples"),
    "STREAMSEG_REQUIRE_GPU": "1",
}
COMPILED_LEARNERS = ("polyp-accurate", "polyp-fast.adamw", "resunetpp.small-input", "resunetpp")


def unpack_bundle(name: str) -> None:
    """A bundle whose parts have not all arrived is left for a later call."""
    partial_directory = WORK_DIRECTORY / f"{name}.partial"
    with tempfile.TemporaryFile() as archive:
        try:
            archive.write(
                lzma.decompress(b"".join(map(Path.read_bytes, sorted(PARTS_DIRECTORY.glob(f"{name}.??")))))
            )
        except lzma.LZMAError:
            print(f"{name}: a part is missing or damaged")
            return
        archive.seek(0)
        with tarfile.open(fileobj=archive) as tar:
            tar.extractall(partial_directory, filter="data")
    partial_directory.rename(WORK_DIRECTORY / name)
    print(f"{name}: unpacked")


def unpack_bundles(options: argparse.Namespace) -> bool:
    names = [part.stem for part in PARTS_DIRECTORY.glob("*.00") if not (WORK_DIRECTORY / part.stem).exists()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(unpack_bundle, names))
    return all((WORK_DIRECTORY / name).exists() for name in names)


def train_models(options: argparse.Namespace) -> bool:
    def run_distill(*arguments: object) -> bool:
        return run_python(options, "train", "-m", "tools.distill", *arguments)

    paths = (WORK_DIRECTORY, "-o", options.results)
    with ThreadPoolExecutor(len(COMPILED_LEARNERS) + 2) as pool:
        teachers = pool.submit(run_distill, "teachers", *paths, "--seconds", *options.teacher_seconds)
        # Compiled side by side into Inductor's cache, from which the students' process then loads them.
        list(pool.map(lambda name: run_distill("compile", name), ("ensemble", *COMPILED_LEARNERS)))
        if teachers.done() and not teachers.result():
            return False
        return run_distill("students", *paths, "--seconds", *options.student_seconds) and teachers.result()


def run_tests(options: argparse.Namespace) -> bool:
    # OpenVINO, on which the test of `auto` ends, and torch-tensorrt are not packed.
    selection = ("tests/inference/test_gpu.py", "-k", "not auto and not torch-tensorrt")
    return run_python(options, "test", "-m", "pytest", "-q", "--tb=short", "-n", options.jobs, *selection)


def measure_targets(options: argparse.Namespace) -> bool:
    arguments = ("--data", WORK_DIRECTORY / "samples", "--json", options.results / "gpu.json")
    return run_python(options, "measure", "-m", "tools.gpu_measure", *arguments)


STEPS = {"unpack": unpack_bundles, "train": train_models, "test": run_tests, "measure": measure_targets}


def run_python(options: argparse.Namespace, log_name: str, *arguments: object) -> bool:
    """Copy the output to stdout and, line by line, to a log that survives a kill."""
    with (
        (options.results / f"{log_name}.log").open("a", buffering=1, encoding="utf-8") as log,
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=ROOT,
            env=os.environ | ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process,
    ):
        for line in process.stdout:
            print(line, end="", flush=True)
            log.write(line)
    return process.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="STEP", help=", ".join(STEPS))
    parser.add_argument("--results", type=Path, required=True, help="the output directory")
    parser.add_argument("--teacher-seconds", type=float, nargs=2, default=(70, 60), help="for each stage")
    parser.add_argument("--student-seconds", type=float, nargs=2, default=(250, 450), help="for each stage")
    parser.add_argument("--jobs", type=int, default=8, help="pytest-xdist's process count")
    options = parser.parse_args()
    if unknown := set(options.names) - STEPS.keys():
        parser.error(f"unknown step {unknown.pop()!r}; choose from: {', '.join(STEPS)}")
    options.results = options.results.resolve()
    for directory in (WORK_DIRECTORY, options.results):
        directory.mkdir(parents=True, exist_ok=True)
    # GPU time is scarce, so one step's failure does not stop the others.
    if failed := [name for name in options.names or STEPS if not STEPS[name](options)]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
