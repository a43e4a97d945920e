"""The parameter count and GFLOPs of any ONNX detector, computed from its graph."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import NodeProto, TensorProto, helper

_WEIGHT_INPUT_INDICES = {
    "Conv": (1, 2),
    "ConvTranspose": (1, 2),
    "ConvInteger": (1,),
    "QLinearConv": (3, 8),
    "Gemm": (0, 1, 2),
    "MatMul": (0, 1),
    "MatMulInteger": (0, 1),
    "QLinearMatMul": (0, 3),
    "BatchNormalization": (1, 2),
    "InstanceNormalization": (1, 2),
    "GroupNormalization": (1, 2),
    "LayerNormalization": (1, 2),
    "PRelu": (1,),
}
"""The inputs that may be weights, by operator. Other constants, such as anchors, do not count."""
_SIZE_PRESERVING_OPERATORS = {
    "Identity",
    "Cast",
    "Reshape",
    "Flatten",
    "Transpose",
    "Squeeze",
    "Unsqueeze",
    "QuantizeLinear",
    "DequantizeLinear",
}


class _Constant(NamedTuple):
    name: str
    element_count: int


def compute_onnx_complexity(path: Path, canvas: tuple[int, int]) -> tuple[int, float]:
    """Compute the parameter count and GFLOPs of an ONNX model.

    Args:
        path: The ONNX file.
        canvas: The input width and height, in pixels.

    Returns:
        The parameter count, and the GFLOPs for one canvas: twice the multiply-adds of the
        convolutions and linear layers. As in published results, products of two activations
        (attention) are excluded.
    """
    model = onnx.load(path)
    constants = _find_constants(model.graph)
    layers = [node for node in model.graph.node if node.op_type in _WEIGHT_INPUT_INDICES]
    parameter_count = _count_parameters(model.graph, layers, constants)
    counted_layers = [
        node
        for node in layers
        if "Conv" in node.op_type
        or (_is_matrix_product(node) and any(name in constants for name in _get_weight_names(node)))
    ]
    image_input = next(value for value in model.graph.input if value.name not in constants)
    batch = _build_zero_batch(image_input.type.tensor_type, *canvas)
    shapes = _trace_shapes(model, counted_layers, {image_input.name: batch})
    multiply_add_count = sum(_count_multiply_adds(node, shapes) for node in counted_layers)
    return parameter_count, 2 * multiply_add_count / len(batch) / 1e9


def _count_parameters(
    graph: onnx.GraphProto, layers: Sequence[NodeProto], constants: Mapping[str, _Constant]
) -> int:
    input_names = [list(_get_weight_names(node)) for node in layers]
    # A linear layer on more than two dimensions is exported as a MatMul and a separate Add.
    matmuls = {node.output[0]: node for node in layers if node.op_type == "MatMul"}
    for node in graph.node:
        if node.op_type == "Add":
            input_names += [[*matmuls[x].input, *node.input] for x in node.input if x in matmuls]
    layer_weights = [[constants[x] for x in names if x in constants] for names in input_names]
    # A layer is identified by its first weight, so a shared layer counts once, while a bias that
    # the exporter deduplicated across layers counts once per layer.
    unique_weights = {(weights[0], weight) for weights in layer_weights for weight in weights}
    return sum(weight.element_count for _, weight in unique_weights)


def _build_zero_batch(input_type: onnx.TypeProto.Tensor, width: int, height: int) -> np.ndarray:
    """Return the smallest batch of zeros that matches `input_type`, in NHWC or NCHW layout."""
    batch_size, *_, last_size = (dimension.dim_value for dimension in input_type.shape.dim)
    shape = (height, width, 3) if last_size == 3 else (3, height, width)
    dtype = helper.tensor_dtype_to_np_dtype(input_type.elem_type)
    return np.zeros((max(batch_size, 1), *shape), dtype)


def _is_matrix_product(node: NodeProto) -> bool:
    return node.op_type == "Gemm" or "MatMul" in node.op_type


def _get_weight_names(node: NodeProto) -> Iterator[str]:
    indices = _WEIGHT_INPUT_INDICES[node.op_type]
    return (node.input[index] for index in indices if index < len(node.input))


def _find_constants(graph: onnx.GraphProto) -> dict[str, _Constant]:
    """Map each value that is a constant, possibly reshaped or cast, to its source tensor."""
    constants = {
        tensor.name: _Constant(tensor.name, math.prod(tensor.dims)) for tensor in graph.initializer
    }
    for node in graph.node:
        output_name = node.output[0]
        if node.op_type == "Constant":
            constants[output_name] = _Constant(output_name, math.prod(node.attribute[0].t.dims))
        elif node.op_type in _SIZE_PRESERVING_OPERATORS and node.input[0] in constants:
            constants[output_name] = constants[node.input[0]]
    return constants


def _count_multiply_adds(node: NodeProto, shapes: Mapping[str, Sequence[int]]) -> int:
    input_shape, output_shape = shapes[node.input[0]], shapes[node.output[0]]
    if node.op_type == "Gemm":
        return math.prod(input_shape) * output_shape[1]
    if _is_matrix_product(node):
        return math.prod(output_shape) * input_shape[-1]
    kernel_size = math.prod(shapes[next(_get_weight_names(node))][1:])
    return kernel_size * math.prod(input_shape if node.op_type == "ConvTranspose" else output_shape)


def _trace_shapes(
    model: onnx.ModelProto, nodes: Sequence[NodeProto], inputs: Mapping[str, np.ndarray]
) -> dict[str, list[int]]:
    """Return the input and output shapes of `nodes`, by adding outputs to `model` and running it.

    Static shape inference cannot resolve shapes that the graph computes.
    """
    names = list({name for node in nodes for name in (*node.input, node.output[0]) if name})
    shape_names = [f"{name}/shape" for name in names]
    graph = model.graph
    for name, shape_name in zip(names, shape_names, strict=True):
        graph.node.append(helper.make_node("Shape", [name], [shape_name]))
        graph.output.append(helper.make_tensor_value_info(shape_name, TensorProto.INT64, None))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    shapes = session.run(shape_names, inputs) if shape_names else []
    return {name: shape.tolist() for name, shape in zip(names, shapes, strict=True)}
