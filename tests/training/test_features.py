"""A feature teacher's maps: how they are found, moved and learnt."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import timm
import torch

from streamseg import StreamsegError
from streamseg.models.networks import build_network
from streamseg.training.augmentation import augment_example
from streamseg.training.compositing import erase_lesion, paste_lesion
from streamseg.training.distributed import SINGLE_PROCESS
from streamseg.training.examples import Split
from streamseg.training.features import (
    CHANNELS,
    GRID,
    StudentModel,
    add_teacher_features,
    compute_feature_loss,
)
from streamseg.training.recipe import Augmentation, DataSet
from tests.helpers.training_data import create_lesion_example


def resize_to_grid(mask):
    return cv2.resize(mask, (GRID, GRID), interpolation=cv2.INTER_AREA) / np.float32(255)


@pytest.mark.parametrize("seed", range(20))
def test_augment_example_keeps_features_aligned(seed):
    example = create_lesion_example((60, 90), 30)
    example = replace(example, features=np.dstack([resize_to_grid(example.mask)] * CHANNELS))
    view = augment_example(example, example, 96, Augmentation(rotate=0.7), np.random.default_rng(seed))
    moved, expected = (
        cv2.moments(each) for each in (view.features[..., -1].copy(), resize_to_grid(view.mask))
    )
    for axis in ("m10", "m01"):
        assert moved[axis] / moved["m00"] == pytest.approx(expected[axis] / expected["m00"], abs=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_compositing_zeroes_features_of_changed_cells(seed):
    rng, target_features = np.random.default_rng(seed), np.ones((GRID, GRID, CHANNELS), np.float32)
    pasted = paste_lesion(
        replace(create_lesion_example(radius=0), features=target_features), create_lesion_example(), rng
    )
    erased = erase_lesion(replace(create_lesion_example(), features=target_features), rng)
    for changed, lesion in ((pasted, pasted.mask), (erased, create_lesion_example().mask)):
        assert not changed.features[resize_to_grid(lesion) > 0.3].any() and changed.features.mean() > 0.6
    assert target_features.all()


@pytest.mark.parametrize("teacher", ["test_vit", "test_convnext"])
def test_teacher_features_separate_lesion_from_tissue(teacher, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **rest: create(name, **rest))
    torch.manual_seed(0)
    examples = [create_lesion_example((40 + 8 * index, 80), 35) for index in range(10)]
    (split,) = add_teacher_features([Split("set", DataSet(), examples)], teacher, SINGLE_PROCESS)
    features = np.stack([each.features for each in split.training])
    inside = np.stack([resize_to_grid(each.mask) for each in examples]) > 0.5
    np.testing.assert_allclose(np.linalg.norm(features, axis=-1), 1, atol=1e-4)
    assert features[inside].mean(0) @ features[~inside].mean(0) < -0.05


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [("fpn", {"encoder": "test_efficientnet", "width": 8}), ("resunetpp", {"width": 8})],
)
def test_feature_loss_reaches_first_layer_and_skips_zero_cells(architecture, arguments):
    student = StudentModel(build_network(architecture, arguments), 64).train()
    _, predicted_features = student(torch.randn(2, 3, 64, 64))
    right = torch.nn.functional.normalize(predicted_features.detach()).permute(0, 2, 3, 1)
    assert (
        abs(compute_feature_loss(predicted_features, right)) < 1e-5
        and compute_feature_loss(predicted_features, 0 * right) == 0
    )
    assert compute_feature_loss(predicted_features, -right).item() == pytest.approx(2)
    compute_feature_loss(predicted_features, right.flip(0)).backward()
    assert next(student.network.parameters()).grad.any()


def test_student_model_rejects_network_without_encoder():
    with pytest.raises(StreamsegError, match="fpn or resunetpp"):
        StudentModel(build_network("unet", {"width": 2}), 64)
