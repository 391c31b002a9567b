"""Torch modules with several outputs, several classes or a non-square input, against their own output."""

from collections import namedtuple
from dataclasses import make_dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from streamseg import Preprocessing, Segmenter, UsageError
from streamseg.inference.verification import create_probe_images

SIZE = 32
IMAGE = create_probe_images(SIZE)[0]
BATCH = torch.tensor(IMAGE / 255, dtype=torch.float32).permute(2, 0, 1)[None]
TupleOutput = namedtuple("TupleOutput", "edges mask")
DataclassOutput = make_dataclass("DataclassOutput", ["loss", "logits"])


class PackingModule(nn.Module):
    """A convolution whose logits `pack` converts to the module's output."""

    def __init__(self, pack, class_count=1):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.pack = nn.Conv2d(3, class_count, 3, padding=1), pack

    def forward(self, batch):
        return self.pack(8 * self.conv(batch))


def predict(module, input_size=SIZE, engine="reference", **options):
    preprocessing = Preprocessing(mean=(0, 0, 0), std=(1, 1, 1))
    options |= {"input_size": input_size, "engine": engine, "preprocessing": preprocessing}
    return Segmenter(module, crop="none", **options)(IMAGE).probability


@pytest.mark.parametrize(
    ("pack", "output_name"),
    [
        (lambda logits: (logits.mean((2, 3)), logits), None),
        (lambda logits: [-logits, logits], 1),
        (lambda logits: {"aux": -logits, "out": logits}, None),
        (lambda logits: {"maps": (logits, -logits)}, "maps.0"),
        (lambda logits: TupleOutput(-logits, logits), "mask"),
        (lambda logits: DataclassOutput(None, logits), None),
        (lambda logits: logits[:, 0].sigmoid(), None),
    ],
)
def test_wrap_module_selects_final_map(pack, output_name):
    module = PackingModule(pack)
    expected = (8 * module.conv(BATCH)).sigmoid()[0, 0].detach()
    np.testing.assert_allclose(predict(module, output_name=output_name), expected, atol=1e-5)


@pytest.mark.parametrize("pack", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
@pytest.mark.parametrize(("class_count", "class_index", "expected_index"), [(2, None, 1), (4, 0, 0)])
def test_wrap_module_selects_class(pack, class_count, class_index, expected_index):
    module = PackingModule(pack, class_count)
    expected = (8 * module.conv(BATCH)).softmax(1)[0, expected_index].detach()
    np.testing.assert_allclose(predict(module, class_index=class_index), expected, atol=1e-5)


@pytest.mark.parametrize(("engine", "tolerance"), [("reference", 1e-5), ("cpu", 0.05)])
def test_wrap_module_adapts_non_square_input_and_smaller_map(engine, tolerance):
    module = PackingModule(lambda logits: {"out": logits[..., ::2, ::2], "aux": logits}, class_count=3)
    logits = module(functional.interpolate(BATCH, (24, SIZE), mode="bilinear"))["out"].detach()
    expected = functional.interpolate(logits, (SIZE, SIZE), mode="bilinear").softmax(1)[0, 2]
    np.testing.assert_allclose(predict(module, (24, SIZE), engine, class_index=2), expected, atol=tolerance)


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (PackingModule(lambda logits: (logits, logits)), {}, r"output_name .* 0 \(1×1×32×32\), 1 \("),
        (PackingModule(lambda logits: {"out": logits}), {"output_name": "mask"}, "one of: out .* not 'mask'"),
        (PackingModule(lambda logits: logits.mean((2, 3))), {}, r"map, but returns \(1×1\)"),
        (PackingModule(lambda logits: None), {}, "no tensor"),
        (nn.Conv2d(3, 1, 1), {"output_name": 0}, "must be None"),
        (nn.Conv2d(3, 3, 1), {}, "3 classes; give class_index"),
        (nn.Conv2d(3, 2, 1), {"class_index": 2}, "class_index must be from 0 to 1"),
        (nn.Conv2d(3, 1, 40), {}, "check input_size"),
        (nn.Conv2d(3, 1, 1), {"input_size": None}, "needs input_size"),
        (nn.Conv2d(3, 1, 1), {"input_size": (8, 5000)}, "needs input_size"),
        (nn.Conv2d(3, 1, 1).state_dict(), {}, "torch module, not OrderedDict"),
        ("polyp-fast", {"class_index": 0}, "class_index: only for torch modules"),
    ],
)
def test_wrap_module_rejects_ambiguous_or_invalid_module(module, options, message):
    with pytest.raises(UsageError, match=message):
        predict(module, **options)
