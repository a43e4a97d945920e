"""LID-YOLO's CDGC: a dynamic group convolution (Chen et al. 2020), then coordinate attention
(Hou et al. 2021).

The softmax temperature is a buffer: it is checkpointed, and an EMA must copy it, not average it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from insulens.nn.blocks import Activation, Conv, build_batch_norm

KERNEL_COUNT, KERNEL_SIZE, GROUP_COUNT = 4, 5, 4


class DynamicConv(nn.Module):
    """Group convolution whose kernel is a per-image weighted sum of `KERNEL_COUNT` kernels.

    Maps N×in_channels×H×W to N×out_channels×H×W.
    """

    temperature: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        bound = (in_channels // GROUP_COUNT * KERNEL_SIZE**2) ** -0.5
        # The kernels are concatenated along the output channels, because the channels-last
        # memory format accepts only four dimensions.
        shape = (KERNEL_COUNT * out_channels, in_channels // GROUP_COUNT, KERNEL_SIZE, KERNEL_SIZE)
        self.kernels = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.router = nn.Linear(in_channels, KERNEL_COUNT)
        self.register_buffer("temperature", torch.tensor(1.0))

    def forward(self, x: Tensor) -> Tensor:
        routing_weights = (self.router(x.mean((2, 3))) / self.temperature).softmax(1)
        # cuDNN launches kernels for each group, so a GPU is faster with more work in fewer groups.
        return (self.mix_outputs if x.is_cuda else self.mix_kernels)(x, routing_weights)

    def mix_outputs(self, x: Tensor, routing_weights: Tensor) -> Tensor:
        """Convolve `x` with every kernel, and sum the results by the N×K `routing_weights`."""
        kernels = self.kernels.unflatten(0, (KERNEL_COUNT, GROUP_COUNT, -1)).transpose(0, 1)
        y = F.conv2d(x, kernels.flatten(0, 2), padding=KERNEL_SIZE // 2, groups=GROUP_COUNT)
        y = y.permute(0, 2, 3, 1).unflatten(3, (GROUP_COUNT, KERNEL_COUNT, -1))
        weights = routing_weights.to(y.dtype)[:, None, None, None, :, None]
        return (y * weights).sum(4, dtype=y.dtype).flatten(3).permute(0, 3, 1, 2)

    def mix_kernels(self, x: Tensor, routing_weights: Tensor) -> Tensor:
        """Sum the kernels by the N×K `routing_weights`, and convolve `x` with the result."""
        mixed_kernels = routing_weights @ self.kernels.reshape(KERNEL_COUNT, -1)
        # The batch dimension is folded into the groups, so one convolution handles all images.
        y = F.conv2d(
            x.flatten(0, 1)[None],
            mixed_kernels.reshape(-1, *self.kernels.shape[1:]),
            padding=KERNEL_SIZE // 2,
            groups=GROUP_COUNT * len(x),
        )
        return y.reshape(len(x), -1, *x.shape[2:])


class CoordinateAttention(nn.Module):
    """Multiplies each channel by a per-row and a per-column gate. Preserves N×channels×H×W."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = channels // 2
        self.joint_transform = nn.Sequential(
            nn.Conv2d(channels, hidden_channels, 1, bias=False),
            build_batch_norm(hidden_channels),
            nn.Hardswish(),
        )
        self.row_conv = nn.Conv2d(hidden_channels, channels, 1)
        self.column_conv = nn.Conv2d(hidden_channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        height = x.shape[2]
        latent = self.joint_transform(torch.cat([x.mean(3), x.mean(2)], 2)[..., None])
        row_gate = self.row_conv(latent[:, :, :height]).sigmoid()
        column_gate = self.column_conv(latent[:, :, height:]).sigmoid()
        return x * row_gate * column_gate.transpose(2, 3)


def build_cdgc_layers(channels: int, activation: Activation) -> list[nn.Module]:
    """Build CDGC's residual branch.

    Args:
        channels: Channel count of the input and the output.
        activation: Activation of the first convolution. The dynamic convolution is always
            followed by SiLU, because stored `cdgc` + `relu` weights were trained with it.

    Returns:
        Layers that, applied in order, preserve the shape N×channels×H×W.
    """
    return [
        Conv(channels, channels // 2, 3, activation),
        DynamicConv(channels // 2, channels),
        build_batch_norm(channels),
        nn.SiLU(inplace=True),
        CoordinateAttention(channels),
    ]


def set_temperature(network: nn.Module, warmup_progress: float) -> None:
    """Anneal the routers' softmax temperature, so that all kernels get gradients early on.

    Args:
        network: Every `DynamicConv` in it is updated in place.
        warmup_progress: 0 sets the temperature to 30, and 1 or more sets it to 1.
    """
    for module in network.modules():
        if isinstance(module, DynamicConv):
            module.temperature.fill_(30 - 29 * min(warmup_progress, 1))
