"""Static INT8 quantization of convolutions, in ONNX's quantize-dequantize (QDQ) format.

ONNX Runtime's quantizer has no channel equalization, which these networks require.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import NodeProto, helper

from insulens.core.boxes import Floats, Image
from insulens.export.quantization.equalization import apply_gains, compute_gains
from insulens.export.quantization.graph import QuantizationGraph
from insulens.system.parallel import map_parallel


class ActivationStatistics(NamedTuple):
    """Calibration results by activation name, for activations of C channels."""

    ranges: dict[str, Floats]
    """2×C minimum and maximum values."""
    means: dict[str, Floats]
    """C means."""


class _QuantizationParameters(NamedTuple):
    """The initializer names of the last two inputs of QuantizeLinear and DequantizeLinear."""

    scale: str
    zero_point: str


def quantize_model(model: onnx.ModelProto, canvases: Iterable[Image]) -> onnx.ModelProto:
    """Return an INT8 copy of `model`, calibrated on the H×W×3 uint8 RGB `canvases`."""
    graph = QuantizationGraph(model)
    ranges, means = collect_statistics(graph, canvases)
    gains = compute_gains(graph, ranges)
    quantized_node_names = {node.name for node in graph.quantized_convolutions}
    parameters: dict[str, _QuantizationParameters] = {}
    nodes: list[NodeProto] = []
    for node in graph.nodes:
        if graph.is_static_convolution(node):
            apply_gains(graph, node, gains)
        if node.name in quantized_node_names:
            input_name = node.input[0]
            input_means = means[input_name] * gains[input_name]
            input_scale = graph.initializers[parameters[input_name].scale]
            nodes += _quantize_convolution(graph, node, input_means, input_scale)
        nodes.append(node)
        if (name := node.output[0]) in graph.quantized_activations:
            # Resize runs in INT8 only if its input and output have the same parameters.
            if node.op_type == "Resize" and node.input[0] in parameters:
                parameters[name] = parameters[node.input[0]]
            else:
                parameters[name] = _add_parameters(graph, name, ranges[name] * gains[name])
            float_name, quantized_name = f"{name}/float", f"{name}/quantized"
            node.output[0] = float_name
            nodes += [
                helper.make_node(
                    "QuantizeLinear", [float_name, *parameters[name]], [quantized_name]
                ),
                helper.make_node("DequantizeLinear", [quantized_name, *parameters[name]], [name]),
            ]
    return graph.build_model(nodes, gains)


def collect_statistics(graph: QuantizationGraph, canvases: Iterable[Image]) -> ActivationStatistics:
    """Run the float `graph` on `canvases` and measure each activation that is to be quantized."""
    names, model = list(graph.quantized_activations), graph.build_model(graph.nodes, {})
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )

    def measure_activations(canvas: Image) -> list[Floats]:
        outputs = session.run(names, {"canvas": canvas[None]})
        activations = (output.reshape(output.shape[1], -1) for output in outputs)
        return [np.stack([x.min(axis=1), x.max(axis=1), x.mean(axis=1)]) for x in activations]

    ranges, means = {}, {}
    canvas_results = map_parallel(measure_activations, canvases)
    for name, *measurements in zip(names, *canvas_results, strict=True):
        minima, maxima, canvas_means = np.stack(measurements, axis=1)
        ranges[name] = np.stack([minima.min(axis=0), maxima.max(axis=0)])
        means[name] = canvas_means.mean(axis=0)
    return ActivationStatistics(ranges, means)


def _add_parameters(graph: QuantizationGraph, name: str, bounds: Floats) -> _QuantizationParameters:
    """Add the uint8 scale and zero point of activation `name`, which cover `bounds` and 0."""
    minimum, maximum = bounds.min(initial=0), bounds.max(initial=0)
    scale = max(float(maximum - minimum), 1e-6) / 255
    return _QuantizationParameters(
        graph.add_initializer(f"{name}/scale", scale),
        graph.add_initializer(f"{name}/zero_point", round(-minimum / scale), np.uint8),
    )


def _quantize_convolution(
    graph: QuantizationGraph, node: NodeProto, input_means: Floats, input_scale: Floats
) -> list[NodeProto]:
    """Quantize the weights and bias of `node` per channel; return their DequantizeLinear nodes."""
    weights, bias = (graph.initializers.pop(name) for name in node.input[1:])
    out_channels, group_channels = weights.shape[:2]
    is_depthwise = group_channels == 1 and out_channels == len(input_means)
    # Without VNNI, x86 adds pairs of products in 16 bits, where 8-bit weights would overflow.
    max_integer = 127 if is_depthwise else 63
    # The scale of a channel with near-zero weights must still let its bias fit in 32 bits.
    min_scales = abs(bias) / input_scale / 2**28
    scales = np.maximum(abs(weights).max(axis=(1, 2, 3)) / max_integer, min_scales).clip(1e-12)
    integer_weights = (weights / scales[:, None, None, None]).round()
    # Bias correction: compensate the shift of each output's mean that weight rounding causes.
    rounding_errors = (weights - integer_weights * scales[:, None, None, None]).sum(axis=(2, 3))
    means_by_group = input_means.reshape(-1, group_channels, 1)
    errors_by_group = rounding_errors.reshape(len(means_by_group), -1, group_channels)
    bias = bias + (errors_by_group @ means_by_group).ravel()
    bias_scales = scales * input_scale
    integer_bias = (bias / bias_scales).round()
    return [
        _build_dequantize_node(graph, node.input[1], integer_weights, scales, np.int8),
        _build_dequantize_node(graph, node.input[2], integer_bias, bias_scales, np.int32),
    ]


def _build_dequantize_node(
    graph: QuantizationGraph, name: str, integers: Floats, scales: Floats, dtype: type
) -> NodeProto:
    input_names = [
        graph.add_initializer(f"{name}/quantized", integers, dtype),
        graph.add_initializer(f"{name}/scale", scales),
        graph.add_initializer(f"{name}/zero_point", np.zeros(len(scales)), dtype),
    ]
    return helper.make_node("DequantizeLinear", input_names, [name], axis=0)
