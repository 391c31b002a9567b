"""Running on dermoscopy: mask names, the seven views, the watershed and the one-lesion rule."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from streamseg import Segmenter, UsageError
from streamseg.inference.engine import EngineRequest, load_engine
from streamseg.inference.openvino_runtime import load_fp32
from streamseg.inference.verification import create_probe_images
from streamseg.models.spec import Preprocessing
from streamseg.models.wrapper import InputTransform
from streamseg.postprocess.watershed import apply_watershed
from tests.helpers.media import compute_mask_dice
from tests.helpers.networks import SIZE, save_small_model


def create_disc(x, y, radius, size=160):
    rows, columns = np.mgrid[:size, :size]
    return np.hypot(columns - x, rows - y) < radius


def create_red_segmenter(**options):
    """Its logit is the red level, less 128, over 16."""
    network = nn.Conv2d(3, 1, 1)
    network.weight.data, network.bias.data = (
        torch.tensor([255 / 16, 0, 0]).view(1, 3, 1, 1),
        torch.tensor([-8.0]),
    )
    plain = Preprocessing(mean=(0, 0, 0), std=(1, 1, 1))
    return Segmenter(network, input_size=160, preprocessing=plain, engine="reference", crop="none", **options)


def create_grey_image(levels):
    return np.repeat(levels[..., None], 3, 2).astype(np.uint8)


def test_seven_view_tta_equals_mean_of_seven_passes(tmp_path):
    model, image = save_small_model(tmp_path / "m.safetensors", "unet"), create_probe_images(SIZE)[0]
    plain = load_engine("reference", EngineRequest(model))

    def predict_view(transform, inverse):
        return inverse(plain(transform(image).copy()[None])[0])

    passes = [predict_view(lambda x, k=k: np.rot90(x, k), lambda x, k=k: np.rot90(x, -k)) for k in range(4)]
    passes += [predict_view(mirror, mirror) for mirror in (np.fliplr, np.flipud, lambda x: x.swapaxes(0, 1))]
    assert np.std(passes, 0).max() > 0.02
    for engine in (
        Segmenter(model.path, engine="reference", tta=7).engine(),
        load_fp32(EngineRequest(model, 7)),
    ):
        np.testing.assert_allclose(engine(image[None])[0], np.mean(passes, 0), atol=2e-4)
    with pytest.raises(UsageError, match="True, False or 7"):
        Segmenter(model.path, tta=5)


@pytest.mark.parametrize("seed", range(3))
def test_input_transform_centres_on_median(seed):
    rng = np.random.default_rng(seed)
    images = (255 * rng.random((2, 9, 9, 3)) ** rng.uniform(0.2, 4, (2, 1, 1, 1))).astype(np.uint8)
    expected = (images - np.median(images, (1, 2, 3), keepdims=True) + 127).clip(0, 255) / 255
    input_transform = InputTransform(Preprocessing(mean=(0, 0, 0), std=(1, 1, 1), centre_median=True))
    np.testing.assert_allclose(
        input_transform(torch.from_numpy(images)).permute(0, 2, 3, 1), expected, atol=1e-6
    )


@pytest.mark.parametrize("radius", [18.5, 21.5])
def test_watershed_moves_contour_to_image_edge(radius):
    target_mask, predicted_mask = create_disc(80, 70, 20), create_disc(80, 70, radius)
    refined = (
        apply_watershed(predicted_mask.astype(np.float32), 0.5, create_grey_image(200 - 120 * target_mask))
        > 0.5
    )
    assert (
        1 - compute_mask_dice(target_mask, refined) < (1 - compute_mask_dice(target_mask, predicted_mask)) / 2
    )


@pytest.mark.parametrize(
    "mask", [create_disc(9, 9, 0), create_disc(9, 9, 999), create_disc(0, 0, 1)], ids=["none", "all", "speck"]
)
def test_watershed_neither_removes_nor_adds_regions(mask):
    refined = apply_watershed(mask.astype(np.float32), 0.5, create_grey_image(200 - 120 * mask)) > 0.5
    assert refined[mask].all() and refined.any() == mask.any()


@pytest.mark.parametrize("refinement", [{}, {"watershed": True}, {"crf": True}])
def test_one_lesion_keeps_main_region_without_holes(refinement):
    main = create_disc(60, 60, 35)
    image = create_grey_image(255 * ((main & ~create_disc(60, 60, 12)) | create_disc(130, 130, 15)))
    assert len(create_red_segmenter(**refinement)(image).detections) == 2
    result = create_red_segmenter(one_lesion=True, **refinement)(image)
    assert len(result.detections) == 1 and compute_mask_dice(main, result.mask) > 0.97


@pytest.mark.parametrize("crf", [False, True])
def test_one_lesion_detects_faint_small_region(crf):
    image = create_grey_image(70 * (lesion := create_disc(100, 40, 3)))
    assert not create_red_segmenter(crf=crf)(image).mask.any()
    assert compute_mask_dice(lesion, create_red_segmenter(one_lesion=True, crf=crf)(image).mask) > 0.9


def test_skin_model_segments_mole_under_vignette():
    mole, lens = create_disc(260, 330, 110, 600), create_disc(300, 300, 340, 600)
    skin = np.where(mole[..., None], (110, 70, 50), (225, 180, 160)) * lens[..., None]
    image = (skin + np.random.default_rng(0).integers(12, size=skin.shape)).astype(np.uint8)
    segmenter = Segmenter("skin-lesion", engine="reference")
    assert compute_mask_dice(mole, segmenter(image).mask) > 0.85
    assert (segmenter.settings.tta, segmenter.settings.crop) == (7, "none")
    assert Segmenter("skin-lesion", tta=False).settings.tta is False


def test_isic_names_sets_mask_file_names(cli, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    Image.fromarray(np.full((45, 60, 3), 180, np.uint8)).save(photos / "ISIC_0000007.jpg")
    arguments = ("run", photos, "--stills", "--engine", "reference", "--isic-names")
    assert cli(*arguments, "--masks", tmp_path / "out")[0] == 0
    (mask,) = (tmp_path / "out").iterdir()
    assert (mask.name, Image.open(mask).size) == ("ISIC_0000007_segmentation.png", (60, 45))
    status, _, message = cli(*arguments)
    assert status == 2 and "directory for the masks" in message
