"""The training recipe: every setting other than the dataset that affects the trained model.

A field's encoded name (`field(name=...)`) is its key in `--set`, `recipe.yaml` and checkpoints.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from insulens.config.spec import LossSpec, ModelSpec
from insulens.core.model_card import InferenceSizes, Role

Fraction = Annotated[float, Meta(ge=0, le=1)]
PositiveInt = Annotated[int, Meta(ge=1)]
PositiveFloat = Annotated[float, Meta(gt=0, lt=1e6)]
BatchSize = Annotated[int, Meta(ge=2, le=4096)]

_TTA_SCALES = (0.82, 1.08, 1.35, 0.94, 1.21, 0.7, 1.53, 1.0)
"""The multiple of `string_thickness` in each test-time augmentation pass. The first always runs."""


class AugmentationConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How training canvases are sampled and augmented."""

    kind: Literal["mosaic", "closeups"] = "mosaic"
    """`mosaic`: four whole photos, as in the papers. `closeups`: the views of `zoom` inference."""
    size: Annotated[int, Meta(ge=64, le=2048, multiple_of=32)] = 640
    """The canvas side, in pixels."""
    thickness_fraction: Annotated[float, Meta(ge=0.1, le=0.5)] = field(
        name="thickness", default=0.29
    )
    """The nominal thickness of an insulator string in a close-up, as a fraction of `size`."""
    no_mosaic_epochs: Annotated[int, Meta(ge=0)] = field(name="plain_epochs", default=10)
    """The number of final epochs without mosaics, limited to half of all epochs."""
    overview_probability: Fraction = field(name="overviews", default=0.5)
    """The probability that a `closeups` canvas contains a whole photo."""
    synthetic_probability: Fraction = field(name="drawn", default=0.0)
    """The probability of a synthetic close-up, if the data has `insulator` and `string_drop`."""
    weather_probability: Fraction = field(name="weather", default=0.0)
    defocus_probability: Fraction = field(name="defocus", default=0.0)
    contrast_normalization_probability: Fraction = field(name="levelled", default=0.0)
    """Per close-up. If it is nonzero, inference normalizes the contrast of zoom crops too."""
    copy_paste_probability: Fraction = field(name="marks", default=0.0)
    """The probability of pasting other photos' flashover marks on a damaged porcelain close-up."""
    camera_probability: Fraction = field(name="camera", default=0.0)
    """The probability, per close-up, of each of color mixing, downsampling and sharpening."""
    magnification_probability: Fraction = field(name="magnified", default=0.0)
    """The probability that a close-up is scaled by the size of its defect, not of its string."""
    occlusion_probability: Fraction = field(name="occlusion", default=0.0)
    """The probability of drawing a steel bar or a wire across a close-up."""
    replay_count: Annotated[int, Meta(ge=0, le=16)] = field(name="replays", default=0)
    """The number of earlier batches that are transformed on the device after each new batch."""
    hue: Fraction = 0.015
    saturation: Fraction = 0.7
    value: Fraction = 0.4
    class_weights: dict[str, PositiveFloat] = field(name="balance", default_factory=dict)
    """The relative sampling frequency, by class."""

    @property
    def inference_sizes(self) -> InferenceSizes:
        """The inference scales that match these training canvases."""
        size = self.size
        if self.kind == "mosaic":
            return InferenceSizes(whole=size, tile=size, overview=size)
        return InferenceSizes(
            whole=round(4 / 3 * size),
            tile=max(round(5 / 3 * size), 640),
            overview=round(7 / 6 * size),
            search=round(13 / 6 * size),
            zooms=tuple(round(scale * self.string_thickness) for scale in _TTA_SCALES),
            end_margin=0.4,
        )

    @property
    def string_thickness(self) -> float:
        """The nominal thickness of an insulator string in a close-up, in canvas pixels."""
        return self.thickness_fraction * self.size


class Schedule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The training duration, optimizer and validation settings."""

    epochs: PositiveInt = 300
    """An epoch has as many canvases as there are training photos."""
    minutes: PositiveFloat | None = None
    """A time budget. If set, it overrides `epochs`."""
    batch_size: BatchSize = field(name="batch", default=16)
    nominal_batch_size: PositiveInt = field(name="nominal_batch", default=64)
    """Gradients are accumulated over approximately this many canvases."""
    optimizer: Literal["sgd", "adamw", "muon"] = field(name="optimiser", default="sgd")
    learning_rate: PositiveFloat = field(name="rate", default=0.01)
    backbone_lr_factor: PositiveFloat = field(name="backbone_rate", default=1.0)
    """The multiple of `learning_rate` for a pretrained backbone."""
    final_lr_factor: Fraction = field(name="final_rate", default=0.01)
    """The multiple of `learning_rate` at the end of training."""
    lr_curve: Literal["linear", "cosine"] = field(name="curve", default="linear")
    momentum: Annotated[float, Meta(gt=0, lt=1)] = 0.937
    weight_decay: Fraction = field(name="decay", default=0.0005)
    warmup_epochs: Annotated[float, Meta(ge=0)] = 3.0
    ema_decay: Fraction = field(name="ema", default=0.9999)
    frozen_fraction: Fraction = field(name="frozen", default=0.0)
    """The initial fraction of training during which a pretrained backbone is frozen."""
    frozen_batch_size: BatchSize = field(name="frozen_batch", default=16)
    frozen_stem: bool = False
    """Freeze a pretrained timm backbone up to stride 4, its most expensive layers to train."""
    max_validation_count: PositiveInt = field(name="validations", default=300)
    """Validations are evenly spaced and run at the ends of epochs."""
    keep: Literal["best", "last"] = "best"
    """Save the weights with the highest validation mAP50-95, or the final weights."""
    patience: PositiveInt = 100
    """If `keep` is `best`, stop early after this many epochs without improvement."""
    mixed_precision: bool = field(name="mixed", default=True)
    """Use bfloat16 autocast if the GPU or CPU supports it."""
    compile: bool = True
    """On one GPU, replay the forward and backward pass as a CUDA graph."""


class CardMetadata(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Free text that is copied to the `ModelCard` fields of the same names."""

    name: str = ""
    data: str = ""
    terms: str = ""
    limitations: str = field(name="never_seen", default="")


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The complete training configuration."""

    model: ModelSpec = ModelSpec()
    loss: LossSpec = LossSpec()
    augmentation: AugmentationConfig = field(name="views", default=AugmentationConfig())
    schedule: Schedule = Schedule()
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    pretrained: bool = True
    """Initialize a timm backbone from its published weights."""
    backbone_file: str | None = None
    """A local file with the pretrained weights, which avoids the download."""
    head_prior: Literal["yolo", "small"] = "yolo"
    """The head's initial biases without a start model. See `Head.set_small_object_prior`."""
    teacher: str | None = None
    """A trained model with the same classes, whose predictions are additional soft targets."""
    refiner: str | None = None
    """A trained model with the same classes, which `model.onnx` runs on its candidate defects."""
    roles: dict[str, Role] = {}
    card: CardMetadata = CardMetadata()
