import numpy as np
import pytest

from streamseg.training.augmentation import augment_example
from streamseg.training.compositing import erase_lesion, paste_lesion
from streamseg.training.recipe import Augmentation
from tests.helpers.media import compute_mask_dice
from tests.helpers.training_data import create_lesion_example


def find_blue_pixels(rgb):
    return rgb[..., 2].astype(int) > rgb[..., 0].astype(int) + 20


@pytest.mark.parametrize("seed", range(20))
def test_affine_transform_keeps_mask_aligned(seed):
    rng, example = np.random.default_rng(seed), create_lesion_example((70, 90), 25)
    view = augment_example(
        example, example, 128, Augmentation(rotate=1, recolour=0, blur=0.5, compress=0.5), rng
    )
    assert compute_mask_dice(find_blue_pixels(view.rgb), view.mask > 127) > 0.9


@pytest.mark.parametrize("seed", range(10))
def test_distortion_mirroring_and_vignette_keep_mask_aligned(seed):
    rng, example = np.random.default_rng(seed), create_lesion_example((30, 40), 35)
    augmentation = Augmentation(
        recolour=0, elastic=1, vignette=0.5, border="mirror", max_degrees=35, noise=0.5
    )
    view = augment_example(example, example, 128, augmentation, rng)
    assert compute_mask_dice(find_blue_pixels(view.rgb), view.mask > 127) > 0.9


@pytest.mark.parametrize(
    "override",
    [
        "contrast",
        "hue",
        "equalise",
        "median_blur",
        "grey",
        "shuffle_channels",
        "noise",
        "cutout",
        "hair",
        "ruler",
    ],
)
def test_photometric_transform_preserves_mask_and_input(override):
    example = create_lesion_example()
    plain, changed = (
        augment_example(
            example, example, 96, Augmentation(recolour=0, blur=0, **probabilities), np.random.default_rng(1)
        )
        for probabilities in ({}, {override: 1})
    )
    assert changed.rgb.dtype == np.uint8 and not np.array_equal(plain.rgb, changed.rgb)
    assert np.array_equal(plain.mask, changed.mask) and np.array_equal(
        example.rgb, create_lesion_example().rgb
    )


@pytest.mark.parametrize("seed", range(10))
def test_paste_and_erase_update_mask(seed):
    rng = np.random.default_rng(seed)
    pasted = paste_lesion(create_lesion_example(radius=0), create_lesion_example(), rng)
    assert compute_mask_dice(find_blue_pixels(pasted.rgb), pasted.mask > 127) > 0.85
    erased = erase_lesion(create_lesion_example(), rng)
    assert not erased.has_lesion and not find_blue_pixels(erased.rgb).any()


def test_paste_small_lesion_keeps_existing_lesion():
    host, added = create_lesion_example((30, 30), 20), []
    for seed in range(40):
        pasted = paste_lesion(
            host, create_lesion_example((80, 80), 40), np.random.default_rng(seed), small=True
        )
        own = host.mask > 127
        assert (pasted.mask[own] == 255).all() and find_blue_pixels(pasted.rgb)[own].all()
        if (new := (pasted.mask > 127) & ~own).any():
            assert compute_mask_dice(find_blue_pixels(pasted.rgb) & ~own, new) > 0.8
            added.append(new.mean())
    assert len(added) > 30 and min(added) < 0.005 and np.median(added) < 0.025
