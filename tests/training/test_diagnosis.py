from pathlib import Path

import numpy as np
import pytest

from insulens.config.recipe import Recipe
from insulens.core.model_card import ModelCard
from insulens.data.sample import Sample
from insulens.training.calibration import CalibrationData
from insulens.training.checkpoint import EpochRecord, TrainingState
from insulens.training.diagnosis import diagnose_training


@pytest.mark.parametrize(
    ("step_count", "start", "scores", "photo_counts", "expected"),
    [
        (5000, None, [0.7, 0.71], (50, 20), []),
        (25, None, [0.0], (50, 20), ["25 optimizer steps"]),
        (300, "bundled", [0.7, 0.71], (50, 20), []),
        (5000, None, [0.5, 0.6], (50, 20), ["still rising, from 0.500 to 0.600"]),
        (5000, None, [0.7], (8, 20), ["'rust' has too few boxes to learn: 8 in train"]),
        (5000, None, [0.7], (50, 3), ["3 in val"]),
    ],
)
def test_diagnosis_names_each_weakness(step_count, start, scores, photo_counts, expected):
    flags = np.zeros(1, bool)
    sample = Sample(Path("a.jpg"), 9, 9, np.zeros((1, 4)), np.array(["rust"]), flags, flags)
    state = TrainingState(
        recipe=Recipe(),
        dataset_fingerprint="",
        start_model_id=start,
        step_count=step_count,
        history=[EpochRecord(1, 0, 0, 0, 0, 0, score) for score in scores],
    )
    card = ModelCard(name="test", classes=("rust",), roles={"rust": "defect"})
    data = CalibrationData(*([sample] * count for count in photo_counts))
    messages = list(diagnose_training(state, card, data))
    assert len(messages) == len(expected)
    assert all(text in message for text, message in zip(expected, messages, strict=True))
