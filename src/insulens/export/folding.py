"""Export optimizations that preserve the outputs. They require a batch size of 1.

ONNX Runtime keeps feature maps in a blocked memory layout between convolutions. An operator that
does not support that layout, such as Slice, costs two layout conversions.
"""

import copy

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

from insulens.nn.blocks import CSP, Conv
from insulens.nn.cdgc import GROUP_COUNT, KERNEL_COUNT, KERNEL_SIZE, DynamicConv
from insulens.nn.network import Network


class SplitCSP(nn.Module):
    """A `CSP` that computes each half with a separate convolution instead of slicing."""

    def __init__(self, block: CSP) -> None:
        super().__init__()
        self.shortcut_conv, self.main_conv = _split_output_channels(block.input_conv)
        self.units, self.output_conv = block.units, block.output_conv

    def forward(self, x: Tensor) -> Tensor:
        outputs = [self.shortcut_conv(x), self.main_conv(x)]
        for unit in self.units:
            outputs.append(unit(outputs[-1]))
        return self.output_conv(torch.cat(outputs, 1))


class FusedDynamicConv(nn.Module):
    """A `DynamicConv` fused with the BatchNorm that follows it.

    The mixed kernel is linear in the stored kernels, so the BatchNorm scale can be applied to them.
    """

    def __init__(self, dynamic_conv: DynamicConv, batch_norm: nn.BatchNorm2d) -> None:
        super().__init__()
        assert batch_norm.running_var is not None and batch_norm.running_mean is not None
        scale = batch_norm.weight / (batch_norm.running_var + batch_norm.eps).sqrt()
        kernels = dynamic_conv.kernels.reshape(KERNEL_COUNT, len(scale), -1) * scale[:, None]
        self.kernel_shape = (len(scale), *dynamic_conv.kernels.shape[1:])
        self.kernels = nn.Parameter(kernels.flatten(1))
        self.bias = nn.Parameter(batch_norm.bias - scale * batch_norm.running_mean)
        self.router = copy.deepcopy(dynamic_conv.router)
        for parameter in self.router.parameters():
            parameter.data /= dynamic_conv.temperature

    def forward(self, x: Tensor) -> Tensor:
        routing_weights = self.router(x.mean((2, 3))).softmax(1)
        kernel = (routing_weights @ self.kernels).reshape(self.kernel_shape)
        return F.conv2d(x, kernel, self.bias, padding=KERNEL_SIZE // 2, groups=GROUP_COUNT)


def fold_network(network: Network) -> Network:
    """Return a CPU copy of `network` that uses `SplitCSP` and `FusedDynamicConv`.

    The ONNX exporter folds the remaining BatchNorm layers.
    """
    network = copy.deepcopy(network).cpu().eval()
    for parent in list(network.modules()):
        children = list(parent.named_children())
        for index, (name, child) in enumerate(children):
            if isinstance(child, CSP):
                setattr(parent, name, SplitCSP(child))
            elif isinstance(child, DynamicConv):
                batch_norm_name, batch_norm = children[index + 1]
                assert isinstance(batch_norm, nn.BatchNorm2d)
                setattr(parent, name, FusedDynamicConv(child, batch_norm))
                setattr(parent, batch_norm_name, nn.Identity())
    return network


def fold_input_scaling(graph: onnx.GraphProto) -> None:
    """Fold the input normalization's scale into the first convolution's weights, in place.

    The offset remains a separate node, because the convolution's zero padding follows it.
    `graph` is unchanged unless the normalization feeds exactly one 3-channel convolution.
    """
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    constant_nodes = (node for node in graph.node if node.op_type == "Constant")
    constants = {node.output[0]: node.attribute[0].t for node in constant_nodes} | initializers
    tensor_name, scale, arithmetic_nodes = graph.input[0].name, np.ones(1, np.float32), []
    while True:
        node, *other_consumers = (node for node in graph.node if tensor_name in node.input)
        if other_consumers or node.op_type not in ("Transpose", "Cast", "Div", "Mul", "Add"):
            break
        if len(node.input) == 2:
            operand = numpy_helper.to_array(constants[node.input[1]])
            scale = scale * {"Div": 1 / operand, "Mul": operand, "Add": 1}[node.op_type]
            arithmetic_nodes.append((node, operand / scale))
        tensor_name = node.output[0]
    if other_consumers or node.op_type != "Conv" or node.input[1] not in initializers:
        return
    weight_tensor = initializers[node.input[1]]
    weights = numpy_helper.to_array(weight_tensor)
    if weights.shape[1] != 3:
        return
    weight_tensor.CopyFrom(numpy_helper.from_array(weights * scale, weight_tensor.name))
    for node, offset in arithmetic_nodes:
        if node.op_type == "Add":
            node.input[1] = "canvas_offset"
            graph.initializer.append(numpy_helper.from_array(offset, node.input[1]))
        else:
            node.op_type = "Identity"
            del node.input[1]
    remove_unused_constants(graph)


def remove_unused_constants(graph: onnx.GraphProto) -> None:
    """Remove the constants and initializers without a consumer, which ONNX Runtime warns about."""
    used_names = {name for node in graph.node for name in node.input}
    for node in list(graph.node):
        if node.op_type == "Constant" and node.output[0] not in used_names:
            graph.node.remove(node)
    for tensor in list(graph.initializer):
        if tensor.name not in used_names:
            graph.initializer.remove(tensor)


def _split_output_channels(layer: Conv) -> list[nn.Module]:
    """Return two modules, each of which computes one half of the output channels of `layer`."""
    fused_conv = nn.utils.fuse_conv_bn_eval(layer.conv, layer.norm)
    assert fused_conv.bias is not None
    halves: list[nn.Module] = []
    for weight, bias in zip(fused_conv.weight.chunk(2), fused_conv.bias.chunk(2), strict=True):
        conv = copy.deepcopy(fused_conv)
        conv.weight, conv.bias = nn.Parameter(weight.clone()), nn.Parameter(bias.clone())
        halves.append(nn.Sequential(conv, layer.activation))
    return halves
