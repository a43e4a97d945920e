"""SCConv (Li et al. 2023), channel and spatial attention (Woo et al. 2018), and their serial
(CSRAM) and parallel (SCRM) arrangements. Every module preserves the shape N×channels×H×W.

SRU masks the normalized feature map, not its input: otherwise its GroupNorm gets no gradient.
"""

import torch
from torch import Tensor, nn


def build_squeeze_mlp(channels: int) -> nn.Sequential:
    """Return a bias-free MLP from N×channels to N×channels with `channels // 16` hidden units."""
    return nn.Sequential(
        nn.Linear(channels, channels // 16, bias=False),
        nn.ReLU(),
        nn.Linear(channels // 16, channels, bias=False),
    )


class SRU(nn.Module):
    """Spatial reconstruction unit: adds the informative values of each channel half to the
    redundant values of the other half.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(4, channels)

    def forward(self, x: Tensor) -> Tensor:
        z, gamma = self.norm(x), self.norm.weight
        # σ(z·γ/Σγ) > 0.5 depends only on the sign, so multiply by Σγ, which can be 0.
        informative = z * ((gamma * gamma.sum())[:, None, None] * z > 0)
        first_half, second_half = (z - informative).chunk(2, 1)
        return informative + torch.cat([second_half, first_half], 1)


class CRU(nn.Module):
    """Channel reconstruction unit: a per-channel softmax-weighted sum of two branches.

    The upper branch applies a group and a pointwise convolution to the first half of the
    channels. The lower branch applies only a pointwise convolution to the second half.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        squeezed_channels = channels // 4
        self.upper_squeeze = nn.Conv2d(channels // 2, squeezed_channels, 1, bias=False)
        self.lower_squeeze = nn.Conv2d(channels // 2, squeezed_channels, 1, bias=False)
        self.group_conv = nn.Conv2d(squeezed_channels, channels, 3, padding=1, groups=2)
        self.upper_pointwise = nn.Conv2d(squeezed_channels, channels, 1, bias=False)
        self.lower_pointwise = nn.Conv2d(
            squeezed_channels, channels - squeezed_channels, 1, bias=False
        )

    def forward(self, x: Tensor) -> Tensor:
        upper, lower = x.chunk(2, 1)
        upper, lower = self.upper_squeeze(upper), self.lower_squeeze(lower)
        lower_output = torch.cat([self.lower_pointwise(lower), lower], 1)
        # A softmax over two values equals the sigmoid of their difference.
        difference = self.group_conv(upper) + self.upper_pointwise(upper) - lower_output
        return lower_output + difference * difference.mean((2, 3), keepdim=True).sigmoid()


class ChannelAttention(nn.Module):
    """Multiplies each channel by a gate computed from its spatial mean and maximum."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mlp = build_squeeze_mlp(channels)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.mlp(x.mean((2, 3))) + self.mlp(x.amax((2, 3)))
        return x * gate.sigmoid()[..., None, None]


class SpatialAttention(nn.Module):
    """Multiplies each position by a gate computed from the channel-wise maximum and mean."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        pooled = torch.cat([x.amax(1, keepdim=True), x.mean(1, keepdim=True)], 1)
        return x * self.conv(pooled).sigmoid()


class ChannelSpatialAttention(nn.Module):
    """Channel attention followed by spatial attention or, if `parallel`, the sum of the two."""

    def __init__(self, channels: int, parallel: bool) -> None:
        super().__init__()
        self.channel = ChannelAttention(channels)
        self.spatial = SpatialAttention()
        self.parallel = parallel

    def forward(self, x: Tensor) -> Tensor:
        if self.parallel:
            return self.channel(x) + self.spatial(x)
        return self.spatial(self.channel(x))


def build_attention_block(kind: str, channels: int) -> nn.Module:
    """Build the block between one output of the neck and the head.

    Args:
        kind: A value of `ModelSpec.attention`: "none", "scconv", "csram" or "scrm".
        channels: Channel count of the feature map.

    Returns:
        A module that preserves the shape N×channels×H×W.
    """
    if kind == "none":
        return nn.Identity()
    attention = (
        nn.Identity()
        if kind == "scconv"
        else ChannelSpatialAttention(channels, parallel=kind == "scrm")
    )
    return nn.Sequential(attention, SRU(channels), CRU(channels))
