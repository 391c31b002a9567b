import pytest

from streamseg import StreamsegError
from streamseg.models.catalog import SHIPPED_DIRECTORY, open_model
from streamseg.training.recipe import Recipe
from streamseg.training.recipe_files import build_fine_tuning_tables
from tests.helpers.training_data import write_recipe


@pytest.mark.parametrize(
    "path", sorted(SHIPPED_DIRECTORY.glob("*/*.toml")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_recipe_loads_shipped_files(path):
    assert Recipe.load(path).model.terms


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("batch_size", "batchsize", "unknown key 'batchsize'; valid keys: steps, batch_size"),
        ("[augmentation]", "[augment]", "valid keys: model, data, augmentation"),
        ("input_size = 64", "input_size = 65", "model.input_size"),
        ("input_size = 64", "preprocessing = { average = 1 }", "'average'; valid keys: mean, std"),
        ("width = 8", "width = 8, pretrained = true", "beside arguments"),
        ("input_size = 64", r'pretrained = "C:\Users\me"', "single quotes"),
        ("input_size = 64", r'pretrained = "C:\data"', "single quotes"),
        ("steps = 8", "", "either steps or epochs"),
        (
            "[augmentation]",
            "[ensemble]\nsnapshots = 2\n[augmentation]",
            "snapshots .2. exceeds optimisation.cycles .1.",
        ),
        ("steps = 8", "steps = 8\ncycles = 2", "cycles .2. needs schedule"),
        ('"tiny"', "tiny", "line 3"),
    ],
)
def test_recipe_error_names_invalid_key(before, after, cause, tmp_path):
    path = write_recipe(tmp_path)
    path.write_text(path.read_text().replace(before, after))
    with pytest.raises(StreamsegError, match=cause):
        Recipe.load(path)


def test_recipe_overrides_one_inherited_argument():
    recipe = Recipe.from_tables(
        build_fine_tuning_tables("polyp-fast"), ["model.arguments.hypercolumns=false"], ""
    )
    assert recipe.model.arguments == open_model("polyp-fast").spec.arguments | {"hypercolumns": False}


def test_recipe_loads_with_bom_and_crlf(tmp_path):
    path = write_recipe(tmp_path)
    clean = Recipe.load(path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Recipe.load(path) == clean
