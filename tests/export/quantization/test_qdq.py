import numpy as np
import onnx
import onnxruntime
import pytest

from insulens.config.spec import ModelSpec
from insulens.data.scenes import draw_scene
from insulens.export.quantization.equalization import apply_gains, compute_gains
from insulens.export.quantization.graph import QuantizationGraph
from insulens.export.quantization.qdq import collect_statistics, quantize_model
from insulens.export.to_onnx import trace_network
from insulens.nn.weights import load_model
from insulens.runtime.backends.devices import Device
from tests.nn.factories import build_random_network, generate_image


def run_model(model, canvas, device="cpu"):
    return Device(device).compile_model(model.SerializeToString(), 1)(canvas[None])


def compute_relative_error(actual, expected):
    """Return the mean RMS error, relative to gain channel's standard deviation."""
    return np.mean(
        np.sqrt(((actual - expected) ** 2).mean(axis=(0, 2, 3))) / expected.std(axis=(0, 2, 3))
    )


@pytest.fixture(scope="module")
def bundled():
    rng = np.random.default_rng(0)
    return trace_network(load_model()[0]), [draw_scene(rng, (192, 128)).image for _ in range(9)]


def test_equalization_preserves_outputs(bundled):
    model, canvases = bundled
    graph = QuantizationGraph(model)
    gains = compute_gains(graph, collect_statistics(graph, canvases[:2])[0])
    assert all(np.ptp(gain) > 0 for gain in gains.values())
    for node in filter(graph.is_static_convolution, graph.nodes):
        apply_gains(graph, node, gains)
    outputs = (
        run_model(graph.build_model(graph.nodes, gains), canvases[-1]),
        run_model(model, canvases[-1]),
    )
    for actual, expected in zip(*outputs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4 * abs(expected).max())


def test_bundled_model_runs_in_int8_with_small_error(bundled, tmp_path):
    model, canvases = bundled
    int8_model = quantize_model(model, canvases[:-1])
    assert int8_model.ByteSize() < 0.35 * model.ByteSize()
    boxes, _, features = run_model(model, canvases[-1])
    for device in ("cpu", "openvino"):
        actual = run_model(int8_model, canvases[-1], device)
        assert compute_relative_error(actual[2], features) < 0.3
        assert 0 < np.median(abs(actual[0] - boxes)) < 1

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = (
        str(tmp_path / "optimized.onnx"),
        3,
    )
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(int8_model.SerializeToString(), options)
    op_types = [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]
    # Only the first convolution and the head's six output convolutions remain in float.
    assert op_types.count("Conv") + op_types.count("FusedConv") == 7 < op_types.count("QLinearConv")


def test_all_paper_blocks_can_be_quantized():
    spec = ModelSpec(downsampling="spd", bottleneck="cdgc", attention="csram", head="lseam")
    model = trace_network(build_random_network(spec))
    int8_model = quantize_model(model, [generate_image(96, 96, seed) for seed in range(4)])
    expected, actual = (
        run_model(model, generate_image(64, 96, seed=9)),
        run_model(int8_model, generate_image(64, 96, seed=9)),
    )
    assert compute_relative_error(actual[2], expected[2]) < 0.5
    np.testing.assert_allclose(actual[1], expected[1], rtol=0.3)
