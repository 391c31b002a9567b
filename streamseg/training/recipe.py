"""The schema of a recipe: the TOML file that configures a training run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    StrictInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from streamseg.datasets.labels import LabelSelection
from streamseg.errors import StreamsegError, check_keys
from streamseg.models.spec import MAX_MEMBERS, ModelSpec, Preprocessing, Tta
from streamseg.training.recipe_files import (
    LOSS_KEYS,
    Tables,
    apply_inherited_values,
    apply_overrides,
    read_tables,
)

ANY_DATASET = "*"  # as a set's name: each directory that is given

Probability = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(gt=0)]
Size = Annotated[int, Field(ge=32, le=2048, multiple_of=32)]


class Section(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    @model_validator(mode="before")
    @classmethod
    def _check_known_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            check_keys(values, cls.model_fields)
        return values


class Network(Section, frozen=True):
    architecture: str
    arguments: dict[str, Any] = {}
    pretrained: bool | str = False  # download the encoder's weights, or read them from this file
    start_from: str | None = None  # a shipped model or a model file, to fine-tune
    initialisation: Literal["default", "keras"] = "default"  # of a network with no pretrained weights

    @model_validator(mode="after")
    def _check_pretrained(self) -> Self:
        if "pretrained" in self.arguments:  # a model file may not ask for a download
            raise ValueError("pretrained must be set beside arguments, not inside them")
        if self.initialisation != "default" and self.pretrained:
            raise ValueError(f'initialisation = "{self.initialisation}" would replace the pretrained weights')
        return self


class SizedNetwork(Network, frozen=True):
    input_size: Annotated[int, Field(ge=32, le=2048)] = 256

    @field_validator("input_size")
    @classmethod
    def _check_stride(cls, size: int, info: ValidationInfo) -> int:
        if info.data.get("architecture") != "vit" and size % 32:  # a ViT checks its own patch size
            raise ValueError(f"Input should be a multiple of 32, not {size}")
        return size


class Model(SizedNetwork, frozen=True):
    name: str
    preprocessing: Preprocessing = Preprocessing()
    normalise_by_data: bool = False  # the training images' mean and deviation replace preprocessing's
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5
    min_confidence: Probability = 0.0
    endoscopic: bool = True
    tta: Tta = False
    watershed: bool = False
    one_lesion: bool = False
    storage: Literal["float32", "int8"] = "float32"
    description: str = ""
    terms: str = ""

    @field_validator("preprocessing", mode="before")
    @classmethod
    def _check_preprocessing_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            check_keys(values, Preprocessing.__annotations__)
        return values

    def build_spec(self, *, parameters: int, training_data: tuple[str, ...]) -> ModelSpec:
        fields = {key: value for key, value in self if key in ModelSpec.__annotations__}
        return ModelSpec(**fields, parameters=parameters, training_data=training_data)


class DataSet(Section, frozen=True):
    """A data set's sampling weights, validation split and label selection."""

    weight: Weight = 1.0  # of its images that hold a lesion
    clean_weight: Weight = 0.25  # of those that hold none
    # A fraction, videos by name, or a directory beside train/.
    validation: Annotated[float, Field(ge=0, lt=1)] | tuple[str, ...] | str = 0.1
    test: Annotated[float, Field(ge=0, lt=1)] = 0.0  # a fraction left unused, of a set that has no train/
    only: str | None = None  # a file in the set's directory, which lists the images to use
    annotations: str | None = None  # a file or directory in the set's directory, with the training labels
    stills: bool | None = None  # whether its images are unrelated, overriding the layout's default
    classes: StrictInt | str | tuple[StrictInt | str, ...] | None = None  # "all", or the foreground's values
    ignore_label: StrictInt | str | None = None  # the mask value of pixels that are not trained on or scored

    @model_validator(mode="after")
    def _check_label_values(self) -> Self:
        self.get_label_selection()
        return self

    def get_label_selection(self) -> LabelSelection:
        return LabelSelection.parse(self.classes, self.ignore_label)


class Augmentation(Section, frozen=True):
    """The probability of each augmentation, and the range of zoom."""

    zoom: tuple[Positive, Positive] = (0.7, 1.4)
    stretch: Probability = 0.15
    shift: Probability = 0.08
    max_degrees: Annotated[float, Field(ge=0, lt=180)] | None = None  # with it, there are no quarter turns
    border: Literal["dark", "mirror"] = "dark"  # what fills the view beyond the image
    rotate: Probability = 0.5
    elastic: Probability = 0.0
    contrast: Probability = 0.0
    hue: Probability = 0.0
    equalise: Probability = 0.0
    median_blur: Probability = 0.0
    grey: Probability = 0.0
    shuffle_channels: Probability = 0.0
    noise: Probability = 0.0
    cutout: Probability = 0.0
    hair: Probability = 0.0
    ruler: Probability = 0.0
    vignette: Probability = 0.0
    recolour: Probability = 0.8
    exchange_colour: Probability = 0.0
    blur: Probability = 0.2
    compress: Probability = 0.0
    panels: Probability = 0.0
    paste_lesion: Probability = 0.0
    erase_lesion: Probability = 0.0
    paste_small_lesion: Probability = 0.0


class Optimisation(Section, frozen=True):
    steps: Annotated[int, Field(ge=0)] = 0
    batch_size: Annotated[int, Field(gt=1)] = 16
    epochs: Count | None = None  # instead of steps; each epoch ends with a checkpoint
    epoch_passes: Count = 1  # how often an epoch draws each image, on average
    optimiser: Literal["adamw", "nadam"] = "adamw"
    learning_rate: Positive = 2e-3
    encoder_learning_rate: Positive = 5e-4
    frozen: tuple[str, ...] = ()  # layers that keep their initial weights, such as "encoder.blocks.0"
    weight_decay: Weight = 0.05
    gradient_clip: Weight = 2.0  # 0 for none
    early_size: Size | None = None  # smaller images for the first `early_share` of the steps
    early_share: Probability = 0.5
    average_decay: Annotated[float, Field(ge=0, lt=1)] = 0.0
    schedule: Literal["one-cycle", "cyclic", "constant"] = "one-cycle"
    cycles: Annotated[int, Field(gt=0, le=MAX_MEMBERS)] = 1
    cycle_growth: Annotated[float, Field(ge=1, le=4)] = 1.0  # of each cycle's length
    cycle_decay: Probability = 1.0  # of each cycle's highest rate
    cycle_floor: Probability = 0.01  # the lowest rate, as a fraction of the highest
    cycle_warm_up: Probability = 0.05
    cycle_sweeps: Positive = 1.0  # how often the rate goes from one extreme to the other within a cycle
    bce_weight: Weight = 1.0
    dice_weight: Weight = 1.0
    boundary_weight: Weight = 0.0
    presence_weight: Weight = 0.0
    teacher: str | None = None  # a shipped model or a model file, to distil probability maps from
    teacher_weight: Positive = 1.0
    teacher_start: Annotated[float, Field(ge=0, lt=1)] = (
        0.0  # the fraction of the steps before distillation starts
    )
    feature_teacher: str | None = None  # one of timm's encoders, to distil features from
    feature_weight: Positive = 3.0
    draw: Literal["weighted", "uniform"] = "weighted"  # by the sets' weights, or every image alike
    patience: Count | None = None  # stop after this many checkpoints with no better validation Dice
    keep: Literal["last", "best"] = "last"
    mixed_precision: bool = True
    compile: bool = False  # torch.compile: minutes to start, and needs a C++ compiler
    checkpoint_every: Count = 250
    seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if bool(self.steps) == bool(self.epochs):
            raise ValueError(f"set either steps or epochs; got steps={self.steps}, epochs={self.epochs}")
        if self.cycles > 1 and self.schedule != "cyclic":
            raise ValueError(f'cycles ({self.cycles}) needs schedule = "cyclic", not "{self.schedule}"')
        return self


class Ensemble(Section, frozen=True):
    """Each network is trained once for each fold, and gives the ends of its last `snapshots` cycles."""

    folds: Count = 1
    snapshots: Count = 1
    networks: tuple[Network, ...] = ()  # beside that of [model]


class TeacherConfig(SizedNetwork, frozen=True):
    """A larger network that is trained first, on the same images, for distillation."""

    steps: Count
    batch_size: Annotated[int, Field(gt=1)] = 16
    learning_rate: Positive = 2e-3
    encoder_learning_rate: Positive = 2e-4
    frozen: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _reject_start_from(self) -> Self:
        if self.start_from:
            raise ValueError(f"start_from ({self.start_from}) is not valid here; use optimisation.teacher")
        return self


class Recipe(Section, frozen=True):
    model: Model
    data: dict[str, DataSet] = {}
    augmentation: Augmentation = Augmentation()
    optimisation: Optimisation
    ensemble: Ensemble = Ensemble()
    teacher: TeacherConfig | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        ensemble = self.ensemble
        if ensemble.snapshots > self.optimisation.cycles:
            raise ValueError(
                f"ensemble.snapshots ({ensemble.snapshots}) exceeds "
                f"optimisation.cycles ({self.optimisation.cycles})"
            )
        if (1 + len(ensemble.networks)) * ensemble.folds * ensemble.snapshots > MAX_MEMBERS:
            raise ValueError(f"an ensemble has at most {MAX_MEMBERS} members")
        if ANY_DATASET in self.data and len(self.data) > 1:
            raise ValueError(f'[data."{ANY_DATASET}"] cannot be combined with named data sets')
        if self.teacher and self.optimisation.teacher:
            raise ValueError("give either a [teacher] table or optimisation.teacher")
        return self

    def build_teacher_recipe(self) -> Self | None:
        """Return the recipe that trains [teacher], with this one's data, augmentation and loss."""
        if not self.teacher:
            return None
        teacher_values = dict(self.teacher)
        model = {key: teacher_values.pop(key) for key in SizedNetwork.model_fields}
        model |= {"preprocessing": Preprocessing(), "normalise_by_data": False}
        inherited_keys = {*LOSS_KEYS, "mixed_precision", "checkpoint_every", "seed"}
        optimization_config = Optimisation(
            **teacher_values, **self.optimisation.model_dump(include=inherited_keys)
        )
        return self.replace_values(model=model).model_copy(
            update={"optimisation": optimization_config, "ensemble": Ensemble(), "teacher": None}
        )

    @classmethod
    def load(cls, path: Path, overrides: Sequence[str] = ()) -> Self:
        """Read a recipe file and apply `overrides`, such as "optimisation.steps=100"."""
        return cls.from_tables(read_tables(path), overrides, path)

    @classmethod
    def from_tables(cls, tables: Tables, overrides: Sequence[str], origin: object) -> Self:
        try:
            # Inherit first, so that overriding one of the network's arguments keeps the others.
            start_from_overrides = [
                override for override in overrides if override.startswith("model.start_from")
            ]
            return cls.model_validate(
                apply_overrides(
                    apply_inherited_values(apply_overrides(tables, start_from_overrides)), overrides
                )
            )
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, item['loc'])) or 'top level'}: "
                f"{item['msg'].removeprefix('Value error, ')}"
                for item in error.errors()
            )
            raise StreamsegError(f"{origin}: {'; '.join(problems)}") from error

    def replace_values(self, **tables: dict[str, Any]) -> Self:
        """Return a copy with the given values replaced, without validation."""
        return self.model_copy(
            update={name: getattr(self, name).model_copy(update=values) for name, values in tables.items()}
        )
