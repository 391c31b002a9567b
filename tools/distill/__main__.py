"""Train the polyp models, or rank model files. INPUTS holds gpu_pack's bundles `examples` and `encoders`.

python -m tools.distill teachers INPUTS -o DIR --seconds HOLDOUT FINAL
    python -m tools.distill students INPUTS -o DIR --seconds HOLDOUT FINAL    # waits for the teachers
    python -m tools.distill compile NAME                                      # fills Inductor's cache
python -m tools.distill compare INPUTS MODEL... [--stage holdout|final]
    python -m tools.distill thresholds INPUTS MODEL... [--stage holdout|final]
"""

import argparse
import json
import timeit
from pathlib import Path

import torch

from streamseg.models.catalog import open_model
from tools.distill import stages
from tools.distill.config import LEARNERS, STAGES, TEACHERS
from tools.distill.inputs import read_splits
from tools.distill.thresholds import sweep_thresholds
from tools.distill.validation import validate_network
from tools.distill.views import DEVICE, ViewBuffer


def compile_learner(options: argparse.Namespace) -> None:
    if options.name == "ensemble":
        stages.compile_teachers(stages.TeacherEnsemble())
        return
    views = ViewBuffer(stages.VIEWS_PER_CYCLE, has_targets=options.name not in TEACHERS)
    learner = stages.create_learners([options.name], views)[options.name]
    seconds = min(
        timeit.repeat(lambda: (learner.train_step(0.0, 0.0), learner.loss.item()), number=1, repeat=10)
    )
    print(f"{options.name}: {seconds * 1000:.1f} ms a step")


def compare_models(options: argparse.Namespace) -> None:
    splits = read_splits(options.inputs, options.stage)
    for name in options.models:
        model = open_model(name)
        print(
            json.dumps(
                {"model": name}
                | validate_network(model.build_network().to(DEVICE), model.spec.input_size, splits)
            )
        )


def print_threshold_sweep(options: argparse.Namespace) -> None:
    splits = read_splits(options.inputs, options.stage)
    for name in options.models:
        for row in sweep_thresholds(name, splits):
            print(json.dumps({"model": Path(name).stem} | row))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for name, train in {"teachers": stages.train_teachers, "students": stages.train_students}.items():
        command = commands.add_parser(name)
        command.add_argument("inputs", type=Path)
        command.add_argument("-o", "--output", type=Path, required=True)
        command.add_argument("--seconds", type=float, nargs=len(STAGES), required=True)
        command.set_defaults(
            run=lambda options, train=train: train(options.inputs, options.output, options.seconds)
        )
    command = commands.add_parser("compile")
    command.add_argument("name", choices=[*LEARNERS, "ensemble"])
    command.set_defaults(run=compile_learner)
    for name, run in {"compare": compare_models, "thresholds": print_threshold_sweep}.items():
        command = commands.add_parser(name)
        command.add_argument("inputs", type=Path)
        command.add_argument("models", nargs="+")
        command.add_argument("--stage", choices=STAGES, default=STAGES[0])
        command.set_defaults(run=run)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    options.run(options)


if __name__ == "__main__":
    main()
