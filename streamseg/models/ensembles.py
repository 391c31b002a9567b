"""Merging of several networks' weights into one ensemble."""

from collections.abc import Sequence
from dataclasses import replace

from streamseg.models.file import Arrays
from streamseg.models.spec import ENSEMBLE, ModelSpec

Member = tuple[ModelSpec, dict[str, Arrays]]  # with the groups of `export_weights`


def combine_members(members: Sequence[Member]) -> Member:
    """Merge members that share an input size and preprocessing. Other metadata comes from the first."""
    if len(members) == 1:
        return members[0]
    specs = [spec for spec, _ in members]
    networks = [{"architecture": spec.architecture, "arguments": spec.arguments} for spec in specs]
    parameter_count = sum(spec.parameters for spec in specs)
    return replace(
        specs[0], architecture=ENSEMBLE, arguments={"members": networks}, parameters=parameter_count
    ), {
        group: {
            f"members.{index}.{name}": array
            for index, (_, groups) in enumerate(members)
            for name, array in groups[group].items()
        }
        for group in ("weights", "steps")
    }
