"""Network architecture and loss hyperparameters, including the papers' ablation options."""

from typing import Annotated, Literal

import msgspec

BoxLoss = Literal[
    "iou", "giou", "ciou", "mpdiou", "nwd", "nwd-mpdiou", "wiou-v1", "wiou-v3", "focal-wiou"
]
Beta = Literal["iou", "half", "iou-squared", "iou-root"]


class ModelSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The network architecture."""

    family: Literal["yolo11", "yolov8"] = "yolo11"
    """Selects the blocks of the neck and head, and of the backbone if `backbone` is None."""
    backbone: str | None = None
    """The name of a timm model."""
    backbone_stride: Literal[16, 32] = 32
    """The stride after which a timm backbone is cut. Most of its weights are in the last stage."""
    drop_path: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    """The stochastic depth rate of a timm backbone."""
    scale: Literal["n", "s"] = "n"
    downsampling: Literal["conv", "spd", "spd-1x1"] = "conv"
    bottleneck: Literal["plain", "cdgc", "cdgc-plain-only"] = "plain"
    attention: Literal["none", "scconv", "csram", "scrm"] = "none"
    head: Literal["plain", "lseam"] = "plain"
    neck_widths: tuple[int, int, int] | None = None
    """Channel counts at strides 8, 16 and 32. Overrides the defaults of `scale`."""
    box_width: int | None = None
    """The channel count of the head's box branch. Overrides the default of `family`."""
    activation: Literal["silu", "relu"] = "silu"

    def __post_init__(self) -> None:
        if self.backbone and self.downsampling != "conv":
            raise ValueError(
                f"SPDConv requires the YOLO backbone, but backbone is {self.backbone!r}"
            )
        if any(
            width <= 0 or width % 32 for width in (*(self.neck_widths or ()), self.box_width or 32)
        ):
            raise ValueError("neck_widths and box_width must be positive multiples of 32")

    @property
    def width_multiplier(self) -> int:
        """The channel multiplier relative to scale `n`."""
        return 2 if self.scale == "s" else 1


class LossSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The box regression loss and the weights of the loss terms."""

    box: BoxLoss = "ciou"
    beta: Beta = "iou"
    """The function of IoU that weights NWD against MPDIoU in `nwd-mpdiou`."""
    alpha: float = 1.9
    delta: float = 3.0
    focus: float = 0.5
    """Focal-WIoU's exponent λ."""
    box_gain: float = 7.5
    class_gain: float = 0.5
    dfl_gain: float = 1.5
    widen_small: bool = True
    """Enlarge target boxes smaller than 16 px to 16 px for anchor assignment."""
