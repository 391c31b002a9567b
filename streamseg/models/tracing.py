"""Tracing of torch modules to ONNX graphs."""

import logging
import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from streamseg.errors import StreamsegError
from streamseg.models.catalog import Model

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 18  # the exporter's native opset, supported by TensorRT 8.6 and later
INPUT_NAME, OUTPUT_NAME = "pictures", "probability"


def create_example_input(model: Model, batch_size: int = 1) -> Tensor:
    return torch.zeros(batch_size, model.spec.input_size, model.spec.input_size, 3, dtype=torch.uint8)


def trace_module(
    module: nn.Module, example: Tensor, names: tuple[str, str] = (INPUT_NAME, OUTPUT_NAME), opset: int = OPSET
) -> "ModelProto":
    # The exporter's warnings concern its internals and are not actionable.
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=names[:1],
                output_names=names[1:],
                opset_version=opset,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise StreamsegError(
            f"torch cannot export this network ({cause}); the reference engine runs it without an export"
        ) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    graph: ModelProto = program.model_proto
    return graph
