from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from streamseg.cli.options import Force
from streamseg.errors import UsageError


def command(
    source: Annotated[Path, Argument(metavar="FILE.onnx", help="A segmentation network.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model file to write.")],
    input_size: Annotated[
        int | None, Option(metavar="N", help="The side of its input, if the graph's is dynamic.")
    ] = None,
    mean: Annotated[
        str | None,
        Option(metavar="A,B,C", help="The network sees (pixel / 255 - mean) / std. Default: ImageNet's."),
    ] = None,
    std: Annotated[str | None, Option(metavar="A,B,C", help="One number stands for all three.")] = None,
    channel_order: Annotated[
        Literal["rgb", "bgr"] | None, Option(help="Of its input, mean and std. Default: rgb.")
    ] = None,
    output_name: Annotated[
        str | None, Option(metavar="NAME", help="Required if several outputs are maps.")
    ] = None,
    output_kind: Annotated[
        Literal["logits", "probability"] | None, Option(help="Default: inferred from its values.")
    ] = None,
    class_index: Annotated[
        int | None, Option(metavar="N", help="The class to outline, from 0. Default: 1 if there are two.")
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="P", help="The probability at the outline. Default: 0.5.")
    ] = None,
    endoscopic: Annotated[
        bool | None, Option(help="Enable `--crop auto` and the body filter. Default: enabled.")
    ] = None,
    name: Annotated[str | None, Option(help="Its name in summaries. Default: the file's.")] = None,
    force: Force = False,
) -> None:
    """Turn your own ONNX segmenter into a model file, for --model."""
    from streamseg.models.spec import Preprocessing

    values = {
        key: _parse_channel_values(text) for key, text in (("mean", mean), ("std", std)) if text is not None
    }
    values |= {"channel_order": channel_order} if channel_order else {}
    preprocessing = Preprocessing(**values) if values else None

    from streamseg.inference.importing import import_onnx

    spec = import_onnx(
        source,
        output,
        name=name,
        input_size=input_size,
        preprocessing=preprocessing,
        output_name=output_name,
        output_kind=output_kind,
        class_index=class_index,
        threshold=threshold,
        endoscopic=endoscopic,
        force=force,
    ).spec
    arguments = spec.arguments
    print(f"Wrote {output}")
    size = f"{arguments['width']}×{arguments['height']}"
    mean, std = (
        ",".join(f"{value:g}" for value in channels)
        for channels in (spec.preprocessing.mean, spec.preprocessing.std)
    )
    print(f"  input   {size} {spec.preprocessing.channel_order.upper()}, mean {mean}, std {std}")
    print(f"  output  {arguments['output_kind']}, channel {arguments['class_index']}")


def _parse_channel_values(text: str) -> Any:
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        raise UsageError(
            f"--mean and --std take one number or three, as in 0.5,0.5,0.5, not {text!r}"
        ) from None
    return values * 3 if len(values) == 1 else values
