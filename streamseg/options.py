"""The options of the Python API and the command line, each defined once.

A field of a group below is a keyword of every function that `accept_options` the group, a flag of the
matching commands, and an entry in docs/api.md. This module imports no third-party library.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

from streamseg.errors import UsageError, create_choice_error
from streamseg.system.files import PathLike

ColorOrder = Literal["rgb", "bgr"]


class Switch(NamedTuple):
    """A flag without an argument that sets its option to `value`."""

    flag: str
    value: object
    help: str


@dataclass(frozen=True)
class OptionInfo:
    """The description of an option, and its form on the command line.

    Attributes:
        help: The description, for `--help` and the API reference.
        metavar: The placeholder for the flag's argument.
        flag: The flag, if it is not the option's name with hyphens.
        flag_type: The type of the flag's argument, if it is not the option's type.
        minimum: The smallest argument that the flag accepts.
        has_flag: False if only Python or `switches` can set the option.
        switches: Further flags. They override `flag`, and later ones override earlier ones.
    """

    help: str
    metavar: str | None = None
    flag: str | None = None
    flag_type: object = None
    minimum: float | None = None
    has_flag: bool = True
    switches: tuple[Switch, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SegmenterOptions:
    """The model, the engine and the settings that affect a mask."""

    model: Annotated[Any, OptionInfo("A shipped model or a model file.", "NAME|FILE", flag_type=str)] = (
        "polyp-fast"
    )
    engine: Annotated[str, OptionInfo("auto, tensorrt, cuda, cpu or reference.", "NAME")] = "auto"
    tta: Annotated[
        bool | Literal[7] | None,
        OptionInfo(
            "Average over the frame and its two flips. Default: the model's.",
            flag_type=bool | None,
            switches=(Switch("--seven-views", 7, "Average over seven flips and rotations."),),
        ),
    ] = None
    crf: Annotated[
        bool | Literal["paper", "dense"],
        OptionInfo(
            "Smooth masks with the ResUNet++ paper's CRF.",
            flag_type=bool,
            switches=(Switch("--dense-crf", "dense", "Use the image-aware CRF (crf extra)."),),
        ),
    ] = False
    watershed: Annotated[
        bool | None, OptionInfo("Move outlines to nearby edges in the image. Default: the model's.")
    ] = None
    one_lesion: Annotated[
        bool | None, OptionInfo("Always outline exactly one region. Default: the model's.")
    ] = None
    threshold: Annotated[
        float | None, OptionInfo("The probability at the outline. Default: the model's.", "P")
    ] = None
    sensitivity: Annotated[
        float, OptionInfo("Higher detects more polyps, and raises more false alarms.", "0..1")
    ] = 0.5
    min_confidence: Annotated[
        float | None, OptionInfo("The confidence that a region needs. Default: the model's.", has_flag=False)
    ] = None
    crop: Annotated[
        str | Sequence[int],
        OptionInfo("The part of the frame to analyse.", "auto|none|X,Y,W,H", flag_type=str),
    ] = "auto"
    track: Annotated[bool, OptionInfo("Assign track ids, and suppress brief weak detections.")] = True
    body_filter: Annotated[
        bool | None, OptionInfo("Mark nothing outside the body. Default: on for endoscopic models.")
    ] = None
    input_size: Annotated[
        int | tuple[int, int] | None,
        OptionInfo("A torch module's input size in pixels: one side, or (height, width).", has_flag=False),
    ] = None
    preprocessing: Annotated[
        Any, OptionInfo("A torch module's `Preprocessing`. Default: ImageNet's.", has_flag=False)
    ] = None
    output_name: Annotated[
        str | int | None,
        OptionInfo("The key or index of a torch module's final map, if it returns several.", has_flag=False),
    ] = None
    class_index: Annotated[
        int | None, OptionInfo("The class of a torch module to outline. Default: 1 of two.", has_flag=False)
    ] = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise UsageError(f"threshold must be between 0 and 1, not {self.threshold}")
        for name, value in {"sensitivity": self.sensitivity, "min_confidence": self.min_confidence}.items():
            if value is not None and not 0 <= value <= 1:
                raise UsageError(f"{name} must be from 0 to 1, not {value}")
        if self.crf not in (False, True, "paper", "dense"):
            raise create_choice_error("CRF", self.crf, ["paper", "dense"])
        if self.tta not in (None, False, True, 7):
            raise UsageError(f"tta must be True, False or 7, not {self.tta!r}")


@dataclass(frozen=True, kw_only=True)
class FrameOptions:
    """How the frames of a recording are interpreted. Every command that reads frames has these."""

    stills: Annotated[bool | None, OptionInfo("The images are unrelated: no state carries over.")] = None
    fps: Annotated[float | None, OptionInfo("Frames per second. A directory of frames has 25.", "N")] = None


@dataclass(frozen=True, kw_only=True)
class SourceOptions(FrameOptions):
    """How any source is opened, including cameras and streams."""

    live: Annotated[bool | None, OptionInfo("Stay on time, or analyse every frame. Default: by source.")] = (
        None
    )
    realtime: Annotated[bool, OptionInfo("Play a file at its own frame rate, as if live.")] = False
    size: Annotated[str | None, OptionInfo("A camera's frame size.", "WxH")] = None
    pixel_format: Annotated[str | None, OptionInfo("A camera's format, such as mjpeg.", "NAME")] = None
    color_order: Annotated[
        ColorOrder, OptionInfo("The channel order of an iterable's frames: rgb or bgr.", has_flag=False)
    ] = "rgb"


@dataclass(frozen=True, kw_only=True)
class OverlayOptions:
    """How detections are drawn."""

    fill: Annotated[
        float,
        OptionInfo(
            "The opacity of a tint inside each outline, from 0 to 1.",
            has_flag=False,
            switches=(Switch("--fill", 0.25, "Tint the inside of each outline."),),
        ),
    ] = 0.0
    box: Annotated[bool, OptionInfo("Draw a box around each outline.")] = False
    blank_outside: Annotated[bool, OptionInfo("Black out all but the endoscopic view, to hide names.")] = (
        False
    )


def _describe_path(description: str, metavar: str) -> OptionInfo:
    return OptionInfo(description, metavar, flag_type=Path | None)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The outputs, views and duration of one run."""

    masks: Annotated[PathLike | None, _describe_path("A directory for one 0/255 PNG per frame.", "DIR")] = (
        None
    )
    isic_names: Annotated[bool, OptionInfo("Name masks NAME_segmentation.png, for the ISIC challenge.")] = (
        False
    )
    log: Annotated[PathLike | None, _describe_path("One line of detections per frame.", "FILE.jsonl")] = None
    annotations: Annotated[
        PathLike | None, _describe_path("Masks with track ids, as COCO or CVAT.", "FILE.json|FILE.xml")
    ] = None
    summary: Annotated[PathLike | None, _describe_path("Findings, speed and settings.", "FILE.json")] = None
    report: Annotated[PathLike | None, _describe_path("A report of the findings.", "FILE.html")] = None
    report_index: Annotated[
        PathLike | None, OptionInfo("An index of several reports, which `report` links to.", has_flag=False)
    ] = None
    show: Annotated[bool, OptionInfo("Show the overlay in a window.")] = False
    serve: Annotated[
        str | int | None, OptionInfo("Serve the overlay over HTTP.", "[HOST:]PORT", flag_type=str | None)
    ] = None
    anonymize: Annotated[
        bool, OptionInfo("Output only the view inside the body: no text, audio or source name.")
    ] = False
    start_seconds: Annotated[
        float, OptionInfo("Skip this much of a recording.", "SECONDS", flag="--start", minimum=0)
    ] = 0.0
    duration_seconds: Annotated[
        float | None, OptionInfo("Stop after this much video.", "SECONDS", flag="--duration", minimum=0.001)
    ] = None
    force: Annotated[bool, OptionInfo("Replace existing outputs.")] = False


class OptionDefinition(NamedTuple):
    annotation: Any
    default: Any
    info: OptionInfo


def get_definitions(*groups: Any) -> dict[str, OptionDefinition]:
    """Return the options of `groups` by name."""
    return {
        field.name: OptionDefinition(get_args(field.type)[0], field.default, get_args(field.type)[1])
        for group in groups
        for field in fields(group)
    }


def select_options(group: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of `options` that belong to `group`."""
    return {field.name: options[field.name] for field in fields(group) if field.name in options}


def accept_options[**P, R](*groups: type) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Declare the groups that a function's `**options` take. Any other keyword raises `UsageError`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        parameters = inspect.signature(function).parameters.values()
        names = {parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD}
        valid_names = names.union(get_definitions(*groups)) - {"self"}

        @functools.wraps(function)
        def check_and_call(*args: P.args, **kwargs: P.kwargs) -> R:
            if unknown_names := kwargs.keys() - valid_names:
                raise create_choice_error("keyword", min(unknown_names), sorted(valid_names))
            return function(*args, **kwargs)

        check_and_call.__dict__["option_groups"] = groups  # read by the generator of the API reference
        return check_and_call

    return decorate
