import numpy as np
import pytest

from insulens.core.detections import Detections
from insulens.core.model_card import DEFAULT_THRESHOLD, ModelCard, assign_roles
from insulens.evaluation.thresholds import choose_thresholds
from tests.evaluation.factories import CLASSES, build_sample

CARD = ModelCard(name="test", classes=CLASSES, roles=assign_roles(CLASSES))
BOX, BACKGROUND_BOX = [0, 0, 50, 50], [100, 100, 150, 150]


def build_pairs(label, scores, *, has_target=True, box=BOX):
    sample = build_sample([BOX], [label]) if has_target else build_sample()
    return [(sample, Detections.from_columns([box], [label], [score])) for score in scores]


def select_thresholds(pairs):
    return choose_thresholds(*zip(*pairs, strict=True), CARD)


def test_string_threshold_separates_true_and_false_positives():
    pairs = build_pairs("insulator", [0.8] * 20) + build_pairs(
        "insulator", [0.3] * 20, has_target=False
    )
    assert 0.35 < select_thresholds(pairs)["insulator"] < 0.7


def test_defect_without_false_positives_gets_minimum_threshold():
    assert select_thresholds(build_pairs("breakage", np.linspace(0.2, 0.9, 20)))["breakage"] == 0.05


def test_defect_with_full_recall_keeps_default_threshold():
    assert (
        select_thresholds(build_pairs("breakage", np.linspace(0.5, 0.9, 20)))["breakage"]
        == DEFAULT_THRESHOLD
    )


def test_defect_classes_share_false_positive_budget():
    noise = np.linspace(0.01, 0.6, 100)
    pairs = []
    for name in CLASSES[1:]:
        pairs += build_pairs(name, np.linspace(0.3, 0.9, 200)) + build_pairs(
            name, noise, has_target=False
        )
    thresholds = select_thresholds(pairs)
    assert 3 <= sum((noise >= thresholds[name]).sum() for name in CLASSES[1:]) <= 8


def test_precision_stays_above_half_without_healthy_photos():
    pairs = build_pairs("breakage", [0.8] * 10) + build_pairs(
        "breakage", [0.3] * 40, box=BACKGROUND_BOX
    )
    assert 0.3 < select_thresholds(pairs)["breakage"] < 0.45


def test_noisy_class_does_not_raise_other_thresholds():
    pairs = build_pairs("breakage", [0.2] * 10) + build_pairs(
        "flashover", [0.99] * 10, has_target=False
    )
    assert select_thresholds(pairs) == {
        "insulator": DEFAULT_THRESHOLD,
        "breakage": 0.05,
        "flashover": 0.8,
    }


@pytest.mark.parametrize("scores", [[0.9] * 2, [0.002] * 30])
def test_insufficient_data_gives_default_threshold(scores):
    assert set(select_thresholds(build_pairs("breakage", scores)).values()) == {DEFAULT_THRESHOLD}
