from random import Random

import numpy as np
import pytest
import torch

from streamseg import Segmenter
from streamseg.models.catalog import list_shipped_models
from streamseg.preprocess.body_filter import WEIGHTS_PATH, BodyFilter
from streamseg.video.images import read_rgb
from streamseg.video.synthetic import SyntheticColon
from tests.helpers.procedures import load_portrait
from tools.body_filter.augmentation import DEGRADATIONS


def is_in_body(rgb):
    body_filter = BodyFilter(stills=True)
    return body_filter.update(body_filter.classifier.compute_logit(rgb))


def test_body_filter_rejects_portrait():
    assert not is_in_body(load_portrait())


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_body_filter_keeps_degraded_colon(name):
    rng, colon = Random(0), SyntheticColon(256, 256)
    assert all(is_in_body(DEGRADATIONS[name](colon.render(seconds)[0], rng)) for seconds in range(6))


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (200, 30, 20), (30, 60, 160)])
def test_body_filter_keeps_featureless_frame(colour):
    assert is_in_body(np.full((90, 120, 3), colour, np.uint8))


def test_body_filter_keeps_held_out_source(data):
    paths = sorted(data.glob("cvc-clinicdb/test/images/*"))
    assert paths and all(is_in_body(read_rgb(path)) for path in paths)


@pytest.mark.parametrize(("stills", "expected"), [(False, [1, 0, 0, 1, 1]), (True, [1, 0, 1, 1, 1])])
def test_body_filter_keeps_ambiguous_frame_unless_already_outside(stills, expected):
    body_filter = BodyFilter(stills=stills)
    lower, upper = body_filter.classifier.reentry_threshold, body_filter.classifier.threshold
    logits = upper, upper + 1, upper, lower, upper
    assert list(map(body_filter.update, logits)) == expected


@pytest.mark.parametrize("body_filter", [None, False])
def test_body_filter_applies_to_own_model(body_filter):
    network = torch.nn.Conv2d(3, 1, 1)
    torch.nn.init.constant_(network.bias, 20)
    result = Segmenter(network, input_size=32, engine="reference", body_filter=body_filter)(load_portrait())
    expected = body_filter is False
    assert (result.in_body, result.mask.any(), result.probability.any()) == (expected,) * 3


def test_body_filter_is_off_for_skin_model_and_is_not_a_model():
    assert not Segmenter("skin-lesion").settings.body_filter
    assert WEIGHTS_PATH.parent.name not in list_shipped_models()
