from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamseg.cli.options import Force
from streamseg.errors import StreamsegError, format_install_command


def command(
    recipe: Annotated[str, Argument(help="A recipe's file or name. With --fine-tune, a model's.")],
    data: Annotated[
        list[Path], Option(metavar="DIR...", help="Data sets, or the directory that holds them.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    more_data: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Start from a model's weights.")] = False,
    overrides: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="TABLE.KEY=VALUE", help="Override a recipe value, as in optimisation.steps=100."
        ),
    ] = None,
    force: Force = False,
) -> None:
    """Train a model. Run it again to resume from its checkpoint."""
    from streamseg.training.recipe_files import build_fine_tuning_tables, find_recipe, read_tables

    try:
        from streamseg.training.recipe import Recipe
    except ModuleNotFoundError as error:
        raise StreamsegError(f"training needs {error.name}: {format_install_command('train')}") from error

    tables = build_fine_tuning_tables(recipe) if fine_tune else read_tables(find_recipe(recipe))
    loaded_recipe = Recipe.from_tables(tables, overrides or (), recipe)

    from streamseg.training.orchestration import train

    train(loaded_recipe, [*data, *(more_data or ())], output, force=force)
