"""The ResUNet++ paper's ablation: a model as it is, with CRF, with TTA, and with both."""

from pathlib import Path
from typing import Any

from streamseg.errors import UsageError
from streamseg.evaluation.comparison import FORMAT_VERSION, compare
from streamseg.evaluation.evaluate import evaluate
from streamseg.system.files import PathLike, check_outputs, write_json


def run_ablation(
    dataset: PathLike, *, json: PathLike | None = None, force: bool = False, **options: Any
) -> dict[str, Any]:
    """Evaluate the four variants. `options` are `evaluate`'s; `crf` and `tta` select the methods."""
    if conflicts := [name for name in ("predictions", "segmenter", "csv", "report") if options.get(name)]:
        raise UsageError(f"an ablation runs one model four ways, and cannot be combined with {conflicts[0]}")
    if options.get("protocol") == "pranet":
        raise UsageError("an ablation needs the standard or the paper protocol: pranet does not see a CRF")
    json = None if json is None else Path(json)
    model = Path(options["model"]) if isinstance(options.get("model"), str | Path) else Path()
    check_outputs([json], force=force, inputs=[model] if model.is_file() else [])
    crf, tta = options.get("crf") or True, options.get("tta") or True
    variants = {"plain": (False, False), "crf": (crf, False), "tta": (False, tta), "both": (crf, tta)}
    results, differences = {}, {}
    for name, variant in variants.items():
        options["crf"], options["tta"] = variant
        results[name] = evaluate(dataset, **options)
        # Comparing plain with itself rejects a fully seen data set before the other three runs.
        differences[name] = compare(results["plain"], results[name])
    del differences["plain"]
    ablation = {
        "kind": "ablation",
        "format_version": FORMAT_VERSION,
        "protocol": results["plain"]["protocol"],
        "differences": differences,
        "results": results,
    }
    if json:
        write_json(json, ablation)
    return ablation
