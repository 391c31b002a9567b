import shutil

import pytest

import streamseg
from streamseg.datasets.fingerprints import (
    FINGERPRINT_GROUP,
)
from streamseg.evaluation.comparison import compare
from tests.helpers.standins import create_disc_mask, create_textured_frame, save

SHAPE = 240, 320


def write_dataset(root, seeds_by_video):
    for name, seeds in seeds_by_video.items():
        for index, seed in enumerate(seeds):
            save(root / f"{name}/images/{index}.jpg", create_textured_frame(seed))
            save(root / f"{name}/masks/{index}.png", create_disc_mask(seed, SHAPE, radius=20 + seed % 40))
    return root


@pytest.fixture(scope="module")
def trained_model_options(tmp_path_factory):
    """The keywords of a model that was trained on seeds 0 to 5, and validated on 6 and 7."""
    from streamseg.training.orchestration import train
    from streamseg.training.recipe import Recipe

    directory = tmp_path_factory.mktemp("trained")
    recipe = {
        "model": {
            "name": "tiny",
            "architecture": "fpn",
            "input_size": 64,
            "arguments": {"encoder": "mobilenetv3_small_050", "width": 8},
        },
        "data": {"clinic": {"validation": ["b"]}},
        "optimisation": {"steps": 1, "batch_size": 2},
    }
    data = write_dataset(directory / "clinic", {"a": range(6), "b": (6, 7)})
    model = train(Recipe.model_validate(recipe), [data], directory / "tiny.safetensors")
    assert [array.shape for _, array in sorted(model.read_arrays(FINGERPRINT_GROUP).items())] == [
        (6, 24),
        (2, 24),
    ]
    # This threshold selects every pixel, so each frame has a different Dice.
    return {"model": model.path, "engine": "reference", "threshold": 1e-6, "crop": "none"}


def test_evaluate_excludes_seen_stills(trained_model_options, tmp_path):
    mixed = streamseg.evaluate(
        write_dataset(tmp_path / "mixed", {".": (0, 1, 2, 6, 50, 51)}), **trained_model_options
    )
    unseen = streamseg.evaluate(write_dataset(tmp_path / "fresh", {".": (50, 51)}), **trained_model_options)
    assert mixed["overlap"] == {"training": 3, "validation": 1, "same_video": 0}
    assert (mixed["frames"], mixed["seen"]["frames"], mixed["all_frames"]["frames"]) == (2, 4, 6)
    assert mixed["dice"] == unseen["dice"] > mixed["all_frames"]["dice"] > mixed["seen"]["dice"] > 0
    assert unseen["seen"] is None and not any(unseen["overlap"].values())


def test_evaluate_marks_whole_training_video_as_seen(trained_model_options, tmp_path):
    root = write_dataset(tmp_path / "set", {"old": (0, 1, 2, 60, 61), "new": (50, 51, 3)})
    scores = streamseg.evaluate(root, **trained_model_options)
    assert {video["name"]: video["seen_frames"] for video in scores["videos"]} == {"new": 1, "old": 5}
    assert scores["frames"] == 2 and scores["overlap"]["same_video"] == 2
    saved = shutil.copytree(root, tmp_path / "saved", ignore=shutil.ignore_patterns("images"))
    perfect = streamseg.evaluate(root, predictions=saved)
    comparison = compare(scores, perfect)
    assert perfect["overlap"] is None and comparison["seen_frames_left_out"] == 6
    assert comparison["dice"]["difference"] == pytest.approx(1 - scores["dice"])


def test_evaluate_returns_no_dice_if_all_frames_are_seen(cli, trained_model_options, tmp_path):
    root = write_dataset(tmp_path / "set", {".": range(3)})
    status, output, _ = cli(
        "eval",
        root,
        "--model",
        trained_model_options["model"],
        "--engine",
        "reference",
        "--report",
        tmp_path / "a.html",
    )
    assert status == 0 and "None is left for a fair score" in output
    assert "None is left for a fair score" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert streamseg.evaluate(root, **trained_model_options)["dice"] is None
