"""The detection network, and its wrapper for inference and export."""

from torch import Tensor, nn

from insulens.config.spec import ModelSpec
from insulens.nn.backbones import TimmBackbone, YoloBackbone
from insulens.nn.csram import build_attention_block
from insulens.nn.head import Head, Prediction, decode_boxes
from insulens.nn.neck import Neck


class Network(nn.Module):
    """Backbone, neck, attention blocks and head, randomly initialized.

    Args:
        spec: The architecture.
        class_count: Number of classes.
    """

    def __init__(self, spec: ModelSpec, class_count: int) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = TimmBackbone(spec) if spec.backbone else YoloBackbone(spec)
        self.neck = Neck(spec, self.backbone.out_channels)
        self.attention_blocks = nn.ModuleList(
            build_attention_block(spec.attention, channels) for channels in self.neck.out_channels
        )
        self.head = Head(spec, self.neck.out_channels, class_count)

    def forward(self, images: Tensor) -> Prediction:
        """Run on N×3×H×W RGB `images` in [0, 1]. H and W must be multiples of 32."""
        feature_maps = self.backbone(images)
        bins, logits, anchors, strides = self.head(self.compute_head_inputs(feature_maps))
        return Prediction(bins, logits, anchors, strides, features=feature_maps[1])

    def compute_head_inputs(self, feature_maps: list[Tensor]) -> list[Tensor]:
        """Apply the neck and the attention blocks.

        Args:
            feature_maps: The backbone's three N×C×h×w maps, at strides 8, 16 and 32.

        Returns:
            Three maps of the same spatial sizes, with `neck.out_channels` channels.
        """
        neck_outputs = self.neck(feature_maps)
        return [block(x) for block, x in zip(self.attention_blocks, neck_outputs, strict=True)]


def normalize_canvases(canvases: Tensor) -> Tensor:
    """Convert canvases to the input of a `Network`.

    Args:
        canvases: N×H×W×3 uint8 RGB.

    Returns:
        N×3×H×W float32 in [0, 1], in the channels-last memory format.
    """
    return canvases.permute(0, 3, 1, 2).float() / 255


class InferenceNetwork(nn.Module):
    """`network` with input normalization and output decoding."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, canvases: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Run on N×H×W×3 uint8 RGB `canvases`.

        Returns:
            N×A×4 xyxy boxes in canvas pixels, N×A×class_count scores in [0, 1], and the
            backbone's N×C×(H/16)×(W/16) feature map.
        """
        bins, logits, anchors, strides, features = self.network(normalize_canvases(canvases))
        return decode_boxes(bins, anchors, strides), logits.sigmoid(), features
