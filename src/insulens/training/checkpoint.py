"""The checkpoint: one atomically replaced file from which a training run resumes exactly."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import field

from insulens.config.recipe import Recipe
from insulens.nn.weights import migrate_state_dict, read_header, read_tensors, write_tensors
from insulens.system.errors import InsulensError

CHECKPOINT_FILENAME = "checkpoint.safetensors"
FORMAT_VERSION = 3
_HEADER_KEY = "insulens_checkpoint"


class EpochRecord(msgspec.Struct):
    """A row of `history.csv`. The mAP fields are None for an epoch without validation."""

    epoch: int
    minutes: float
    learning_rate: float = field(name="rate")
    box_loss: float
    class_loss: float
    dfl_loss: float
    map50: float | None = None
    map50_95: float | None = None


class TrainingState(msgspec.Struct, kw_only=True):
    """The non-tensor state of a training run, stored as JSON in the checkpoint's header."""

    format_version: int = FORMAT_VERSION
    recipe: Recipe
    preset: str | None = None
    """The name of the preset. None if the run began in format version 1 or 2."""
    dataset_fingerprint: str = field(name="data")
    start_model_id: str | None = field(default=None, name="start")
    """The ID of the `start` model; see `resume.compute_model_id`."""
    is_start_model_ambiguous: bool = False
    """True if the run began in format version 1 or 2, where either a SHA-256 or "bundled" may
    identify a bundled model or a copy of one."""
    sample_count: int = field(default=0, name="seen")
    """The number of canvases processed, summed over all ranks."""
    step_count: int = field(default=0, name="steps")
    elapsed_seconds: float = field(default=0, name="seconds")
    validation_seconds: list[float] = field(default_factory=list, name="validating")
    """The duration of each validation."""
    history: list[EpochRecord] = []
    best_epoch: EpochRecord | None = field(default=None, name="best")
    unreadable: dict[str, str] = {}
    """The error message of each excluded photo, by path."""
    is_trained: bool = field(default=False, name="trained")
    """True after the last optimizer step."""
    is_finished: bool = field(default=False, name="finished")
    """True after the model files have been written."""


def save_checkpoint(directory: Path, state: TrainingState, modules: Mapping[str, Any]) -> None:
    """Write `state` and the state dict of each of `modules`, with its name as the key prefix."""
    tensors = {
        f"{name}/{key}": tensor
        for name, module in modules.items()
        for key, tensor in module.state_dict().items()
    }
    header = {_HEADER_KEY: msgspec.json.encode(state).decode()}
    write_tensors(directory / CHECKPOINT_FILENAME, tensors, header)


def restore_checkpoint(directory: Path, modules: Mapping[str, Any]) -> None:
    """Load the state dict of each of `modules` from the checkpoint in `directory`."""
    tensors = read_tensors(directory / CHECKPOINT_FILENAME)
    for name, module in modules.items():
        prefix = f"{name}/"
        state_dict = {
            key.removeprefix(prefix): tensor
            for key, tensor in tensors.items()
            if key.startswith(prefix)
        }
        module.load_state_dict(migrate_state_dict(state_dict))


def read_training_state(directory: Path) -> TrainingState | None:
    """Return the state of the checkpoint in `directory`, or None if there is no checkpoint."""
    path = directory / CHECKPOINT_FILENAME
    if not path.exists():
        return None
    fields = msgspec.json.decode(read_header(path)[_HEADER_KEY])
    version = fields["format_version"]
    if version > FORMAT_VERSION:
        raise InsulensError(
            f"{path} has format version {version}, and the highest supported version is "
            f"{FORMAT_VERSION}: upgrade insulens"
        )
    if version < 3:
        fields["is_start_model_ambiguous"] = True
    return msgspec.convert(fields | {"format_version": FORMAT_VERSION}, TrainingState)
