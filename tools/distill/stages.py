"""Training the teachers, then the students. Schedules follow elapsed time, so a run ends on time."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from streamseg.datasets.fingerprints import FINGERPRINT_GROUP, build_fingerprint_arrays
from streamseg.models.file import export_weights, save_model
from streamseg.models.networks import count_parameters
from streamseg.models.spec import ModelSpec
from streamseg.system.files import write_atomically, write_json
from streamseg.training.examples import Split
from tools.distill.config import FAST_CANDIDATES, LEARNERS, STAGES, TEACHERS, VIEW_SIZE, LearnerConfig
from tools.distill.inputs import read_encoder, read_splits
from tools.distill.learner import Learner, compute_logits_and_features, create_network, prepare_images
from tools.distill.validation import validate_network
from tools.distill.views import DEVICE, ViewBuffer, iterate_batches, resize

VIEWS_PER_CYCLE, BUFFER_CAPACITY = 64, 4096
MIXUP_FRACTION = 0.2
PEAK_FACTORS = {"holdout": 1.0, "final": 0.7}  # of each learning rate
FINAL_FAST_STEPS_PER_CYCLE = 3


class TeacherEnsemble(nn.ModuleDict):
    def __init__(self) -> None:
        super().__init__({name: create_network(LEARNERS[name]) for name in TEACHERS})
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean logits at half size, and the first teacher's features."""
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            outputs = [
                compute_logits_and_features(network, prepare_images(images, LEARNERS[name].input_size))
                for name, network in self.items()
            ]
        features = outputs[0][1].float()
        # The mean at each position says only where the token is.
        return sum(resize(logits, VIEW_SIZE // 2) for logits, _ in outputs) / len(
            outputs
        ), features - features.mean(0)


def compile_teachers(teachers: TeacherEnsemble) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    label_images = torch.compile(teachers, dynamic=False) if DEVICE == "cuda" else teachers
    label_images(
        torch.zeros(VIEWS_PER_CYCLE, VIEW_SIZE, VIEW_SIZE, 3, dtype=torch.uint8, device=DEVICE).permute(
            0, 3, 1, 2
        )
    )
    return label_images


def create_learners(names: Sequence[str], views: ViewBuffer) -> dict[str, Learner]:
    learners = {name: Learner(LEARNERS[name], views) for name in names}
    for name, learner in learners.items():
        started = time.perf_counter()
        learner.capture_graph()
        print(f"{name}: compiled in {time.perf_counter() - started:.0f} s")
    views.priorities.zero_()
    return learners


def train_teachers(input_directory: Path, output_directory: Path, seconds: Sequence[float]) -> None:
    views = ViewBuffer(BUFFER_CAPACITY // 4, has_targets=False)
    learners = create_learners(TEACHERS, views)
    load_encoders(learners, input_directory)
    for seed, (stage, duration) in enumerate(zip(STAGES, seconds, strict=True)):
        splits = read_splits(input_directory, stage)
        batches = iterate_batches(splits, VIEWS_PER_CYCLE, seed)
        run_stage(stage, duration, learners, lambda batches=batches: views.add(next(batches)))
        state = nn.ModuleDict({name: learner.network for name, learner in learners.items()}).state_dict()
        with write_atomically(output_directory / f"teachers.{stage}.safetensors") as temporary_path:
            safetensors.torch.save_file(
                {key: value.contiguous() for key, value in state.items()}, temporary_path
            )
        record_metrics(learners, splits, output_directory / f"teachers.{stage}.json")


def train_students(input_directory: Path, output_directory: Path, seconds: Sequence[float]) -> None:
    views, teachers = ViewBuffer(BUFFER_CAPACITY, has_targets=True), TeacherEnsemble()
    label_images = compile_teachers(teachers)
    learners = create_learners([name for name in LEARNERS if name not in TEACHERS], views)
    load_encoders(learners, input_directory)
    full_size = learners.pop("resunetpp")
    for seed, (stage, duration) in enumerate(zip(STAGES, seconds, strict=True), start=len(STAGES)):
        splits = read_splits(input_directory, stage)
        wait_for_file(teacher_path := output_directory / f"teachers.{stage}.safetensors")
        teachers.load_state_dict(safetensors.torch.load_file(teacher_path))
        batches = iterate_batches(splits, VIEWS_PER_CYCLE, seed)
        run_stage(
            stage, duration, learners, lambda batches=batches: add_views(views, label_images, *next(batches))
        )
        metrics = record_metrics(learners, splits, output_directory / f"students.{stage}.json")
        if stage == "holdout":
            fast = learners[max(FAST_CANDIDATES, key=lambda name: metrics[name]["score"])]
            fast.config = replace(fast.config, steps_per_cycle=FINAL_FAST_STEPS_PER_CYCLE)
            full_size.modules.load_state_dict(learners["resunetpp.small-input"].modules.state_dict())
            learners = {
                "polyp-fast": fast,
                "polyp-accurate": learners["polyp-accurate"],
                "resunetpp": full_size,
            }
        for name, learner in learners.items():
            save_student(
                name,
                learner.config,
                learner.network,
                splits,
                output_directory / f"{name}.{stage}.safetensors",
            )


def add_views(views: ViewBuffer, label_images: Callable, images: Tensor, masks: Tensor) -> None:
    """Label a batch with the teachers. Some of its images become mixup blends, with the teachers' masks."""
    count = int(MIXUP_FRACTION * len(images))
    weights = torch.rand(count, 1, 1, 1, device=DEVICE) * 0.4 + 0.1
    images[:count] = images[:count].float().lerp(images[count : 2 * count].float(), weights).round()
    logits, features = label_images(images)
    masks[:count] = (resize(logits, VIEW_SIZE)[:count] > 0) * 255
    views.add([images, masks, logits, features], count)


def run_stage(
    stage: str, seconds: float, learners: dict[str, Learner], add_batch: Callable[[], None]
) -> None:
    for _ in range(2):
        add_batch()
    started, report_count = time.perf_counter(), 1
    while (progress := (time.perf_counter() - started) / seconds) < 1:
        add_batch()
        for learner in learners.values():
            for _ in range(learner.config.steps_per_cycle):
                learner.train_step(progress, PEAK_FACTORS[stage])
        if DEVICE == "cuda":
            torch.cuda.synchronize()  # or the host would run ahead of the schedule
        if progress * 6 > report_count:
            report_count += 1
            losses = ", ".join(
                f"{name} {each.loss:.3f} ({each.step_count})" for name, each in learners.items()
            )
            print(f"{stage} {progress:.0%}: {losses}")


def load_encoders(learners: dict[str, Learner], input_directory: Path) -> None:
    wait_for_file(input_directory / "encoders")
    wait_for_file(input_directory / "examples")
    for learner in learners.values():
        if name := learner.config.arguments.get("encoder"):
            learner.network.encoder.load_state_dict(read_encoder(name, input_directory))


def record_metrics(learners: dict[str, Learner], splits: Sequence[Split], path: Path) -> dict[str, dict]:
    metrics = {}
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):
        for name, learner in learners.items():
            metrics[name] = validate_network(learner.network, learner.config.input_size, splits)
            metrics[name]["views"] = learner.step_count * learner.config.batch_size
            print(name, metrics[name])
    write_json(path, metrics)
    return metrics


def save_student(
    name: str, config: LearnerConfig, network: nn.Module, splits: Sequence[Split], path: Path
) -> None:
    spec = ModelSpec(
        name=name,
        architecture=config.architecture,
        arguments=config.arguments,
        input_size=config.input_size,
        parameters=count_parameters(network),
        training_data=tuple(f"{split.name} ({len(split.training)} images)" for split in splits),
    )
    fingerprints = build_fingerprint_arrays(
        training=(example.fingerprint for split in splits for example in split.training),
        validation=(example.fingerprint for split in splits for example in split.validation),
    )
    save_model(path, spec, export_weights(network, int8=True) | {FINGERPRINT_GROUP: fingerprints})


def wait_for_file(path: Path) -> None:
    while not path.exists():
        time.sleep(0.2)
