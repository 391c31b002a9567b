"""Train the body filter on one core: python -m tools.body_filter.train DATA_DIRECTORY OUTPUT_FILE"""

import sys
import time
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from random import Random

import cv2
import numpy as np
import timm
import torch
from safetensors.numpy import save_file
from torch import nn

from streamseg.preprocess.body_filter import GATE_SIZE, INPUT_SIZE, BodyClassifier, OnnxNetwork
from streamseg.types import Pixels
from streamseg.video.scaling import resize_image
from streamseg.video.synthetic import SyntheticColon
from tools.body_filter.augmentation import augment_image, draw_featureless_image

GATE_CHANNELS = (3, 16, 32, 48, 64)
ENCODER = "mobilenetv3_large_100.ra_in1k"
BATCH_SIZE = 64
MARGIN = 1.0  # between the highest logit of a validation frame and the threshold
VALIDATION_SEQUENCES = ("seq4", "seq12", "seq18", "seq5_neg", "seq10_neg", "seq20_neg")

Group = tuple[list[Pixels], bool, float]  # images, whether they are inside the body, and a sampling weight


class ToChannelsFirst(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.float().permute(0, 3, 1, 2)


def load_images(paths: Iterable[Path]) -> list[Pixels]:
    return [resize_image(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), 160, 160) for path in paths]


def load_splits(root: Path) -> tuple[list[Group], list[Pixels]]:
    """Return the training groups and the validation frames."""

    def list_files(pattern: str) -> list[Path]:
        return sorted(root.glob(pattern))

    kvasir, videos = list_files("kvasir-seg/train/images/*"), list_files("polypgen/train/*/images/*")
    held_out = [path for path in videos if path.parents[1].name in VALIDATION_SEQUENCES]
    rng, colon = Random(0), SyntheticColon(240, 192)
    groups = [
        (load_images(kvasir[100:]), True, 14.0),
        (load_images(sorted(set(videos) - set(held_out))), True, 14.0),
        (load_images(list_files("bkai-neopolyp/train/images/*")), True, 11.0),
        (load_images(list_files("kvasir-clean/train/images/*")), True, 11.0),
        ([colon.render(index / 5)[0] for index in range(30)], True, 0.5),
        ([draw_featureless_image(rng) for _ in range(2000)], True, 4.0),
        (load_images(list_files("photographs/train/*")), False, 41.0),
        (load_images(list_files("isic-2017/train/images/*")[::3]), False, 4.0),
    ]
    validation = kvasir[:100] + held_out + list_files("bkai-neopolyp/val/images/*")
    return groups, load_images(validation + list_files("kvasir-clean/val/images/*"))


def sample_examples(
    groups: list[Group], count: int, side: int, transform: Callable[[Pixels], np.ndarray]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `count` augmented and transformed images, and targets that are 1 outside the body."""
    rng = Random(side)
    samples = rng.choices(groups, [weight for *_, weight in groups], k=count)
    inputs = [transform(augment_image(rng.choice(images), side, rng, in_body=y)) for images, y, _ in samples]
    print(f"{count} examples of side {side}, after {time.process_time():.0f} s of CPU", flush=True)
    return torch.from_numpy(np.stack(inputs)), torch.tensor([float(not in_body) for _, in_body, _ in samples])


def fit_network(
    network: nn.Module, inputs: torch.Tensor, targets: torch.Tensor, step_count: int, learning_rate: float
) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, step_count, pct_start=0.1)
    for _ in range(step_count):
        indices = torch.randint(len(inputs), (BATCH_SIZE,))
        logits = network(inputs[indices])[:, 0]
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, targets[indices]).backward()
        optimizer.step()
        schedule.step()


def export_graph(network: nn.Module, side: int) -> Pixels:
    """Return the bytes of an ONNX graph, without the stack traces that name this machine's paths."""
    example = torch.zeros(1, side, side, 3, dtype=torch.uint8)
    model = torch.onnx.export(network.eval(), (example,), verbose=False).model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")
    return np.frombuffer(model.SerializeToString(), np.uint8)


def train_gate(groups: list[Group]) -> nn.Module:
    torch.manual_seed(0)
    layers: list[nn.Module] = [ToChannelsFirst()]
    for inputs, outputs in pairwise(GATE_CHANNELS):
        layers += [nn.Conv2d(inputs, outputs, 3, 2), nn.BatchNorm2d(outputs), nn.ReLU()]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(GATE_CHANNELS[-1], 1))
    network.to(memory_format=torch.channels_last)
    fit_network(network, *sample_examples(groups, 45_000, GATE_SIZE, np.asarray), 3000, 6e-3)
    return network


def build_encoder() -> nn.Module:
    """Return the pretrained encoder up to its last feature map of stride 16, pooled."""
    model = timm.create_model(ENCODER, pretrained=True)
    normalisation = nn.BatchNorm2d(3, affine=False)
    normalisation.running_mean = 255 * torch.tensor(model.pretrained_cfg["mean"])
    normalisation.running_var = (255 * torch.tensor(model.pretrained_cfg["std"])) ** 2
    expansion = model.blocks[5][0]
    layers = normalisation, model.conv_stem, model.bn1, model.blocks[:5], expansion.conv_pw, expansion.bn1
    return nn.Sequential(ToChannelsFirst(), *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def train_head(features: torch.Tensor, targets: torch.Tensor) -> nn.Module:
    torch.manual_seed(0)
    width = features.shape[1]
    head = nn.Sequential(
        nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 1)
    )
    # Label smoothing bounds the logits of easy examples, so that a margin means the same in every run.
    fit_network(head, features, 0.005 + 0.99 * targets, 4000, 2e-3)
    return head


def choose_thresholds(classifier: BodyClassifier, frames: list[Pixels]) -> list[float]:
    """Return the re-entry threshold and the threshold, both above the logit of every validation frame."""
    highest = max(map(classifier.compute_logit, frames))
    print(f"the highest logit of {len(frames)} validation frames is {highest:.2f}")
    return [max(highest + MARGIN / 2, 0), max(highest + MARGIN, MARGIN / 2)]


def main(root: Path, output: Path) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    groups, validation_frames = load_splits(root)
    encoder = build_encoder()
    extract_features = OnnxNetwork(export_graph(encoder, INPUT_SIZE), INPUT_SIZE)
    head = train_head(*sample_examples(groups, 20_000, INPUT_SIZE, extract_features))
    graphs = {
        "gate": export_graph(train_gate(groups), GATE_SIZE),
        "classifier": export_graph(nn.Sequential(encoder, head), INPUT_SIZE),
    }
    save_file(graphs | {"thresholds": np.zeros(2)}, output)
    thresholds = choose_thresholds(BodyClassifier(output), validation_frames)
    save_file(graphs | {"thresholds": np.array(thresholds)}, output)
    print(f"wrote {output} with thresholds {thresholds}, after {time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
