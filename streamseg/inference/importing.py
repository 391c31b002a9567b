"""Import of an ONNX segmentation network as a model file."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, ValueInfoProto, inliner, version_converter

from streamseg.errors import StreamsegError, UsageError, create_choice_error
from streamseg.inference.engine import EngineRequest, load_engine
from streamseg.inference.openvino_runtime import import_openvino
from streamseg.inference.verification import create_probe_images
from streamseg.models.adapters import InputAdapter, Layout, Signature, format_shape, infer_output_signature
from streamseg.models.composition import get_default_opset
from streamseg.models.file import ModelFile, reject_torch_checkpoint, save_model
from streamseg.models.graph_formats import read_metadata, replace_uint8_input
from streamseg.models.spec import IMPORTED, MAX_INPUT_SIZE, ModelSpec, Preprocessing
from streamseg.models.tracing import OPSET
from streamseg.models.wrapper import InputTransform
from streamseg.system.files import check_outputs, write_atomically

MAX_ONNX_BYTES = 2 << 30  # protobuf's own limit
_PRECISIONS: dict[int, Literal["fp32", "fp16"]] = {TensorProto.FLOAT: "fp32", TensorProto.FLOAT16: "fp16"}


def import_onnx(
    source: Path,
    output: Path,
    *,
    name: str | None = None,
    input_size: int | None = None,
    preprocessing: Preprocessing | None = None,
    output_name: str | None = None,
    output_kind: Literal["logits", "probability"] | None = None,
    class_index: int | None = None,
    threshold: float | None = None,
    endoscopic: bool | None = None,
    force: bool = False,
) -> ModelFile:
    """Convert an ONNX network to a model file. Nothing is written unless it runs on the `cpu` engine.

    A graph from `streamseg export` contains its normalisation, and its metadata gives the default settings.

    Args:
        source: The ONNX file.
        output: The model file to write.
        name: The model's name. Defaults to the stem of `source`.
        input_size: The input's side in pixels, if the graph's is dynamic.
        preprocessing: The normalisation used in training. Defaults to ImageNet's.
        output_name: The graph output to use, if there are several maps.
        output_kind: Whether the output is logits or probabilities. Inferred by default.
        class_index: The foreground class. Required for more than two classes.
        threshold: The probability above which a pixel is foreground. Defaults to 0.5.
        endoscopic: Whether automatic cropping and the body filter apply. Defaults to true.
        force: Whether to overwrite `output`.

    Returns:
        The model file.

    Raises:
        UsageError: If an argument is invalid, or is required for this graph and missing.
        StreamsegError: If `source` is not a supported segmentation network.
    """
    if output.suffix.lower() == ".onnx":
        raise UsageError(f"the output is a model file, so name it like {output.stem}.safetensors")
    if threshold is not None and not 0 < threshold < 1:
        raise UsageError(f"threshold must be between 0 and 1, not {threshold}")
    network = _read_network(source, output_name)
    check_outputs([output], force=force, inputs=[source])
    settings = read_metadata(network)
    if settings:
        if preprocessing:
            raise UsageError(
                f"{source} is from `streamseg export` and contains its normalisation; "
                "omit --mean, --std and --channel-order"
            )
        input_range = 255 if replace_uint8_input(network) else 1
        preprocessing = Preprocessing(mean=(0, 0, 0), std=(1 / input_range,) * 3)
    preprocessing = preprocessing or Preprocessing()
    overrides = {"name": name or source.stem, "threshold": threshold, "endoscopic": endoscopic}
    settings |= {key: value for key, value in overrides.items() if value is not None}
    signature = _read_input_signature(network, input_size)
    graph = network.SerializeToString()
    signature = infer_output_signature(
        signature, _run_probe_images(graph, signature, preprocessing), output_kind, class_index
    )
    spec = ModelSpec(
        architecture=IMPORTED,
        arguments=asdict(signature),
        input_size=max(signature.height, signature.width),
        preprocessing=preprocessing,
        parameters=sum(math.prod(tensor.dims) for tensor in network.graph.initializer),
        description=f"Imported from {source.name}",
        **settings,
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(output) as temporary_path:
        model = save_model(temporary_path, spec, {"onnx": {"graph": np.frombuffer(graph, np.uint8)}})
        load_engine("cpu", EngineRequest(model))
    return ModelFile.open(output)


def _read_network(source: Path, output_name: str | None) -> ModelProto:
    """Load the network with functions inlined, one input, one output and an opset of at least `OPSET`."""
    if source.stat().st_size > MAX_ONNX_BYTES:
        raise StreamsegError(f"{source} exceeds the limit of {MAX_ONNX_BYTES >> 30} GiB for an ONNX file")
    try:
        network = onnx.load(source, format="protobuf")
        onnx.checker.check_model(network)
        network = inliner.inline_local_functions(network, convert_version=True)
        if get_default_opset(network) < OPSET:
            network = version_converter.convert_version(network, OPSET)
    except (DecodeError, onnx.checker.ValidationError, version_converter.ConvertError, RuntimeError) as error:
        reject_torch_checkpoint(source)
        raise StreamsegError(f"cannot read {source} as an ONNX network: {error}") from error
    graph = network.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1 or not graph.output:
        raise StreamsegError(f"{source} has {len(inputs)} inputs; a segmenter takes the image alone")
    outputs = {value.name: value for value in graph.output}
    if output_name is not None and output_name not in outputs:
        raise create_choice_error("output", output_name, outputs)
    output = outputs[output_name or _find_only_map_output(outputs, source)]
    for values, value in ((graph.input, inputs[0]), (graph.output, output)):
        del values[:]
        values.append(value)
    return network


def _find_only_map_output(outputs: dict[str, ValueInfoProto], source: Path) -> str:
    """Return the name of the one output that can be a map. Output order does not identify the final map."""
    shapes = {
        name: [max(axis.dim_value, 0) for axis in value.type.tensor_type.shape.dim]
        for name, value in outputs.items()
    }
    # An empty shape may be an unknown one. One or two axes are class scores.
    candidates = [name for name, shape in shapes.items() if len(shape) not in (1, 2)] or list(outputs)
    if len(candidates) > 1:
        choices = ", ".join(
            f"{name} ({format_shape(shape) or 'unknown shape'})" for name, shape in shapes.items()
        )
        raise UsageError(f"{source} has {len(outputs)} outputs; give --output-name, one of: {choices}")
    return candidates[0]


def _read_input_signature(network: ModelProto, input_size: int | None) -> Signature:
    tensor = network.graph.input[0].type.tensor_type
    shape = [max(axis.dim_value, 0) for axis in tensor.shape.dim]  # 0 for a dynamic axis
    input_description = (
        f"the network takes {TensorProto.DataType.Name(tensor.elem_type).lower()} {format_shape(shape)}"
    )
    if tensor.elem_type not in _PRECISIONS or len(shape) != 4 or 3 not in (shape[1] or 3, shape[3]):
        raise StreamsegError(f"{input_description}; it must take float or float16 N×3×H×W or N×H×W×3")
    if shape[0] > 1:
        raise StreamsegError(f"{input_description}; export it for one image, or for any number")
    layout: Layout = "nhwc" if shape[3] == 3 else "nchw"
    fixed_sides = shape[1:3] if layout == "nhwc" else shape[2:]
    if input_size is None and not all(fixed_sides):
        raise UsageError(
            f"{input_description}; give --input-size, the side of the images that it was trained on"
        )
    if input_size is not None and any(side not in (0, input_size) for side in fixed_sides):
        raise UsageError(f"{input_description}, so --input-size cannot be {input_size}")
    height, width = (side or input_size or 0 for side in fixed_sides)
    if not all(0 < side <= MAX_INPUT_SIZE for side in (height, width)):
        raise UsageError(f"the input size must be from 1 to {MAX_INPUT_SIZE}, not {width}×{height}")
    return Signature(
        height=height,
        width=width,
        layout=layout,
        precision=_PRECISIONS[tensor.elem_type],
        batched=not shape[0],
    )


def _run_probe_images(graph: bytes, signature: Signature, preprocessing: Preprocessing) -> NDArray[Any]:
    """Return the network's raw outputs for the probe images."""
    images = torch.from_numpy(create_probe_images(max(signature.height, signature.width)))
    batch = InputAdapter(signature)(InputTransform(preprocessing)(images)).contiguous().numpy()
    core = import_openvino().Core()
    try:
        compiled = core.compile_model(core.read_model(graph), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return np.stack([compiled(image[None])[0] for image in batch])
    except RuntimeError as error:
        raise StreamsegError(
            f"the network does not run at {format_shape(batch[:1].shape)}: {error}"
        ) from error
