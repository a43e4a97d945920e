"""Flag the errors that are more probably in the ground truth than in the model."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from insulens.evaluation.errors.classification import DetectionError

_CONFIDENT_QUANTILE = 0.25
"""A detection is confident if it outscores this fraction of its class's true positives."""
_MIN_TRUE_POSITIVES = 5
_MIN_RESPONSE_SCORE = 0.01
_MIN_RECALL, _HIGH_RECALL = 0.6, 0.85
"""The recall in a class that is required to overrule a label, and to deny its object."""
_MAX_OUTLINE_IOU = 0.35
"""A larger overlap is within the usual disagreement between two correct boxes."""


def flag_label_issues(
    errors: Sequence[DetectionError], true_positive_scores: Mapping[str, Sequence[float]]
) -> None:
    """Set the `label_issue` of each of `errors` in which the model is probably right.

    Args:
        errors: The errors at the card's thresholds.
        true_positive_scores: By class. A class with too few gives no evidence against a label.
    """
    confident_scores = {
        name: np.quantile(scores, _CONFIDENT_QUANTILE)
        for name, scores in true_positive_scores.items()
        if len(scores) >= _MIN_TRUE_POSITIVES
    }
    false_negative_counts = Counter(
        error.label for error in errors if error.kind == "missed" or error.is_correctable
    )
    recalls = {
        name: len(scores) / (len(scores) + false_negative_counts[name])
        for name, scores in true_positive_scores.items()
        if name in confident_scores
    }
    for error in errors:
        recall = recalls.get(error.predicted_label or error.label, 0)
        is_confident = error.score >= confident_scores.get(error.predicted_label or "", np.inf)
        contradicts_label = is_confident and error.is_correctable and recall >= _MIN_RECALL
        if error.kind == "false" and is_confident:
            error.label_issue = "a label may be missing"
        elif error.kind == "wrong_class" and contradicts_label:
            error.label_issue = "the label may have the wrong class"
        elif contradicts_label and (error.iou or 0) <= _MAX_OUTLINE_IOU:
            error.label_issue = "the label's box may be misplaced"
        elif (
            error.kind == "missed" and error.score < _MIN_RESPONSE_SCORE and recall >= _HIGH_RECALL
        ):
            error.label_issue = "the box may contain no such object"
