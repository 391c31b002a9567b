"""Real FP16 plans, which tensorrt-rtx builds without a GPU."""

import onnx
import pytest
from onnx import TensorProto

from streamseg import StreamsegError
from streamseg.inference.availability import find_tensorrt_package, get_gpu_unavailable_reason
from streamseg.inference.plans import build_plan_from_onnx, load_tensorrt
from streamseg.models.catalog import list_shipped_models, open_model
from streamseg.models.export import export_onnx
from tests.helpers.networks import needs_plan_builder, save_small_model

pytestmark = needs_plan_builder


@pytest.mark.parametrize("tta", [False, True])
@pytest.mark.parametrize("name", list_shipped_models())
def test_build_plan_accepts_shipped_model_in_fp16(name, tta):
    model = open_model(name)
    graph = export_onnx(model, tta=tta, half=True)
    weights = [tensor for tensor in onnx.load_from_string(graph).graph.initializer if len(tensor.dims) == 4]
    assert {tensor.data_type for tensor in weights} == {TensorProto.FLOAT16}

    api, size = load_tensorrt().api, model.spec.input_size
    network = api.Builder(load_tensorrt().logger).create_network(
        1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    )
    parser = api.OnnxParser(network, load_tensorrt().logger)
    assert parser.parse(graph)
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    outputs = [layer.get_output(0) for layer in layers if layer.type == api.LayerType.CONVOLUTION]
    # The runner's buffers rely on these, and every convolution sees all the views at once.
    assert (network.get_input(0).dtype, network.get_input(0).shape) == (api.uint8, (1, size, size, 3))
    assert (network.get_output(0).dtype, network.get_output(0).shape) == (api.float32, (1, size, size))
    assert {(output.dtype, output.shape[0]) for output in outputs} == {(api.float16, 3 if tta else 1)}

    assert len(build_plan_from_onnx(graph)) > sum(len(tensor.raw_data) for tensor in weights) / 2


def test_build_plan_reports_parser_error():
    text = '<ir_version: 9, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Frobnicate(x) }'
    with pytest.raises(StreamsegError, match=r"could not read the network: .*(Frobnicate|[Pp]lugin)"):
        build_plan_from_onnx(onnx.parser.parse_model(text).SerializeToString())


@pytest.mark.skipif(
    not get_gpu_unavailable_reason() or find_tensorrt_package() != "tensorrt_rtx",
    reason="needs no GPU present",
)
def test_build_command_warns_of_unchecked_plan(cli, tmp_path):
    model, plan = save_small_model(tmp_path / "m.safetensors").path, tmp_path / "m.plan"
    status, _, stderr = cli("build", "--model", model, "--tta", "--builder", "onnx", "-o", plan)
    assert status == 0 and plan.stat().st_size > 100_000 and "not been run or checked" in stderr
    status, _, errors = cli("build", "--model", model, "--builder", "torch-tensorrt", "-o", plan, "--force")
    assert status == 1 and "--extra tensorrt" in errors and plan.exists()
