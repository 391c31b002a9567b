"""The ResUNet++ paper's experiments, as a Markdown table of Dice under its protocol.

    python tools/paper_tables.py DATA -o runs/

DATA holds a directory for each data set. Each recipe is trained on each set, on Kvasir-SEG and CVC-ClinicDB
mixed, and on the polyps that a sessile.txt lists. It is scored on every set: on its test/ if it has one, and
otherwise on the images that the model has not seen. Repeating the command resumes it.
"""

import argparse
from pathlib import Path

import streamseg
from streamseg.datasets.layouts import open_dataset
from streamseg.datasets.names import split_words
from streamseg.models.catalog import open_model
from streamseg.reports.rendering import format_number
from streamseg.system.progress import console
from streamseg.training.checkpoints import get_run_paths
from streamseg.training.orchestration import train
from streamseg.training.recipe import Recipe
from streamseg.training.recipe_files import find_recipe

RECIPES = ["unet-paper", "resunet-paper", "resunetpp-paper"]
MIXED = ("kvasir-seg", "cvc-clinicdb")
SESSILE = ".sessile"
VARIANTS = {"Plain": {}, "CRF": {"crf": True}, "TTA": {"tta": True}, "Both": {"crf": True, "tta": True}}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a directory for the trained models")
    parser.add_argument("--recipes", nargs="*", default=RECIPES)
    parser.add_argument("--models", nargs="*", default=[], help="also score these, as they are")
    parser.add_argument("--train-on", nargs="+", metavar=f"SET[+SET][{SESSILE}]")
    parser.add_argument("--test-on", nargs="+", metavar="SET")
    parser.add_argument("--narrow", type=int, default=1, help="divide every network's width by this")
    parser.add_argument("--set", nargs="+", default=[], metavar="TABLE.KEY=VALUE", help="for every recipe")
    parser.add_argument("--engine", default="auto")
    arguments = parser.parse_args()
    # The skin-lesion sets may lie in the same directory.
    dataset_names = sorted(path.name for path in arguments.data.iterdir() if _is_polyp_dataset(path))
    mixed = [
        name for mixed_name in MIXED for name in dataset_names if split_words(name) == split_words(mixed_name)
    ]
    experiments = arguments.train_on or dataset_names + ["+".join(mixed)] * (len(mixed) == len(MIXED)) + [
        f"{name}{SESSILE}" for name in dataset_names if (arguments.data / name / "sessile.txt").is_file()
    ]

    print("| Network | Parameters | Trained on | Tested on |", *(f"{name} |" for name in VARIANTS))
    print("|---" * (4 + len(VARIANTS)) + "|")
    for model, trained_on in _train_models(arguments, experiments):
        spec = open_model(model).spec
        segmenters = [
            streamseg.Segmenter(model, engine=arguments.engine, **options) for options in VARIANTS.values()
        ]
        for name in arguments.test_on or dataset_names:
            for tested_on, dice in _evaluate_dataset(segmenters, arguments.data / name).items():
                cells = [spec.name, f"{spec.parameters:,}", trained_on, tested_on, *map(format_number, dice)]
                print("|", " | ".join(cells), "|", flush=True)


def _is_polyp_dataset(directory):
    try:
        return (
            directory.is_dir()
            and "isic" not in directory.name.lower()
            and bool(open_dataset(_get_test_directory(directory)))
        )
    except streamseg.StreamsegError as error:
        console.print(f"Leaving out {directory.name}: {error}")
        return False


def _train_models(arguments, experiments):
    yield from ((model, "its own data") for model in arguments.models)
    for training in experiments:
        for name in arguments.recipes:
            path = find_recipe(name)
            width = Recipe.load(path).model.arguments["width"] // arguments.narrow
            subset = ["data.*.only=sessile.txt"] * training.endswith(SESSILE)
            recipe = Recipe.load(path, [*arguments.set, *subset, f"model.arguments.width={width}"])
            model = arguments.output / f"{path.stem}.{training}.safetensors"
            # A finished run is only written again from its checkpoint, which refuses a changed recipe.
            resuming = get_run_paths(model)[0].exists()
            directories = [arguments.data / dataset for dataset in training.removesuffix(SESSILE).split("+")]
            train(recipe, directories, model, force=resuming)
            yield model, training


def _get_test_directory(directory):
    return directory / "test" if (directory / "test").is_dir() else directory


def _evaluate_dataset(segmenters, directory):
    test_directory = _get_test_directory(directory)
    results = [
        streamseg.evaluate(test_directory, protocol="paper", segmenter=segmenter) for segmenter in segmenters
    ]
    if test_directory != directory:  # a published split is scored whole
        results = [result["all_frames"] or result for result in results]
    rows = {directory.name: [result["dice"] for result in results]}
    if sessile := results[0]["sessile"]:
        rows[f"its {sessile['polyp_frames']} sessile polyps"] = [
            result["sessile"]["dice"] for result in results
        ]
    return rows


if __name__ == "__main__":
    main()
