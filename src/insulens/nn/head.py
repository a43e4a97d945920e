"""The anchor-free detection head, with or without LSEAM, and the decoding of its boxes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from insulens.config.spec import ModelSpec
from insulens.nn.blocks import Conv, build_depthwise_conv
from insulens.nn.lseam import LSEAM

STRIDES = (8, 16, 32)
BIN_COUNT = 16
_SMALL_PRIOR_BIN_SLOPE = -0.6
"""Gives an expected distance of 1.2 strides to each side; a constant bias gives 7.5."""
_SMALL_PRIOR_CLASS_BIAS = -5.0


class Prediction(NamedTuple):
    """The network's output for N canvases and A anchor points."""

    bins: Tensor
    """N×A×4×16 logits of the distances to the left, top, right and bottom sides, in strides."""
    logits: Tensor
    """N×A×class_count."""
    anchors: Tensor
    """A×2 grid cell centers, in canvas pixels."""
    strides: Tensor
    """A×1, in canvas pixels."""
    features: Tensor
    """The backbone's N×C×(H/16)×(W/16) feature map."""


def decode_boxes(bins: Tensor, anchors: Tensor, strides: Tensor) -> Tensor:
    """Convert distance distributions to boxes, with each side at its expected distance.

    Args:
        bins: …×4×16 logits of the distances to the four sides, in units of `strides`.
        anchors: …×2 anchor points, in canvas pixels.
        strides: …×1 strides, in canvas pixels.

    Returns:
        …×4 float32 xyxy boxes, in canvas pixels.
    """
    # One matrix product gives all four signed distances, several times faster than one per side.
    side_indices = torch.arange(4, device=bins.device)
    bin_values = torch.arange(BIN_COUNT, dtype=torch.float32, device=bins.device)
    signs = (side_indices[:, None] == side_indices) * torch.where(side_indices < 2, -1.0, 1.0)
    probabilities = bins.float().softmax(-1).flatten(-2)
    offsets = probabilities @ (signs[:, None] * bin_values[:, None]).flatten(0, 1)
    return torch.cat([anchors, anchors], -1) + offsets * strides


class Head(nn.Module):
    """A box regression branch and a classification branch for each of `STRIDES`.

    Args:
        spec: Selects the layers of the branches.
        in_channels: Channel counts of the feature maps P3, P4 and P5.
        class_count: Number of classes.
    """

    def __init__(self, spec: ModelSpec, in_channels: Sequence[int], class_count: int) -> None:
        super().__init__()
        p3_channels = in_channels[0]
        self.box_branches = nn.ModuleList(
            _build_box_branch(spec, channels, p3_channels) for channels in in_channels
        )
        self.class_branches = nn.ModuleList(
            _build_class_branch(spec, channels, p3_channels, class_count, stride)
            for channels, stride in zip(in_channels, STRIDES, strict=True)
        )

    @torch.no_grad()
    def set_small_object_prior(self) -> None:
        """Set the output biases for small and frequent objects.

        The assigner weights each target by its IoU. With YOLO's initial boxes of 15 strides, a
        20 px defect has an IoU under 0.03, and therefore almost no gradient.
        """
        branches: Any = zip(self.box_branches, self.class_branches, strict=True)
        for box_branch, class_branch in branches:
            box_branch[-1].bias.copy_(_SMALL_PRIOR_BIN_SLOPE * torch.arange(BIN_COUNT).repeat(4))
            class_branch[-1].bias.fill_(_SMALL_PRIOR_CLASS_BIAS)

    def forward(self, feature_maps: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Map [P3, P4, P5] to the `bins`, `logits`, `anchors` and `strides` of a `Prediction`."""
        box_maps, class_maps = (
            [
                branch(x).permute(0, 2, 3, 1)
                for branch, x in zip(branches, feature_maps, strict=True)
            ]
            for branches in (self.box_branches, self.class_branches)
        )
        # Reading the shapes of `feature_maps` instead would make ONNX Runtime copy each of them
        # to another memory layout.
        grids = [_build_anchor_grid(y, s) for y, s in zip(class_maps, STRIDES, strict=True)]
        grid = torch.cat(grids, 1).T
        bins = torch.cat([y.reshape(y.shape[0], -1, 4, BIN_COUNT) for y in box_maps], 1)
        logits = torch.cat([y.reshape(y.shape[0], -1, y.shape[3]) for y in class_maps], 1)
        return bins, logits, grid[:, :2], grid[:, 2:]


def _build_anchor_grid(class_map: Tensor, stride: int) -> Tensor:
    """Return 3×(H·W) rows of center x, center y and stride for an N×H×W×C `class_map`."""
    # Cumulative sums export as fewer ONNX nodes than a mesh grid does.
    steps = torch.full_like(class_map[:1, :, :, 0], stride, dtype=torch.float32)
    offset = stride / 2
    return torch.cat([steps.cumsum(2) - offset, steps.cumsum(1) - offset, steps]).reshape(3, -1)


def _build_box_branch(spec: ModelSpec, in_channels: int, p3_channels: int) -> nn.Sequential:
    use_lseam, activation = spec.head == "lseam", spec.activation
    channels = spec.box_width or (64 if use_lseam else max(64, p3_channels // 4))
    second_layer = (
        LSEAM(channels, activation) if use_lseam else Conv(channels, channels, 3, activation)
    )
    return nn.Sequential(
        Conv(in_channels, channels, 3, activation),
        second_layer,
        _build_output_conv(channels, 4 * BIN_COUNT, 1.0),
    )


def _build_class_branch(
    spec: ModelSpec, in_channels: int, p3_channels: int, class_count: int, stride: int
) -> nn.Sequential:
    use_lseam, activation = spec.head == "lseam", spec.activation
    channels = 64 if use_lseam else max(p3_channels, min(class_count, 100))

    def build_separable_conv(input_channels: int) -> list[nn.Module]:
        depthwise = build_depthwise_conv(input_channels, activation)
        return [depthwise, Conv(input_channels, channels, 1, activation)]

    layers: list[nn.Module]
    if use_lseam:
        layers = [*build_separable_conv(in_channels), LSEAM(channels, activation)]
    elif spec.family == "yolo11":
        layers = [*build_separable_conv(in_channels), *build_separable_conv(channels)]
    else:
        layers = [
            Conv(in_channels, channels, 3, activation),
            Conv(channels, channels, 3, activation),
        ]
    # The initial bias is the log prior of five objects in a 640×640 image.
    bias = math.log(5 / class_count / (640 / stride) ** 2)
    return nn.Sequential(*layers, _build_output_conv(channels, class_count, bias))


def _build_output_conv(in_channels: int, out_channels: int, bias: float) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, out_channels, 1)
    assert layer.bias is not None
    nn.init.constant_(layer.bias, bias)
    return layer
