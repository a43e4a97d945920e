import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from insulens.config.presets import PRESETS
from insulens.export.to_onnx import serialize_with_card, trace_network, validate_parity, write_onnx
from insulens.nn.torch_backend import TorchBackend
from insulens.runtime.backends.onnx_backend import OnnxBackend
from insulens.system.errors import InsulensError
from tests.nn.factories import build_model_card, build_random_network, generate_image

SPEC = PRESETS["csram-yolo"].model


@pytest.fixture(scope="module")
def csram():
    network = build_random_network(SPEC)
    return network, trace_network(network)


def create_backend(model, network, directory):
    (directory / "model.onnx").write_bytes(serialize_with_card(model, build_model_card(network)))
    return OnnxBackend(directory / "model.onnx")


def test_graph_accepts_dynamic_uint8_input_with_folded_scaling(csram, tmp_path, capfd):
    network, model = csram
    (canvas,) = model.graph.input
    shape = [dim.dim_value or dim.dim_param for dim in canvas.type.tensor_type.shape.dim]
    assert (canvas.name, shape) == ("canvas", [1, "height", "width", 3])
    assert canvas.type.tensor_type.elem_type == onnx.TensorProto.UINT8
    assert [output.name for output in model.graph.output] == ["boxes", "scores", "features"]
    op_types = [node.op_type for node in model.graph.node if node.op_type != "Identity"]
    assert op_types[:3] == ["Transpose", "Cast", "Conv"]
    validate_parity(network, create_backend(model, network, tmp_path))
    assert capfd.readouterr().err == ""


def invert_mask(graph):
    next(node for node in graph.node if node.op_type == "Greater").op_type = "Less"


def swap_color_channels(graph):
    name = next(node for node in graph.node if node.op_type == "Conv").input[1]
    initializer = next(tensor for tensor in graph.initializer if tensor.name == name)
    initializer.CopyFrom(
        numpy_helper.from_array(numpy_helper.to_array(initializer)[:, ::-1].copy(), name)
    )


def shift_p5_scores(graph):
    initializer = [tensor for tensor in graph.initializer if "class_branches.2" in tensor.name][-1]
    initializer.CopyFrom(
        numpy_helper.from_array(numpy_helper.to_array(initializer) + 0.05, initializer.name)
    )


@pytest.mark.parametrize("corrupt_graph", [invert_mask, swap_color_channels, shift_p5_scores])
def test_parity_validation_rejects_corrupted_graph(csram, corrupt_graph, tmp_path):
    network, model = csram[0], onnx.load_from_string(csram[1].SerializeToString())
    corrupt_graph(model.graph)
    with pytest.raises(InsulensError, match="differ"):
        validate_parity(network, create_backend(model, network, tmp_path))


def test_ill_conditioned_network_passes_parity_on_onnxruntime_and_openvino(tmp_path):
    network = build_random_network(PRESETS["lid-yolo"].model, variance_offset=0)
    write_onnx(network, build_model_card(network), tmp_path / "model.onnx")
    validate_parity(network, OnnxBackend(tmp_path / "model.onnx", "openvino"))


def test_export_preserves_network_and_writes_no_file_after_divergence(tmp_path):
    network = build_random_network(PRESETS["default"].model)
    before = TorchBackend(network, build_model_card(network))(generate_image(64, 64))
    write_onnx(network, build_model_card(network), tmp_path / "good.onnx")
    after = TorchBackend(network, build_model_card(network))(generate_image(64, 64))
    np.testing.assert_array_equal(after.boxes, before.boxes)

    network.head.class_branches[0][-1].bias.data[0] = torch.nan
    with pytest.raises(InsulensError, match="diverge"):
        write_onnx(network, build_model_card(network), tmp_path / "bad.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["good.onnx"]
