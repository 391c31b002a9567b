"""Scores every shipped polyp model on every polyp test set, and prints the tables of docs/accuracy.md.

    python bench/accuracy.py DATA

DATA holds kvasir-seg/test, cvc-clinicdb/test and polypgen/test. The scores go to bench/results/accuracy.json.
"""

import argparse
import json
from pathlib import Path

import streamseg
from streamseg.evaluation.ablation import run_ablation
from streamseg.models.catalog import list_shipped_models, open_model
from streamseg.reports.formatting import format_interval
from streamseg.reports.rendering import MISSING, format_number, format_percent
from streamseg.system.files import write_json
from streamseg.system.progress import console

SETS = {"kvasir-seg": "Kvasir-SEG", "cvc-clinicdb": "CVC-ClinicDB", "polypgen": "PolypGen"}
VARIANTS = {"crf": "CRF", "tta": "TTA", "both": "Both"}
_PROVENANCE = ("model_sha256", "parameters", "engine", "engine_precision", "settings", "fps", "overlap")
_SCORES = ("frames", "polyp_frames", "dice", "iou", "miou", "precision", "recall", "false_alarm_rate")
_DETAILS = ("localisation", "reaction", "false_alarm_events", "flicker", "by_size", "sessile")


def measure_accuracy(model, directory, engine):
    ablation = run_ablation(directory, model=model, engine=engine, progress=True)
    plain = ablation["results"]["plain"]
    # Published scores count every frame, seen or not.
    others = {
        protocol: _select_all_frame_metrics(
            streamseg.evaluate(directory, protocol=protocol, model=model, engine=engine, progress=True)
        )
        for protocol in ("paper", "pranet")[: 1 + plain["stills"]]
    }
    return {
        **_select_keys(plain, _PROVENANCE),
        "unseen": _select_keys(plain, _SCORES + _DETAILS) | {"dice_interval": plain["intervals"]["dice"]},
        "every_frame": {"standard": _select_all_frame_metrics(plain), **others},
        "videos": {
            video["name"]: _select_keys(video, ("dice", "false_alarm_rate")) for video in plain["videos"]
        },
        "ablation": {
            name: _select_keys(result, ("dice", "false_alarm_rate"))
            for name, result in ablation["differences"].items()
        },
    }


def print_tables(results):
    cells = [
        (f"`{model}`", SETS[name], result) for model, sets in results.items() for name, result in sets.items()
    ]
    _print_table(
        [
            "Model",
            "Test set",
            "Unseen frames",
            "Dice (95% interval)",
            "IoU",
            "False alarms",
            "All: `standard`",
            "All: `paper`",
            "All: `pranet`",
        ],
        [[model, name, *_format_headline(result)] for model, name, result in cells],
    )
    _print_table(
        ["Model", "Test set", "Plain", *VARIANTS.values()],
        [
            [
                model,
                name,
                format_number(result["unseen"]["dice"]),
                *(_format_difference(result["ablation"][key]["dice"]) for key in VARIANTS),
            ]
            for model, name, result in cells
        ],
    )
    _print_table(
        [
            "Model",
            "Video set",
            "Localisation F1",
            "Median reaction, ms",
            "Never found",
            "False alarms a minute",
            "Lasting 0.5 s",
            "Flicker",
        ],
        [
            [model, name, *_format_temporal_metrics(result["unseen"])]
            for model, name, result in cells
            if result["unseen"]["reaction"]
        ],
    )


def _format_headline(measured):
    unseen, all_frames = measured["unseen"], measured["every_frame"]
    total = all_frames["standard"]["frames"]
    return [
        f"{unseen['frames']} of {total}" if measured["overlap"] else f"unknown, of {total}",
        f"{format_number(unseen['dice'])} ({format_interval(unseen['dice_interval']) or MISSING})",
        format_number(unseen["iou"]),
        format_percent(unseen["false_alarm_rate"]),
        *(
            format_number(all_frames.get(protocol, {}).get("dice"))
            for protocol in ("standard", "paper", "pranet")
        ),
    ]


def _format_temporal_metrics(scores):
    reaction, events = scores["reaction"], scores["false_alarm_events"]["per_minute"]
    return [
        format_number(scores["localisation"]["f1"]),
        format_number(reaction["median_ms"], 0),
        f"{reaction['never_found']} of {reaction['polyps']}",
        *(format_number(events[length], 1) for length in ("any", "0.5s")),
        format_percent(scores["flicker"]),
    ]


def _format_difference(dice):
    return f"{dice['difference']:+.3f} ({format_interval(dice['interval'], '{:+.3f}'.format) or MISSING})"


def _select_all_frame_metrics(scores):
    return _select_keys(scores["all_frames"] or scores, _SCORES)


def _select_keys(values, names):
    return {name: values[name] for name in names}


def _print_table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="without it, print the stored results")
    parser.add_argument("--models", nargs="+", help="measure only these again, and keep the others' results")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--json", type=Path, default=Path(__file__).parent / "results" / "accuracy.json")
    arguments = parser.parse_args()
    keep = arguments.data is None or (arguments.models and arguments.json.exists())
    results = json.loads(arguments.json.read_bytes())["models"] if keep else {}
    polyp_models = [name for name in list_shipped_models() if open_model(name).spec.endoscopic]
    for model in (arguments.models or polyp_models) if arguments.data else ():
        for name in SETS:
            console.print(f"{model} on {name}")
            measured = measure_accuracy(model, arguments.data / name / "test", arguments.engine)
            rounded = json.loads(json.dumps(measured), parse_float=lambda text: round(float(text), 5))
            results.setdefault(model, {})[name] = rounded
        write_json(arguments.json, {"format_version": 1, "models": results})
    print_tables(results)


if __name__ == "__main__":
    main()
