"""Composition of an imported ONNX network with the input and output transforms."""

import os

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import ModelProto, helper, inliner
from onnx.compose import add_prefix_graph
from torch import nn

from streamseg.errors import StreamsegError
from streamseg.models.adapters import InputAdapter, OutputAdapter, Signature
from streamseg.models.file import ModelFile
from streamseg.models.spec import Tta
from streamseg.models.tracing import INPUT_NAME, OUTPUT_NAME, create_example_input, trace_module
from streamseg.models.wrapper import InputTransform, OutputTransform, get_tta_views


def compose_graph(model: ModelFile, *, tta: Tta, batch_size: int) -> ModelProto:
    spec, network = model.spec, _load_stored_graph(model)
    signature = Signature(**spec.arguments)
    opset = get_default_opset(network)
    view_count = batch_size * len(get_tta_views(tta))
    input_model = trace_module(
        nn.Sequential(InputTransform(spec.preprocessing, tta=tta), InputAdapter(signature)),
        create_example_input(model, batch_size),
        (INPUT_NAME, "views"),
        opset,
    )
    output_model = trace_module(
        nn.Sequential(OutputAdapter(signature, spec.input_size), OutputTransform(tta=tta)),
        torch.zeros(view_count, *signature.output_shape),
        ("outputs", OUTPUT_NAME),
        opset,
    )
    input_graph, output_graph = input_model.graph, add_prefix_graph(output_model.graph, "after/")

    # As a function, a network that takes only one image can be called once a view, on shared weights.
    graph = network.graph
    weights = [tensor.name for tensor in graph.initializer]
    function = helper.make_function(
        "streamseg",
        "network",
        [graph.input[0].name, *weights],
        [graph.output[0].name],
        graph.node,
        network.opset_import,
    )
    for tensor in graph.initializer:
        tensor.name = f"weights/{tensor.name}"
    weights = [tensor.name for tensor in graph.initializer]
    calls = range(1 if signature.batched else view_count)
    inputs, outputs = [f"network/input{call}" for call in calls], [f"network/output{call}" for call in calls]
    nodes = [
        *input_graph.node,
        helper.make_node("Split", [input_graph.output[0].name], inputs, axis=0, num_outputs=len(calls))
        if len(calls) > 1
        else helper.make_node("Identity", [input_graph.output[0].name], inputs),
        *(
            helper.make_node("network", [inputs[call], *weights], [outputs[call]], domain="streamseg")
            for call in calls
        ),
        helper.make_node("Concat", outputs, ["outputs"], axis=0),
        helper.make_node("Cast", ["outputs"], [output_graph.input[0].name], to=onnx.TensorProto.FLOAT),
        *output_graph.node,
        helper.make_node("Identity", [output_graph.output[0].name], [OUTPUT_NAME]),
    ]
    initializers = [*input_graph.initializer, *graph.initializer, *output_graph.initializer]
    composed = helper.make_model(
        helper.make_graph(nodes, spec.name, input_model.graph.input, output_model.graph.output, initializers),
        opset_imports=[*network.opset_import, helper.make_opsetid("streamseg", 1)],
        functions=[function],
        ir_version=max(network.ir_version, input_model.ir_version),
    )
    return inliner.inline_local_functions(composed)


def get_default_opset(network: ModelProto) -> int:
    return max(
        (entry.version for entry in network.opset_import if entry.domain in ("", "ai.onnx")), default=0
    )


def _load_stored_graph(model: ModelFile) -> ModelProto:
    try:
        network = onnx.load_model_from_string(model.read_arrays("onnx")["graph"].tobytes())
        # Fails if the graph names any outside file, which an engine would otherwise go and read.
        onnx.load_external_data_for_model(network, os.devnull)
    except (KeyError, DecodeError, onnx.checker.ValidationError) as error:
        raise StreamsegError(f"{model.path} holds no whole ONNX graph; import it again") from error
    return network
