"""Depthwise convolutions whose backward pass uses only oneDNN's optimized kernels.

oneDNN has no optimized kernel for the weight gradient of a kernel wider than three columns, or for
the input gradient of a strided convolution in bfloat16. Its fallback kernels take half of the
duration of a training step on a CPU.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_MAX_KERNEL_WIDTH = 3
_INPUT_GRADIENT, _WEIGHT_GRADIENT = 0, 1
"""Indices into the outputs of `aten.convolution_backward`."""


def replace_depthwise_layers(network: nn.Module) -> None:
    """Replace the depthwise submodules of `network` that have a slow backward pass, in place.

    The replacements share the original parameters, so outputs and state-dict keys are unchanged.
    """
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if (
                type(layer) is nn.Conv2d
                and 1 < layer.groups == layer.in_channels == layer.out_channels
                and (layer.dilation, layer.padding_mode, layer.bias) == ((1, 1), "zeros", None)
                and (layer.kernel_size[1] > _MAX_KERNEL_WIDTH or layer.stride != (1, 1))
            ):
                setattr(parent, name, _DepthwiseConv(layer))


class _DepthwiseConv(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.stride, self.padding = layer.weight, layer.stride, layer.padding

    def forward(self, x: Tensor) -> Tensor:
        return _DepthwiseConvFunction.apply(x, self.weight.to(x.dtype), self.stride, self.padding)


class _DepthwiseConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: Any, padding: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.padding = stride, padding
        return F.conv2d(x, weight, None, stride, padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, weight = ctx.saved_tensors

        def compute_gradient(
            index: int, dtype: torch.dtype, x: Tensor, weight: Tensor, padding: Any
        ) -> Tensor:
            tensors = [
                tensor.to(dtype).contiguous(memory_format=torch.channels_last)
                for tensor in (output_gradient, x, weight)
            ]
            output_mask = [index == _INPUT_GRADIENT, index == _WEIGHT_GRADIENT, False]
            return torch.ops.aten.convolution_backward(
                *tensors, None, ctx.stride, padding, (1, 1), False, (0, 0), len(weight), output_mask
            )[index]

        input_dtype = x.dtype if ctx.stride == (1, 1) else torch.float32
        input_gradient = compute_gradient(_INPUT_GRADIENT, input_dtype, x, weight, ctx.padding)

        # The weight gradient is computed in slices of at most _MAX_KERNEL_WIDTH kernel columns.
        padding_y, padding_x = ctx.padding
        kernel_height, kernel_width = weight.shape[2:]
        last_row = (output_gradient.shape[2] - 1) * ctx.stride[0]
        last_column = (output_gradient.shape[3] - 1) * ctx.stride[1]
        padded = F.pad(x, (padding_x, padding_x, padding_y, padding_y))
        padded = padded[:, :, : last_row + kernel_height]
        weight_gradients = []
        for start in range(0, kernel_width, _MAX_KERNEL_WIDTH):
            stop = min(start + _MAX_KERNEL_WIDTH, kernel_width)
            slices = padded[..., start : last_column + stop], weight[..., start:stop]
            weight_gradients.append(compute_gradient(_WEIGHT_GRADIENT, x.dtype, *slices, (0, 0)))
        return input_gradient.to(x.dtype), torch.cat(weight_gradients, 3), None, None
