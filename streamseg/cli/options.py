"""Command-line flags, derived from the definitions in `streamseg.options`."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from typer import Option

from streamseg.options import RunOptions, SegmenterOptions, Switch, get_definitions


def _create_flag(group: type, name: str) -> Any:
    _, default, info = get_definitions(group)[name]
    # An option that is off by default needs no --no-NAME form.
    flag = info.flag or ("--" + name.replace("_", "-") if default is False else None)
    if info.metavar and not flag:  # Typer would take the flag's case from a metavar of the same name
        flag = "--" + name.replace("_", "-")
    return Option(*filter(None, [flag]), help=info.help, metavar=info.metavar, min=info.minimum)


def _create_switch(switch: Switch) -> Any:
    return Option(switch.flag, help=switch.help)


# For commands that take single options and not a whole group.
Force = Annotated[bool, _create_flag(RunOptions, "force")]
ModelName = Annotated[str, _create_flag(SegmenterOptions, "model")]
EngineName = Annotated[str, _create_flag(SegmenterOptions, "engine")]
Tta = Annotated[bool | None, _create_flag(SegmenterOptions, "tta")]
SevenViews = Annotated[bool, _create_switch(get_definitions(SegmenterOptions)["tta"].info.switches[0])]


def resolve_tta(tta: bool | None, seven_views: bool) -> bool | Literal[7] | None:
    return 7 if seven_views else tta


def add_options(*groups: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add the flags of `groups` to a command, which receives their values as the dictionary `options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def call_command(**values: Any) -> None:
            options = {}
            for name, (_, default, info) in get_definitions(*groups).items():
                if info.has_flag or info.switches:
                    options[name] = values.pop(name, default)
                for index, switch in enumerate(info.switches):
                    if values.pop(f"{name}_switch_{index}"):
                        options[name] = switch.value
            command(**values, options=options)

        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name != "options"
        ]
        parameters += [parameter for group in groups for parameter in _create_parameters(group)]
        call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return call_command

    return decorate


def _create_parameters(group: type) -> Iterator[inspect.Parameter]:
    create_parameter = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    for name, (annotation, default, info) in get_definitions(group).items():
        if info.has_flag:
            flag = _create_flag(group, name)
            yield create_parameter(
                name, default=default, annotation=Annotated[info.flag_type or annotation, flag]
            )
        for index, switch in enumerate(info.switches):
            flag = _create_switch(switch)
            yield create_parameter(f"{name}_switch_{index}", default=False, annotation=Annotated[bool, flag])
