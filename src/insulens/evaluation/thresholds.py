"""Per-class score thresholds, selected on the validation split."""

from collections.abc import Collection, Sequence

import numpy as np

from insulens.core.boxes import Floats
from insulens.core.detections import Detections
from insulens.core.model_card import DEFAULT_THRESHOLD, ModelCard
from insulens.data.sample import Sample
from insulens.evaluation.metrics.matching import (
    FALSE_POSITIVE,
    TRUE_POSITIVE,
    Bools,
    ClassMatches,
    match_detections,
)

MAX_FALSE_POSITIVES_PER_HEALTHY_PHOTO = 0.04
MIN_PRECISION = 0.5
_CANDIDATE_THRESHOLDS = np.arange(5, 81) / 100
_MIN_TARGET_COUNT = 5
_SMOOTHING_SCALE = 0.1
"""The scale of the sigmoid that smooths the counts, in logits, so that no single detection
determines a threshold."""


def choose_thresholds(
    samples: Sequence[Sample], predictions: Sequence[Detections], card: ModelCard
) -> dict[str, float]:
    """Select a score threshold for each class of `card`.

    Insulator strings and healthy states get the threshold of maximum F1. Each defect class gets
    the lowest threshold with a precision of at least `MIN_PRECISION`. The defect thresholds are
    then raised until their total is at most `MAX_FALSE_POSITIVES_PER_HEALTHY_PHOTO`. A class with
    fewer than 5 targets, or a defect class with full recall at `DEFAULT_THRESHOLD`, starts from
    `DEFAULT_THRESHOLD`.

    Args:
        samples: The validation images.
        predictions: The detections of each sample, not yet filtered by threshold.
        card: Provides the class names and their roles.

    Returns:
        A threshold in [0.05, 0.8] by class name.
    """
    class_matches = match_detections(samples, predictions, card.classes)
    defect_classes = card.get_classes_with_role("defect")
    indices = {
        name: _find_initial_index(matches, name in defect_classes)
        for name, matches in class_matches.items()
    }
    healthy_mask = get_healthy_photo_mask(samples, defect_classes)
    false_positives = {
        name: _count_above_thresholds(matches, healthy_mask[matches.image_indices])
        for name, matches in class_matches.items()
        if name in defect_classes
    }

    def count_false_positives(name: str) -> float:
        return false_positives[name][indices[name]]

    # Each iteration raises the threshold of the class with the most false positives.
    budget = MAX_FALSE_POSITIVES_PER_HEALTHY_PHOTO * healthy_mask.sum()
    max_index = len(_CANDIDATE_THRESHOLDS) - 1
    while sum(map(count_false_positives, defect_classes)) > budget:
        adjustable = [name for name in defect_classes if indices[name] < max_index]
        worst_class = max(adjustable, key=count_false_positives, default=None)
        if worst_class is None or count_false_positives(worst_class) <= budget / len(
            defect_classes
        ):
            break
        indices[worst_class] += 1
    return {name: float(_CANDIDATE_THRESHOLDS[index]) for name, index in indices.items()}


def get_healthy_photo_mask(samples: Sequence[Sample], defect_classes: Collection[str]) -> Bools:
    """Return a mask of the `samples` that have no ground-truth box of `defect_classes`."""
    names = set(defect_classes)
    return np.array([names.isdisjoint(sample.labels.tolist()) for sample in samples], dtype=bool)


def _find_initial_index(matches: ClassMatches, is_defect: bool) -> int:
    """Return an index into `_CANDIDATE_THRESHOLDS`, before the false-positive budget applies."""
    true_positives = _count_above_thresholds(matches, matches.match_types_50 == TRUE_POSITIVE)
    false_positives = _count_above_thresholds(matches, matches.match_types_50 == FALSE_POSITIVE)
    default_index = int(np.searchsorted(_CANDIDATE_THRESHOLDS, DEFAULT_THRESHOLD))
    if matches.target_count < _MIN_TARGET_COUNT or true_positives[0] < 0.5:
        return default_index
    detection_counts = true_positives + false_positives
    is_precise = (true_positives >= MIN_PRECISION * detection_counts) & (true_positives >= 0.5)
    if is_defect and is_precise.any():
        min_index = int(is_precise.argmax())
        # With full recall at the default, a lower threshold could only add false positives.
        has_full_recall = true_positives[default_index] > matches.target_count - 0.5
        return max(min_index, default_index) if has_full_recall else min_index
    f1 = 2 * true_positives / (detection_counts + matches.target_count)
    # On an F1 plateau, the lowest threshold has the highest recall on new images.
    return int((f1 >= f1.max() - 0.005).argmax())


def _count_above_thresholds(matches: ClassMatches, mask: Bools) -> Floats:
    """Return the smoothed count of the detections in `mask` above each candidate threshold."""
    counts, edges = np.histogram(matches.scores[mask], bins=1000, range=(0, 1))
    margins = _to_logits((edges[:-1] + edges[1:]) / 2) - _to_logits(_CANDIDATE_THRESHOLDS)[:, None]
    return (1 / (1 + np.exp(-margins / _SMOOTHING_SCALE))) @ counts


def _to_logits(scores: Floats) -> Floats:
    return np.log(scores / (1 - scores))
