"""The path aggregation neck: a top-down pass, then a bottom-up pass."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from insulens.config.spec import ModelSpec
from insulens.nn.blocks import Conv
from insulens.nn.stages import build_c2f, build_c3k2


class Neck(nn.Module):
    """Fuses the backbone's feature maps P3, P4 and P5, at strides 8, 16 and 32.

    Args:
        spec: Selects the stage type and `out_channels`.
        backbone_channels: Channel counts of the three input maps.
    """

    def __init__(self, spec: ModelSpec, backbone_channels: Sequence[int]) -> None:
        super().__init__()
        self.out_channels = spec.neck_widths or tuple(
            channels * spec.width_multiplier for channels in (64, 128, 256)
        )
        p3_channels, p4_channels, p5_channels = self.out_channels

        def build_stage(in_channels: int, out_channels: int, use_c3k: bool = False) -> nn.Module:
            if spec.family == "yolov8":
                return build_c2f(spec, in_channels, out_channels, 1, residual=False)
            return build_c3k2(spec, in_channels, out_channels, out_channels // 2, use_c3k)

        self.top_down_p4 = build_stage(backbone_channels[2] + backbone_channels[1], p4_channels)
        self.p3 = build_stage(p4_channels + backbone_channels[0], p3_channels)
        self.downsample_p3 = Conv(p3_channels, p3_channels, 3, spec.activation, stride=2)
        self.p4 = build_stage(p3_channels + p4_channels, p4_channels)
        self.downsample_p4 = Conv(p4_channels, p4_channels, 3, spec.activation, stride=2)
        self.p5 = build_stage(p4_channels + backbone_channels[2], p5_channels, use_c3k=True)

    def forward(self, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        """Return three maps with the spatial sizes of `feature_maps` and `out_channels`."""
        c3, c4, c5 = feature_maps
        top_down_p4 = self.top_down_p4(torch.cat([F.interpolate(c5, scale_factor=2), c4], 1))
        p3 = self.p3(torch.cat([F.interpolate(top_down_p4, scale_factor=2), c3], 1))
        p4 = self.p4(torch.cat([self.downsample_p3(p3), top_down_p4], 1))
        return [p3, p4, self.p5(torch.cat([self.downsample_p4(p4), c5], 1))]
