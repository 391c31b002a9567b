"""Run benchmark suites and keep their results: python bench/record.py [SUITE...]

Each suite's metrics go to results/<suite>.json, and are printed as Markdown. Run it on an idle machine.
"""

import json
import subprocess
import sys
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from streamseg.benchmark.machine import describe_machine
from streamseg.system.files import write_json

BENCH = Path(__file__).parent


def run_suite(suite):
    with TemporaryDirectory() as directory:
        raw = Path(directory, "raw.json")
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            BENCH / f"test_{suite}.py",
            f"--benchmark-json={raw}",
        ]
        subprocess.run([*command, "--benchmark-quiet"], check=True, stdout=sys.stderr)
        entries = json.loads(raw.read_text())["benchmarks"]
    for entry in sorted(entries, key=lambda entry: entry["group"] or ""):
        seconds, extra = entry["stats"]["median"], entry["extra_info"]
        rate = {"fps": round(extra["frames"] / seconds, 1)} if "frames" in extra else {}
        name = entry["name"].removeprefix("test_")
        yield {"group": entry["group"], "name": name, "seconds": round(seconds, 5), **rate, **extra}


def print_tables(rows):
    for group, members in groupby(rows, lambda row: row["group"]):
        print(f"\n| {group} | seconds | |\n|---|---|---|")
        for row in members:
            rest = ", ".join(f"{key} {value}" for key, value in list(row.items())[3:])
            print(f"| {row['name']} | {row['seconds']} | {rest} |")


if __name__ == "__main__":
    for suite in sys.argv[1:] or sorted(path.stem.removeprefix("test_") for path in BENCH.glob("test_*.py")):
        rows = list(run_suite(suite))
        write_json(
            BENCH / "results" / f"{suite}.json",
            {"machine": describe_machine(with_gpu=False), "results": rows},
        )
        print_tables(rows)
