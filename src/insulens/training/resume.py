"""Validation that a command resumes the training run that its output directory contains."""

import hashlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from insulens.config.presets import PRESETS, apply_settings, flatten_recipe
from insulens.core.model_card import BUNDLED_MODEL_DIRECTORY
from insulens.system.errors import InsulensError
from insulens.training.checkpoint import TrainingState

logger = logging.getLogger(__name__)

_BUNDLED_MODEL_ID = "bundled"


def compute_model_id(path: Path) -> str:
    """Return the SHA-256 of the model file `path`, or "bundled" for the bundled model.

    The bundled model is identified by name because an upgrade replaces its file.
    """
    if path.resolve().parent == BUNDLED_MODEL_DIRECTORY.resolve():
        return _BUNDLED_MODEL_ID
    return hashlib.sha256(path.read_bytes()).hexdigest()


def validate_resume(
    directory: Path, stored: TrainingState, requested: TrainingState, settings: Mapping[str, Any]
) -> None:
    """Raise InsulensError if the command contradicts the training run in `directory`.

    A run resumes with `stored.recipe`, so a later change to a preset is not a conflict.

    Args:
        directory: The output directory, for messages.
        stored: The state of the checkpoint in `directory`.
        requested: The initial state of a new run of the same command.
        settings: The recipe fields that the command sets explicitly.
    """
    conflicts = list(_find_recipe_conflicts(stored, requested, settings))
    if stored.dataset_fingerprint != requested.dataset_fingerprint:
        conflicts.append("different photos or labels")
    model_ids = {stored.start_model_id, requested.start_model_id}
    has_different_ids = len(model_ids) > 1
    # A hash of an earlier bundled model cannot be verified once its file is replaced. Accepting it
    # is safe: resuming reads all weights from the checkpoint and none from the start model.
    is_unverifiable = (
        stored.is_start_model_ambiguous and _BUNDLED_MODEL_ID in model_ids and None not in model_ids
    )
    if has_different_ids and not is_unverifiable:
        conflicts.append("a different start model")
    if conflicts:
        raise InsulensError(
            f"{directory} contains a training run with {', '.join(conflicts)}: "
            "repeat its command to resume it, or use a new output directory"
        )
    if has_different_ids:
        logger.warning(
            "The checkpoint in %s is from an earlier release, so --start cannot be verified: "
            "using the checkpoint's weights",
            directory,
        )


def _find_recipe_conflicts(
    stored: TrainingState, requested: TrainingState, settings: Mapping[str, Any]
) -> Iterator[str]:
    if stored.preset:
        if stored.preset != requested.preset:
            yield f"preset {stored.preset} instead of {requested.preset}"
            return
    elif _has_different_architecture(stored, requested):
        yield f"a different architecture from preset {requested.preset}"
        return
    stored_fields = flatten_recipe(stored.recipe)
    for key, value in flatten_recipe(apply_settings(stored.recipe, settings)).items():
        if value != stored_fields[key]:
            yield f"{key} {stored_fields[key]} instead of {value}"


def _has_different_architecture(stored: TrainingState, requested: TrainingState) -> bool:
    """Detect a preset conflict with a checkpoint that does not store the name of its preset."""
    if stored.recipe.model == requested.recipe.model:
        return False
    # The architecture of a paper's preset is fixed, and that of "default" may change in a release.
    paper_models = [recipe.model for name, recipe in PRESETS.items() if name != "default"]
    return requested.preset != "default" or stored.recipe.model in paper_models
