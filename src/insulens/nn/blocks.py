"""The building blocks of YOLOv8 and YOLO11. Feature maps are N×C×H×W."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

type Activation = Literal["silu", "relu", "identity"]

_ACTIVATION_CLASSES = {"silu": nn.SiLU, "relu": nn.ReLU, "identity": nn.Identity}


def build_batch_norm(channels: int) -> nn.BatchNorm2d:
    """Return a BatchNorm over `channels` with YOLO's epsilon and momentum."""
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.03)


class Conv(nn.Module):
    """Convolution, BatchNorm and activation.

    Maps N×in_channels×H×W to N×out_channels×(H/stride)×(W/stride).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        activation: Activation,
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        super().__init__()
        padding = (kernel_size - 1) // 2
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False
        )
        self.norm = build_batch_norm(out_channels)
        self.activation: nn.Module = _ACTIVATION_CLASSES[activation](inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))


def build_depthwise_conv(channels: int, activation: Activation) -> Conv:
    """Return a 3×3 depthwise `Conv`, which preserves the shape N×channels×H×W."""
    return Conv(channels, channels, 3, activation, groups=channels)


def build_spd_conv(
    in_channels: int, out_channels: int, kernel_size: int, activation: Activation
) -> Conv:
    """Build SPDConv (Sunkara and Luo 2022): space-to-depth, then a stride-1 convolution.

    Args:
        in_channels: Channel count before space-to-depth.
        out_channels: Channel count of the output.
        kernel_size: Side of the kernel that follows space-to-depth.
        activation: Applied after BatchNorm.

    Returns:
        The equivalent stride-2 `Conv` with a kernel of `2 * kernel_size`, which avoids the
        rearrangement. Its output is N×out_channels×(H/2)×(W/2).
    """
    return Conv(in_channels, out_channels, 2 * kernel_size, activation, stride=2)


class Residual(nn.Sequential):
    """A sequence of layers with a skip connection. The layers must preserve the shape."""

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class CSP(nn.Module):
    """Cross-stage partial block: N×in_channels×H×W to N×out_channels×H×W.

    Splits a projection into two halves of `hidden_channels`, applies `units` in sequence to the
    second half, and projects the concatenation of both halves and every unit's output.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int,
        units: Iterable[nn.Module],
        activation: Activation,
    ) -> None:
        super().__init__()
        self.input_conv = Conv(in_channels, 2 * hidden_channels, 1, activation)
        self.units = nn.ModuleList(units)
        concatenated_channels = (len(self.units) + 2) * hidden_channels
        self.output_conv = Conv(concatenated_channels, out_channels, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [self.input_conv(x)]
        y = outputs[0][:, self.input_conv.conv.out_channels // 2 :]
        for unit in self.units:
            y = unit(y)
            outputs.append(y)
        return self.output_conv(torch.cat(outputs, 1))


class C3k(nn.Module):
    """Concatenates a path through `units` with a shortcut, both of `channels // 2` channels.

    Preserves the shape N×channels×H×W.
    """

    def __init__(self, channels: int, units: Iterable[nn.Module], activation: Activation) -> None:
        super().__init__()
        self.main_path = nn.Sequential(Conv(channels, channels // 2, 1, activation), *units)
        self.shortcut = Conv(channels, channels // 2, 1, activation)
        self.output_conv = Conv(channels, channels, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.output_conv(torch.cat([self.main_path(x), self.shortcut(x)], 1))


class SPPF(nn.Module):
    """Spatial pyramid pooling by three successive 5×5 max pools. Preserves N×channels×H×W."""

    def __init__(self, channels: int, activation: Activation) -> None:
        super().__init__()
        self.input_conv = Conv(channels, channels // 2, 1, activation)
        self.output_conv = Conv(2 * channels, channels, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [self.input_conv(x)]
        for _ in range(3):
            outputs.append(F.max_pool2d(outputs[-1], 5, 1, 2))
        return self.output_conv(torch.cat(outputs, 1))


class SelfAttention(nn.Module):
    """Attention over all H·W positions, one head per 64 channels. Preserves N×channels×H×W."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_count = channels // 64
        self.qkv = Conv(channels, 2 * channels, 1, "identity")
        self.positional_encoding = build_depthwise_conv(channels, "identity")
        self.output_conv = Conv(channels, channels, 1, "identity")

    def forward(self, x: Tensor) -> Tensor:
        projections = self.qkv(x).reshape(x.shape[0], self.head_count, 128, -1)
        query, key, value = projections.split([32, 32, 64], 2)
        weights = (query.transpose(2, 3) @ key * 32**-0.5).softmax(3)
        attended = (value @ weights.transpose(2, 3)).reshape(x.shape)
        return self.output_conv(attended + self.positional_encoding(value.reshape(x.shape)))


class C2PSA(nn.Module):
    """Self-attention and a feed-forward block on half the channels. Preserves N×channels×H×W."""

    def __init__(self, channels: int, activation: Activation) -> None:
        super().__init__()
        hidden_channels = channels // 2
        self.input_conv = Conv(channels, channels, 1, activation)
        self.attention = Residual(SelfAttention(hidden_channels))
        self.feed_forward = Residual(
            Conv(hidden_channels, 2 * hidden_channels, 1, activation),
            Conv(2 * hidden_channels, hidden_channels, 1, "identity"),
        )
        self.output_conv = Conv(channels, channels, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        shortcut, x = self.input_conv(x).chunk(2, 1)
        return self.output_conv(torch.cat([shortcut, self.feed_forward(self.attention(x))], 1))
