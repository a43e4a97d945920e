"""Backbones. Each maps N×3×H×W RGB in [0, 1] to the feature maps P3, P4 and P5, which have
strides 8, 16 and 32 and the channel counts in `out_channels`.
"""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from insulens.config.spec import ModelSpec
from insulens.nn.blocks import C2PSA, SPPF, Conv, build_spd_conv
from insulens.nn.stages import build_c2f, build_c3k2
from insulens.system.errors import InsulensError

logger = logging.getLogger(__name__)


class YoloBackbone(nn.Module):
    """The backbone of `spec.family`: YOLOv8's or YOLO11's."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        stem_channels = 16 * spec.width_multiplier

        def build_downsampler(in_channels: int, out_channels: int) -> Conv:
            if spec.downsampling == "conv":
                return Conv(in_channels, out_channels, 3, spec.activation, stride=2)
            kernel_size = 3 if spec.downsampling == "spd" else 1
            return build_spd_conv(in_channels, out_channels, kernel_size, spec.activation)

        # The input and output channel counts of the stages at strides 4, 8, 16 and 32.
        inputs = tuple(factor * stem_channels for factor in (2, 4, 8, 16))
        final_blocks: list[nn.Module] = [SPPF(inputs[3], spec.activation)]
        if spec.family == "yolov8":
            outputs = inputs
            stages = [
                build_c2f(spec, channels, channels, unit_count, residual=True)
                for channels, unit_count in zip(inputs, (1, 2, 2, 1), strict=True)
            ]
        else:
            outputs = tuple(factor * stem_channels for factor in (4, 8, 8, 16))
            final_blocks.append(C2PSA(outputs[3], spec.activation))
            stages = [
                build_c3k2(spec, channels, outputs[index], channels // 2, use_c3k=index > 1)
                for index, channels in enumerate(inputs)
            ]
        self.stem = nn.Sequential(
            build_downsampler(3, stem_channels),
            build_downsampler(stem_channels, inputs[0]),
            stages[0],
        )
        self.p3 = nn.Sequential(build_downsampler(outputs[0], inputs[1]), stages[1])
        self.p4 = nn.Sequential(build_downsampler(outputs[1], inputs[2]), stages[2])
        self.p5 = nn.Sequential(build_downsampler(outputs[2], inputs[3]), stages[3], *final_blocks)
        self.out_channels = outputs[1:]

    def forward(self, x: Tensor) -> list[Tensor]:
        p3 = self.p3(self.stem(x))
        p4 = self.p4(p3)
        return [p3, p4, self.p5(p4)]


class TimmBackbone(nn.Module):
    """The timm model `spec.backbone` without its classifier, with the model's input normalization.

    The weights are random until `load_pretrained` is called.
    """

    input_scale: Tensor
    input_offset: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        assert spec.backbone
        self.name = spec.backbone.removeprefix("timm/")
        self._options: dict[str, Any] = {"drop_path_rate": spec.drop_path} if spec.drop_path else {}
        self.body = self._create_body()
        config = self.body.pretrained_cfg
        mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
        self.register_buffer("input_scale", 1 / std, persistent=False)
        self.register_buffer("input_offset", -mean / std, persistent=False)
        strides = self.body.feature_info.reduction()
        required_strides = [stride for stride in (8, 16, 32) if stride <= spec.backbone_stride]
        if not set(required_strides) <= set(strides):
            raise InsulensError(
                f"model.backbone={spec.backbone} has feature maps at strides {strides}: choose a "
                "backbone with strides 8, 16 and 32"
            )
        self.feature_indices = [strides.index(stride) for stride in required_strides]
        self.output_norms = nn.ModuleList()
        if spec.backbone_stride < 32:
            self._options["out_indices"] = tuple(range(self.feature_indices[-1] + 1))
            self.body = self._create_body()
            # An inner stage's activations can be hundreds of times larger than the neck expects.
            channel_counts = self.body.feature_info.channels()
            self.output_norms.extend(
                nn.BatchNorm2d(channel_counts[index]) for index in self.feature_indices
            )
        with torch.no_grad():
            self.out_channels = tuple(y.shape[1] for y in self.eval()(torch.zeros(1, 3, 64, 64)))
        self.train()

    def forward(self, x: Tensor) -> list[Tensor]:
        all_maps = self.body(x * self.input_scale + self.input_offset)
        feature_maps = [all_maps[index] for index in self.feature_indices]
        if not self.output_norms:
            return feature_maps
        p3, p4 = (norm(y) for norm, y in zip(self.output_norms, feature_maps, strict=True))
        return [p3, p4, nn.functional.max_pool2d(p4, 2)]

    def find_stem_layers(self) -> list[nn.Module]:
        """Return the layers with parameters that compute the feature maps of strides below 8."""
        strides = self.body.feature_info.reduction()
        stem_indices = [index for index, stride in enumerate(strides) if stride < 8]
        if not stem_indices:
            return []
        layers = [layer for layer in self.body.modules() if list(layer.parameters(recurse=False))]
        weights = [next(layer.parameters()) for layer in layers]
        output = self.body.eval()(self.input_scale.new_zeros(1, 3, 64, 64))[stem_indices[-1]]
        self.body.train(self.training)
        # Layer names differ between architectures, so autograd finds what `output` depends on.
        gradients = torch.autograd.grad(output.sum(), weights, allow_unused=True)
        return [
            layer for layer, gradient in zip(layers, gradients, strict=True) if gradient is not None
        ]

    def load_pretrained(self, weights_path: Path | None = None) -> None:
        """Load the model's pretrained weights.

        Args:
            weights_path: A local weights file. None uses the Hugging Face Hub's cache, and
                downloads the file if it is not cached.
        """
        weights_path = weights_path or self._fetch_weights()
        if not weights_path.is_file():
            raise InsulensError(
                f"{weights_path} does not exist: set backbone_file to the backbone's weights file"
            )
        # timm warns about the classifier's unused keys, which `features_only` drops on purpose.
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
        pretrained_body = self._create_body(
            pretrained=True, pretrained_cfg_overlay={"file": str(weights_path)}
        )
        self.body.load_state_dict(pretrained_body.state_dict())

    def _create_body(self, **options: Any) -> Any:
        import timm
        from safetensors import SafetensorError
        from timm.models.mobilenetv3 import MobileNetV3Features

        try:
            body: Any = timm.create_model(self.name, features_only=True, **self._options, **options)
        except (RuntimeError, SafetensorError) as error:
            cause = str(error).splitlines()[0]
            raise InsulensError(
                f"timm cannot build {self.name} ({cause}): check model.backbone and its weights"
            ) from error
        # The last MobileNet block is a wide 1×1 convolution that only the classifier needs.
        if isinstance(body, MobileNetV3Features):
            blocks: Any = body.blocks
            if len(blocks[-1]) == 1:
                blocks[-1] = nn.Identity()
        return body

    def _fetch_weights(self) -> Path:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        repository = self.body.pretrained_cfg.get("hf_hub_id")
        hint = "pass its weights with --set backbone_file=FILE, or use --set pretrained=false"
        if not repository:
            raise InsulensError(f"{self.name} has no published weights: {hint}")
        cached_path = try_to_load_from_cache(repository, "model.safetensors")
        if isinstance(cached_path, str):
            return Path(cached_path)
        logger.info("Fetching the pretrained backbone %s from huggingface.co", repository)
        try:
            return Path(hf_hub_download(repository, "model.safetensors"))
        except OSError as error:
            raise InsulensError(f"{repository} could not be fetched: {hint}") from error
