"""Advice at the end of a training run that is too short or has too few labels."""

from collections.abc import Iterator

from insulens.core.model_card import ModelCard
from insulens.data.dataset import count_boxes
from insulens.training.calibration import CalibrationData
from insulens.training.checkpoint import TrainingState

_MIN_TRAINING_BOXES, _MIN_VALIDATION_BOXES = 30, 10
_MIN_FINE_TUNING_STEPS, _MIN_STEPS = 100, 1500
_MIN_MAP_GAIN = 0.03
"""A gain between the last two validations that indicates a curve without a plateau."""


def diagnose_training(
    state: TrainingState, card: ModelCard, data: CalibrationData
) -> Iterator[str]:
    """Yield a message with the cause and the remedy for each weakness of a finished run."""
    scores = [record.map50 for record in state.history if record.map50 is not None]
    min_steps = _MIN_FINE_TUNING_STEPS if state.start_model_id else _MIN_STEPS
    hint = "train into a new directory with more --epochs or --minutes"
    if state.step_count < min_steps:
        hint += "" if state.start_model_id else ", or with --start bundled"
        yield (
            f"The model is undertrained: it had {state.step_count} optimizer steps and needs at "
            f"least {min_steps}: {hint}"
        )
    elif len(scores) > 1 and scores[-1] - max(scores[:-1]) >= _MIN_MAP_GAIN:
        yield (
            f"The model is probably undertrained: val mAP50 was still rising, from "
            f"{max(scores[:-1]):.3f} to {scores[-1]:.3f}: {hint}"
        )
    training_counts = count_boxes(data.training_samples, card.classes, skip_crowd=True)
    validation_counts = count_boxes(data.validation_samples, card.classes, skip_crowd=True)
    for name, validation_count in validation_counts.items():
        if training_counts[name] < _MIN_TRAINING_BOXES:
            yield (
                f"Class {name!r} has too few boxes to learn: {training_counts[name]} in train: "
                f"label at least {_MIN_TRAINING_BOXES}"
            )
        elif validation_count < _MIN_VALIDATION_BOXES:
            yield (
                f"Class {name!r} has too few boxes for a reliable AP and threshold: "
                f"{validation_count} in val: label at least {_MIN_VALIDATION_BOXES}"
            )
