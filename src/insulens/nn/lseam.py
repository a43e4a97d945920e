"""LID-YOLO's LSEAM, a lightweight MultiSEAM (Yu et al. 2022).

For inputs of 224 px or less the stride-7 path of P5 is 1×1, so its BatchNorm cannot train with a
batch size of 1.
"""

from torch import Tensor, nn

from insulens.nn.blocks import Activation, Conv, Residual, build_depthwise_conv
from insulens.nn.csram import build_squeeze_mlp


class LSEAM(nn.Module):
    """Channel attention from the pooled outputs of three paths with strides 3, 5 and 7.

    Preserves the shape N×channels×H×W.
    """

    def __init__(self, channels: int, activation: Activation) -> None:
        super().__init__()
        self.paths = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels, channels, size, size, size // 2, groups=channels, bias=False),
                Conv(channels, channels, 1, activation),
                Residual(build_depthwise_conv(channels, activation)),
                Conv(channels, channels, 1, activation),
            )
            for size in (3, 5, 7)
        )
        self.gate = build_squeeze_mlp(channels)

    def forward(self, x: Tensor) -> Tensor:
        pooled_3, pooled_5, pooled_7 = (path(x).mean((2, 3)) for path in self.paths)
        return x * self.gate((pooled_3 + pooled_5 + pooled_7) / 3).sigmoid()[..., None, None]
