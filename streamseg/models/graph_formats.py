"""The interface of an exported ONNX graph: its input format, its metadata and its Triton configuration."""

from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from streamseg.errors import StreamsegError
from streamseg.models.spec import ModelSpec

_REQUIRED_KEYS = ("name", "threshold", "min_confidence", "terms")  # present in every version's export
_BOOLEAN_KEYS = ("endoscopic", "watershed", "one_lesion")
_TRITON_TYPES: dict[int, str] = {TensorProto.UINT8: "TYPE_UINT8", TensorProto.FLOAT: "TYPE_FP32"}


def write_metadata(network: ModelProto, spec: ModelSpec) -> None:
    helper.set_model_props(network, {key: str(getattr(spec, key)) for key in _REQUIRED_KEYS + _BOOLEAN_KEYS})


def read_metadata(network: ModelProto) -> dict[str, Any]:
    """Return the `ModelSpec` fields that `write_metadata` stored. The result is empty for any other graph."""
    metadata = {entry.key: entry.value for entry in network.metadata_props}
    if not all(key in metadata for key in _REQUIRED_KEYS):
        return {}
    settings: dict[str, Any] = {key: metadata[key] for key in _REQUIRED_KEYS}
    try:
        settings |= {key: float(metadata[key]) for key in ("threshold", "min_confidence")}
    except ValueError as error:
        raise StreamsegError(f"the graph's threshold or min_confidence is not a number: {error}") from error
    return settings | {key: metadata[key] == "True" for key in _BOOLEAN_KEYS if key in metadata}


def convert_to_float_input(network: ModelProto, *, channels_first: bool) -> None:
    """Make a graph with a uint8 NHWC input take float32 from 0 to 1, and give N×1×H×W."""
    graph = network.graph
    input_name, output_name = graph.input[0].name, graph.output[0].name
    batch_size, height, width, _ = _get_shape(graph.input[0])
    # An imported export already contains these nodes, so the node count keeps the names unique.
    prefix = f"format{len(graph.node)}"
    gain, axes, scaled, rounded, pixels, maps = (
        f"{prefix}/{name}" for name in ("gain", "axes", "scaled", "rounded", "pixels", "maps")
    )
    new_names = {input_name: pixels, output_name: maps}
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new_names.get(name, name) for name in names]
    # The pixels stay float: their only consumer is a Cast, and TensorRT forbids uint8 inside a graph.
    input_nodes = [
        helper.make_node("Mul", [input_name, gain], [scaled]),
        helper.make_node("Round", [scaled], [rounded]),
        helper.make_node(
            "Transpose", [rounded], [pixels], perm=(0, 2, 3, 1) if channels_first else (0, 1, 2, 3)
        ),
    ]
    for index, node in enumerate(input_nodes):
        graph.node.insert(index, node)
    graph.node.append(helper.make_node("Unsqueeze", [maps, axes], [output_name]))
    graph.initializer.append(numpy_helper.from_array(np.array(255, np.float32), gain))
    graph.initializer.append(numpy_helper.from_array(np.array([1], np.int64), axes))
    input_shape = (batch_size, 3, height, width) if channels_first else (batch_size, height, width, 3)
    for value, shape in ((graph.input[0], input_shape), (graph.output[0], (batch_size, 1, height, width))):
        value.CopyFrom(helper.make_tensor_value_info(value.name, TensorProto.FLOAT, shape))


def replace_uint8_input(network: ModelProto) -> bool:
    """Give an exported graph's uint8 input the type that it is cast to. Return whether it was uint8."""
    value = network.graph.input[0]
    if value.type.tensor_type.elem_type != TensorProto.UINT8:
        return False
    consumers = [node for node in network.graph.node if value.name in node.input]
    if [node.op_type for node in consumers] != ["Cast"]:
        raise StreamsegError("the graph's uint8 input must be followed by one Cast, as in `streamseg export`")
    value.type.tensor_type.elem_type = helper.get_node_attr_value(consumers[0], "to")
    return True


def describe_tensor(value: ValueInfoProto) -> str:
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    return f"{value.name}: {'×'.join(map(str, _get_shape(value)))} {dtype}"


def format_triton_config(graph: GraphProto) -> str:
    """Return the text of config.pbtxt. It omits `name`, so Triton uses the directory's."""
    # The batch size is fixed, so Triton's batching is disabled and `dims` includes the batch axis.
    lines = ['backend: "onnxruntime"', "max_batch_size: 0"]
    for field, value in (("input", graph.input[0]), ("output", graph.output[0])):
        data_type = _TRITON_TYPES[value.type.tensor_type.elem_type]
        lines.append(
            f'{field} [ {{ name: "{value.name}" data_type: {data_type} dims: {_get_shape(value)} }} ]'
        )
    return "\n".join(lines) + "\n"


def _get_shape(value: ValueInfoProto) -> list[int]:
    return [axis.dim_value for axis in value.type.tensor_type.shape.dim]
