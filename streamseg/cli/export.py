from pathlib import Path
from typing import Annotated

from typer import Option

from streamseg.cli.options import Force, ModelName, SevenViews, Tta, resolve_tta
from streamseg.errors import UsageError
from streamseg.models.spec import InputFormat, is_imported


def command(
    output: Annotated[
        Path, Option("--output", "-o", metavar="PATH", help="The ONNX file, or with --triton the directory.")
    ],
    model: ModelName = "polyp-fast",
    tta: Tta = None,
    seven_views: SevenViews = False,
    fp16: Annotated[
        bool, Option("--fp16", help="Half precision, which TensorRT takes from the graph.")
    ] = False,
    batch_size: Annotated[int, Option(min=1, max=256, metavar="N", help="Images in one call.")] = 1,
    input_format: Annotated[
        InputFormat, Option(help="float-nchw for DeepStream, float-nhwc for Holoscan; both RGB from 0 to 1.")
    ] = "uint8-nhwc",
    triton: Annotated[bool, Option("--triton", help="Write a Triton model directory.")] = False,
    force: Force = False,
) -> None:
    """Write a model as ONNX, with its normalisation and TTA, for Holoscan, DeepStream or Triton."""
    from streamseg.models.catalog import open_model
    from streamseg.system.files import check_outputs, write_atomically

    loaded_model = open_model(model)
    if fp16 and is_imported(loaded_model.spec) and loaded_model.spec.arguments["precision"] != "fp16":
        raise UsageError(f"{loaded_model.spec.name} was imported in FP32; for FP16, import an FP16 graph")
    graph_path = output / "1" / "model.onnx" if triton else output
    config_path = output / "config.pbtxt" if triton else None
    check_outputs([graph_path, config_path], force=force, inputs=[loaded_model.path])

    import onnx

    from streamseg.models.export import export_onnx
    from streamseg.models.graph_formats import describe_tensor, format_triton_config

    graph = export_onnx(
        loaded_model,
        tta=loaded_model.spec.resolve_tta(resolve_tta(tta, seven_views)),
        half=fp16,
        batch_size=batch_size,
        input_format=input_format,
    )
    interface = onnx.load_from_string(graph).graph
    graph_path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(graph_path) as temporary_path:
        temporary_path.write_bytes(graph)
    if config_path:
        with write_atomically(config_path) as temporary_path:
            temporary_path.write_text(format_triton_config(interface), encoding="utf-8")
    input_range = "0 to 255" if input_format == "uint8-nhwc" else "0 to 1"
    print(f"Wrote {output}")
    print(f"  input   {describe_tensor(interface.input[0])}, RGB from {input_range}")
    print(f"  output  {describe_tensor(interface.output[0])}")
