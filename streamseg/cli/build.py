from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from streamseg.cli.options import EngineName, Force, ModelName, SevenViews, Tta, resolve_tta
from streamseg.errors import UsageError


def command(
    model: ModelName = "polyp-fast",
    engine: EngineName = "auto",
    tta: Tta = None,
    seven_views: SevenViews = False,
    builder: Annotated[
        Literal["torch-tensorrt", "onnx"] | None, Option(help="Rebuild the TensorRT plan with this builder.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write the TensorRT plan to this file.")
    ] = None,
    force: Force = False,
) -> None:
    """Compile and check an engine ahead of time, so that the first run starts at once."""
    from streamseg.inference.engine import EngineRequest, choose_engine, load_engine
    from streamseg.models.catalog import open_model
    from streamseg.system.files import check_outputs, write_atomically

    if builder or output:
        if engine not in ("auto", "tensorrt"):
            raise UsageError("--builder and --output are for the tensorrt engine")
        engine = "tensorrt"
    loaded_model = open_model(model)
    request = EngineRequest(
        loaded_model, loaded_model.spec.resolve_tta(resolve_tta(tta, seven_views)), builder=builder
    )
    description = f"{loaded_model.spec.name}{' with TTA' if request.tta else ''}"
    if output is None:
        loaded_engine = load_engine(choose_engine(engine), request)
        print(f"{description} is ready on the {loaded_engine.name} engine, in {loaded_engine.precision}")
        return

    from streamseg.inference.tensorrt import build_standalone_plan

    check_outputs([output], force=force, inputs=[loaded_model.path])
    plan = build_standalone_plan(request)
    output.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(output) as temporary_path:
        temporary_path.write_bytes(plan)
    print(f"Wrote the plan of {description} to {output}")
