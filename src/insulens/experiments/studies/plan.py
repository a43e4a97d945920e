"""The rows to train, and `study.json`, which keeps all runs in a study directory comparable."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from insulens.config.presets import build_recipe, flatten_recipe
from insulens.experiments.studies.definitions import (
    HARD_CLASS_PLACEHOLDER,
    ROW_SPECS,
    RowSpec,
    Study,
)
from insulens.system.errors import InsulensError
from insulens.system.filesystem import write_json

FORMAT_VERSION = 1


class StudyPlan(msgspec.Struct, kw_only=True):
    """The content of `study.json`: the parameters that all runs in a study directory share."""

    format_version: int = FORMAT_VERSION
    dataset_fingerprint: str = msgspec.field(name="data")
    epochs: int | None
    minutes: float | None
    settings: dict[str, str]
    weather: bool


class PlannedRow(NamedTuple):
    """A row to train. Its runs are in `runs/{directory_name}/seed-N`."""

    directory_name: str
    preset: str
    settings: dict[str, str]


def select_rows(
    study: Study, row_keys: Collection[str], settings: dict[str, str], hard_class: str
) -> dict[str, PlannedRow]:
    """Return the rows to train, by label.

    Args:
        study: The study definition.
        row_keys: The keys of the rows to select. If empty, all rows are selected.
        settings: Recipe overrides for every row.
        hard_class: The value of `HARD_CLASS_PLACEHOLDER`.

    Raises:
        InsulensError: A key is unknown, or `settings` overrides a field that the study varies.
    """
    for key in row_keys:
        if key not in study.row_labels:
            raise InsulensError(f"unknown row {key!r}: use one of {', '.join(study.row_labels)}")
    specs = {key: _substitute_hard_class(ROW_SPECS[key], hard_class) for key in study.row_labels}
    _validate_settings(specs.values(), settings)
    return {
        label: PlannedRow(
            f"{key}-{quote(hard_class, safe='')}" if key == "balanced" else key,
            specs[key].preset,
            specs[key].settings | settings,
        )
        for key, label in study.row_labels.items()
        if key in row_keys or not row_keys
    }


def save_plan(output_directory: Path, plan: StudyPlan) -> None:
    """Write `plan`, or raise InsulensError if `output_directory` has runs of a different plan."""
    path = output_directory / "study.json"
    has_runs = any(output_directory.glob("runs/*/*/*.safetensors"))
    if path.exists() and (has_runs or (output_directory / "data").exists()):
        try:
            stored_plan = msgspec.json.decode(path.read_bytes(), type=StudyPlan)
        except msgspec.DecodeError:
            raise InsulensError(
                f"{path} is corrupt or has a newer format: use a new output directory"
            ) from None
        stored, requested = msgspec.to_builtins(stored_plan), msgspec.to_builtins(plan)
        if conflicts := [key for key in requested if stored[key] != requested[key]]:
            raise InsulensError(
                f"{output_directory} contains a study with different {' and '.join(conflicts)}: "
                "repeat its command (see study.json) to resume it, or use a new output directory"
            )
    write_json(path, plan)


def describe_plan(plan: StudyPlan, preset: str) -> str:
    """Return the table note that states how `plan` modifies the recipe of `preset`."""
    overrides = [f"{key}={value}" for key, value in plan.settings.items()]
    if plan.minutes:
        overrides.insert(0, f"minutes={plan.minutes:g}")
    elif plan.epochs:
        overrides.insert(0, f"epochs={plan.epochs}")
    overrides_text = f" and {', '.join(overrides)}" if overrides else ""
    weather_text = ", with a weather-augmented copy of every photo" if plan.weather else ""
    return f"Trained with preset {preset}{overrides_text}{weather_text}."


def _substitute_hard_class(spec: RowSpec, hard_class: str) -> RowSpec:
    settings = {
        key.replace(HARD_CLASS_PLACEHOLDER, hard_class): value
        for key, value in spec.settings.items()
    }
    return RowSpec(spec.preset, settings)


def _validate_settings(specs: Collection[RowSpec], settings: Mapping[str, str]) -> None:
    original_recipes, modified_recipes = (
        [flatten_recipe(build_recipe(spec.preset, {**spec.settings, **extra})) for spec in specs]
        for extra in ({}, settings)
    )
    for key in original_recipes[0]:
        original_values = [recipe[key] for recipe in original_recipes]
        is_varied = key == "seed" or any(value != original_values[0] for value in original_values)
        if is_varied and original_values != [recipe[key] for recipe in modified_recipes]:
            raise InsulensError(f"the study varies {key}: remove it from --set")
