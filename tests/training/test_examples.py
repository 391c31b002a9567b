"""Which images a recipe trains on, given directories as people have them."""

import pytest

from streamseg import StreamsegError
from streamseg.training.examples import load_splits
from streamseg.training.orchestration import train
from streamseg.training.recipe import Recipe
from tests.helpers.training_data import write_dataset, write_recipe


@pytest.fixture
def load(tmp_path):
    def splits(directories, *overrides):
        return load_splits(Recipe.load(write_recipe(tmp_path), overrides), directories)

    return splits


def write_plain_dataset(directory, names, **options):
    write_dataset(directory / "images", directory / "masks", names, **options)
    return directory


def groups(split):
    return {example.group for example in split.training + split.validation}


@pytest.mark.parametrize(
    ("frames", "masks", "parts"),
    [
        ("ISIC2018_Task1-2_{}_Input", "ISIC2018_Task1_{}_GroundTruth", ("Training", "Validation", "Test")),
        ("{}/images", "{}/masks", ("Train", "Val", "Test")),
        ("set/{}/images", "set/{}/masks", ("train", "valid", "test")),
        ("{}/image", "{}/mask", ("TrainDataset", "validation_set", "TestDataset")),
    ],
)
def test_load_splits_excludes_test_and_validation_directories(frames, masks, parts, load, tmp_path):
    root = tmp_path / "data"
    for part, name in zip(parts, "abc", strict=True):
        write_dataset(root / frames.format(part), root / masks.format(part), [name])
    assert groups(*load([root])) == {"a"}


def test_load_splits_rejects_test_directory_unless_explicit(load, tmp_path):
    part = write_plain_dataset(tmp_path / "data" / "test", ["a"])
    assert groups(*load([part])) == {"a"}
    with pytest.raises(StreamsegError, match="only test and validation"):
        load([part.parent])


def test_load_splits_groups_frames_by_video(load, tmp_path):
    names = [f"case{video}_frame{frame:03}" for video in range(4) for frame in range(3)]
    (split,) = load(
        [write_plain_dataset(tmp_path / "data", names)], "data.*.validation=0.25", "data.*.stills=true"
    )
    assert len(split.validation) == 3 and len({example.group for example in split.validation}) == 1


def test_load_splits_uses_only_listed_images(load, tmp_path):
    root = write_plain_dataset(tmp_path / "data", ["a", "b", "1.2.3"])
    (root / "flat.txt").write_text("a.jpg\n1.2.3\n", "utf-8-sig", newline="\r\n")
    assert groups(*load([root], "data.*.only=flat.txt")) == {"a", "1.2.3"}


def test_load_splits_rejects_unused_directory(load, tmp_path, monkeypatch):
    named, own = (write_plain_dataset(tmp_path / name / "train", [name]).parent for name in ("named", "own"))
    with pytest.raises(StreamsegError, match=r"data\.own\.weight"):
        load([named, own], "data.named.weight=1")
    with pytest.raises(StreamsegError, match="needs the data set"):
        load([write_plain_dataset(named / "extra", ["extra"])], "data.named.weight=1")
    monkeypatch.chdir(named)
    for directory in (tmp_path, named, named / "train", type(named)(".")):
        assert groups(*load([directory, named], "data.named.weight=1")) == {"named"}


def test_load_splits_disambiguates_duplicate_names(load, tmp_path):
    directories = [write_plain_dataset(tmp_path / site / "train", ["a"]) for site in ("north", "south")]
    assert [split.name for split in load(directories)] == ["north/train", "south/train"]


def test_load_splits_reports_every_bad_mask(load, tmp_path):
    root = write_plain_dataset(tmp_path / "data", "abc")
    for name in "ac":
        (root / "masks" / f"{name}.png").write_text("not an image")
    with pytest.raises(StreamsegError, match=r"a\.png.*c\.png"):
        load([root])


@pytest.mark.parametrize("changed", ["train", "val", "list"])
def test_train_rejects_checkpoint_of_other_data(changed, tmp_path):
    recipe = Recipe.load(write_recipe(tmp_path, 1), ["data.*.validation=val", "data.*.only=list"])
    root = tmp_path / "data"
    (
        write_plain_dataset(root / "train", "abc"),
        write_plain_dataset(root / "val", "d"),
        (root / "list").write_text("a\nb"),
    )
    train(recipe, [root], tmp_path / "m")
    if changed == "list":
        (root / "list").write_text("a\nc")
    else:
        write_plain_dataset(root / changed, "a" if changed == "train" else "d", start=3)
    with pytest.raises(StreamsegError, match="other data"):
        train(recipe, [root], tmp_path / "m", force=True)


def test_load_splits_selects_named_video_in_validation_directory(load, tmp_path):
    for relative_path in ("training/case1", "validation/case8", "validation/case9"):
        write_plain_dataset(tmp_path / "data" / relative_path, "01")
    (split,) = load([tmp_path / "data"], 'data.*.validation=["case9"]')
    assert groups(split) == {"case1", "case9"} and split.validation[0].group == "case9"
