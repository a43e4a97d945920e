"""Named training recipes, and overrides by dotted key."""

import difflib
from collections.abc import Mapping
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from insulens.config.recipe import AugmentationConfig, Recipe, Schedule
from insulens.config.spec import LossSpec, ModelSpec
from insulens.system.errors import InsulensError

_LID_PAPER_SCHEDULE = Schedule(batch_size=24)
_CSRAM_PAPER_SCHEDULE = Schedule(
    batch_size=8, lr_curve="cosine", frozen_fraction=1 / 6, frozen_batch_size=16
)

_DEFAULT_RECIPE = Recipe(
    model=ModelSpec(
        backbone="timm/mobilenetv4_conv_small.e2400_r224_in1k",
        neck_widths=(64, 96, 128),
        box_width=32,
        activation="relu",
    ),
    loss=LossSpec(box="focal-wiou", box_gain=5.0, class_gain=1.0, dfl_gain=1.0),
    augmentation=AugmentationConfig(
        kind="closeups",
        size=384,
        overview_probability=0.25,
        synthetic_probability=0.2,
        weather_probability=0.3,
        defocus_probability=0.2,
        contrast_normalization_probability=0.85,
        copy_paste_probability=0.9,
        camera_probability=0.3,
        magnification_probability=0.25,
        occlusion_probability=0.15,
        hue=0.03,
        saturation=0.5,
        value=0.25,
    ),
    schedule=Schedule(
        epochs=120,
        batch_size=12,
        nominal_batch_size=12,
        optimizer="muon",
        learning_rate=3e-3,
        backbone_lr_factor=0.3,
        momentum=0.9,
        weight_decay=0.05,
        warmup_epochs=1,
        ema_decay=0.998,
        frozen_stem=True,
        max_validation_count=6,
        keep="last",
    ),
)

PRESETS = {
    "default": _DEFAULT_RECIPE,
    "large": replace(
        _DEFAULT_RECIPE,
        model=ModelSpec(
            backbone="timm/convnext_tiny.in12k_ft_in1k",
            backbone_stride=16,
            drop_path=0.15,
            neck_widths=(96, 128, 128),
            box_width=64,
            activation="relu",
        ),
        schedule=replace(
            _DEFAULT_RECIPE.schedule,
            batch_size=32,
            nominal_batch_size=32,
            learning_rate=2e-3,
            backbone_lr_factor=0.06,
            warmup_epochs=3,
            ema_decay=0.999,
            frozen_stem=False,
        ),
    ),
    "lid-yolo": Recipe(
        model=ModelSpec(bottleneck="cdgc", head="lseam"),
        loss=LossSpec(box="nwd-mpdiou"),
        schedule=_LID_PAPER_SCHEDULE,
    ),
    "yolo11n": Recipe(schedule=_LID_PAPER_SCHEDULE),
    "yolo11s": Recipe(model=ModelSpec(scale="s"), schedule=_LID_PAPER_SCHEDULE),
    "csram-yolo": Recipe(
        model=ModelSpec(family="yolov8", downsampling="spd", attention="csram"),
        loss=LossSpec(box="focal-wiou"),
        schedule=_CSRAM_PAPER_SCHEDULE,
    ),
    "yolov8n": Recipe(model=ModelSpec(family="yolov8"), schedule=_CSRAM_PAPER_SCHEDULE),
    "yolov8s": Recipe(model=ModelSpec(family="yolov8", scale="s"), schedule=_CSRAM_PAPER_SCHEDULE),
}
MAX_FINE_TUNING_PHOTO_COUNT = 200
"""On so few photos, a trainable backbone overfits and loses accuracy on its earlier data."""
_FINE_TUNING_SETTINGS = {"schedule.epochs": 30, "schedule.frozen": 1, "schedule.batch": 16}
_PER_CLASS_KEYS = ("roles", "views.balance")
"""The keys of the fields that map class names to values."""


def build_recipe(preset: str = "default", settings: Mapping[str, Any] | None = None) -> Recipe:
    """Return the recipe `PRESETS[preset]` with `settings` applied, as in `apply_settings`."""
    if preset not in PRESETS:
        raise InsulensError(f"unknown preset {preset!r}: use one of {', '.join(PRESETS)}")
    return apply_settings(PRESETS[preset], settings)


def build_fine_tuning_recipe(settings: Mapping[str, Any]) -> Recipe:
    """Return the `default` recipe for adapting a model to few photos, with `settings` applied."""
    recipe = build_recipe(settings=_FINE_TUNING_SETTINGS)
    batch_size = apply_settings(recipe, settings).schedule.batch_size
    return apply_settings(apply_settings(recipe, {"frozen_batch": batch_size}), settings)


def apply_settings(recipe: Recipe, settings: Mapping[str, Any] | None) -> Recipe:
    """Return a copy of `recipe` with `settings` applied.

    Args:
        recipe: The base recipe.
        settings: Values by dotted key, such as `schedule.rate`. The section may be omitted if the
            field name is unique. String values are parsed as YAML, except in free-text fields.

    Raises:
        InsulensError: A key is unknown or a value is invalid.
    """
    fields = flatten_recipe(recipe)
    for key, value in (settings or {}).items():
        mapping_key = next((name for name in _PER_CLASS_KEYS if key.startswith(f"{name}.")), None)
        if mapping_key:
            class_name = key.removeprefix(f"{mapping_key}.")
            fields[mapping_key] = {**fields[mapping_key], class_name: _parse_value(key, value)}
            continue
        key = _resolve_key(key, list(fields))
        if key.startswith("card.") or key in ("backbone_file", "teacher", "refiner"):
            fields[key] = value
        else:
            fields[key] = None if value == "null" else _parse_value(key, value)
    nested_fields: dict[str, Any] = {}
    for key, value in fields.items():
        section, _, name = key.rpartition(".")
        (nested_fields.setdefault(section, {}) if section else nested_fields)[name] = value
    try:
        return msgspec.convert(nested_fields, Recipe, strict=False)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`$.", "`")
        raise InsulensError(f"invalid setting ({cause}): correct its value") from None


def flatten_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return every field of `recipe` by its dotted `--set` key."""
    fields: dict[str, Any] = {}
    for section, value in msgspec.to_builtins(recipe).items():
        if isinstance(value, dict) and section not in _PER_CLASS_KEYS:
            fields |= {f"{section}.{name}": field_value for name, field_value in value.items()}
        else:
            fields[section] = value
    return fields


def _resolve_key(key: str, full_keys: list[str]) -> str:
    """Return the one element of `full_keys` that equals `key`, with or without its section."""
    matches = [full_key for full_key in full_keys if key in (full_key, full_key.rpartition(".")[2])]
    if len(matches) == 1:
        return matches[0]
    keys_by_name = {full_key.rpartition(".")[2]: full_key for full_key in full_keys}
    if similar_names := difflib.get_close_matches(key.rpartition(".")[2], keys_by_name, n=1):
        hint = f"did you mean {keys_by_name[similar_names[0]]}?"
    else:
        hint = f"use one of {', '.join(full_keys)}"
    raise InsulensError(f"unknown setting {key!r}: {hint}")


def _parse_value(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        # `BaseLoader` keeps scalars as strings, so the field's type determines the conversion
        # and a class named "no" does not become False.
        return yaml.load(value, yaml.BaseLoader)
    except yaml.YAMLError:
        raise InsulensError(f"invalid value {value!r} for {key}: use YAML syntax") from None
