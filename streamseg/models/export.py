"""Conversion of a model to an engine's input: a torch module or an ONNX graph."""

from torch import nn

from streamseg.errors import StreamsegError
from streamseg.models.catalog import Model
from streamseg.models.file import ModelFile
from streamseg.models.graph_formats import convert_to_float_input, write_metadata
from streamseg.models.spec import InputFormat, Tta, is_imported
from streamseg.models.tracing import create_example_input, trace_module
from streamseg.models.wrapper import wrap_network

MAX_ONNX_BYTES = 2**31 - 1


def build_inference_module(model: Model, *, tta: Tta = False, half: bool = False) -> nn.Module:
    """Return the rewritten network with its input and output transforms. A `TorchModel` is unchanged."""
    from streamseg.models.rewrites import rewrite_network

    network = model.build_network()
    if isinstance(model, ModelFile):
        network = rewrite_network(network)
    wrapped = wrap_network(network, model.spec.preprocessing, tta=tta).requires_grad_(False)
    return wrapped.half() if half else wrapped


def export_onnx(
    model: Model,
    *,
    tta: Tta = False,
    half: bool = False,
    batch_size: int = 1,
    input_format: InputFormat = "uint8-nhwc",
) -> bytes:
    """Serialise a graph from `pictures` (N×H×W×3 uint8 RGB) to `probability` (N×H×W float32).

    An imported network keeps its own precision, regardless of `half`. With a float `input_format`, the
    input is RGB from 0 to 1, and the output is N×1×H×W.
    """
    if model.spec.parameters * (2 if half else 4) > MAX_ONNX_BYTES:
        raise StreamsegError(
            f"{model.spec.name} exceeds ONNX's limit of 2 GiB; the cuda and reference engines can run it"
        )
    if is_imported(model.spec):
        from streamseg.models.composition import compose_graph

        assert isinstance(model, ModelFile)
        graph = compose_graph(model, tta=tta, batch_size=batch_size)
    else:
        graph = trace_module(
            build_inference_module(model, tta=tta, half=half), create_example_input(model, batch_size)
        )
    if input_format != "uint8-nhwc":
        convert_to_float_input(graph, channels_first=input_format == "float-nchw")
    write_metadata(graph, model.spec)
    serialised: bytes = graph.SerializeToString()
    return serialised
