import numpy as np
import onnx
import pytest
from torch import nn

from insulens.config.presets import PRESETS
from insulens.experiments.onnx_complexity import compute_onnx_complexity
from insulens.export.to_onnx import trace_network
from insulens.nn.complexity import compute_gflops
from insulens.nn.network import Network


def test_onnx_complexity_matches_torch_for_dynamic_kernels(tmp_path):
    network = Network(PRESETS["lid-yolo"].model, 4).eval()
    onnx.save(trace_network(network), tmp_path / "model.onnx")
    norms = sum(
        layer.num_features for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)
    )
    folded = sum(parameter.numel() for parameter in network.parameters()) - norms
    parameters, gflops = compute_onnx_complexity(tmp_path / "model.onnx", (128, 128))
    assert parameters == pytest.approx(folded, rel=1e-3)
    assert gflops == pytest.approx(compute_gflops(network, 128), rel=1e-3)


@pytest.mark.parametrize("batch", ["N", 2])
def test_onnx_complexity_excludes_anchors_and_attention(tmp_path, batch):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        third_party (float[{batch}, 3, H, W] images) => (float[1, A, A] output)
        <float step = {{0.1}}> {{
            kernel = DequantizeLinear (packed, step)
            small = Conv <strides = [2, 2], group = 3> (images, kernel)
            large = ConvTranspose <strides = [2, 2]> (small, up)
            product = MatMul (large, linear)
            summed = Add (bias, product)
            shifted = Add (summed, anchors)
            rows = Flatten <axis = 3> (shifted)
            hidden = Gemm <transB = 1> (rows, dense)
            transposed = Transpose (hidden)
            attention = MatMul (hidden, transposed)
            output = Unsqueeze (attention, first)
        }}""")
    weights = {"up": (6, 4, 2, 2), "linear": (16, 5), "bias": (5,), "dense": (7, 5)}
    arrays = {name: np.ones(shape, np.float32) for name, shape in weights.items()}
    arrays |= {"packed": np.ones((6, 1, 2, 2), np.int8), "anchors": np.ones((8, 5), np.float32)}
    for name, array in (arrays | {"first": np.zeros(1, np.int64)}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, tmp_path / "third_party.onnx")
    parameters, gflops = compute_onnx_complexity(tmp_path / "third_party.onnx", (16, 8))
    assert parameters == 24 + 96 + 80 + 5 + 35
    assert gflops * 1e9 == pytest.approx(2 * (32 * 24 + 32 * 96 + 32 * 80 + 32 * 35))
