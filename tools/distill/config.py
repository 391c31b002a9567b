"""The networks that are trained, and how."""

from dataclasses import dataclass, replace
from typing import Any

VIEW_SIZE = 336  # of the augmented views, which the teachers see unscaled
TEACHER_CHANNELS = 768
STAGES = ("holdout", "final")  # the second continues from the first, on all data but the threshold set


@dataclass(frozen=True, kw_only=True)
class LearnerConfig:
    architecture: str
    arguments: dict[str, Any]
    input_size: int
    batch_size: int
    learning_rate: float
    encoder_learning_rate: float = 0.0
    weight_decay: float = 0.05
    use_muon: bool = False
    compile: bool = False
    feature_channels: int = 1  # of the features that are projected onto the teacher's
    feature_weight: float = 1.5
    use_mixup: bool = True
    steps_per_cycle: int = 1  # optimiser steps for each batch that the teachers label


_FAST = LearnerConfig(
    architecture="fpn",
    arguments={"encoder": "mobilenetv3_large_100.ra_in1k", "width": 48},
    input_size=256,
    batch_size=64,
    learning_rate=2e-3,
    encoder_learning_rate=1e-3,
    weight_decay=0.03,
    compile=True,
    feature_channels=960 + 112,
)
_RESUNETPP = LearnerConfig(
    architecture="resunetpp",
    arguments={"width": 32},
    input_size=256,
    batch_size=24,
    learning_rate=1.5e-3,
    weight_decay=0.1,
    use_muon=True,
    compile=True,
    feature_channels=256,
)
LEARNERS = {
    "teacher-vit": LearnerConfig(
        architecture="vit",
        arguments={"encoder": "vit_base_patch14_dinov2.lvd142m", "width": 256, "input_size": VIEW_SIZE},
        input_size=VIEW_SIZE,
        batch_size=32,
        learning_rate=1e-3,
        encoder_learning_rate=5e-5,
    ),
    "teacher-convnext": LearnerConfig(
        architecture="fpn",
        arguments={"encoder": "convnext_tiny.fb_in22k_ft_in1k", "width": 128},
        input_size=320,
        batch_size=32,
        learning_rate=1.5e-3,
        encoder_learning_rate=1.5e-4,
    ),
    "polyp-accurate": LearnerConfig(
        architecture="vit",
        arguments={"encoder": "vit_small_patch14_dinov2.lvd142m", "width": 128, "input_size": VIEW_SIZE},
        input_size=VIEW_SIZE,
        batch_size=32,
        learning_rate=1e-3,
        encoder_learning_rate=7e-5,
        compile=True,
        feature_channels=384,
    ),
    # Three candidate recipes. The best on the holdout stage's validation continues as polyp-fast.
    "polyp-fast.maps-only": replace(_FAST, feature_weight=0.0, use_mixup=False),
    "polyp-fast.adamw": _FAST,
    "polyp-fast.muon": replace(_FAST, use_muon=True),
    "resunetpp.small-input": replace(_RESUNETPP, input_size=160, batch_size=24, steps_per_cycle=2),
    "resunetpp": _RESUNETPP,
}
TEACHERS = ("teacher-vit", "teacher-convnext")
FAST_CANDIDATES = tuple(name for name in LEARNERS if name.startswith("polyp-fast."))
