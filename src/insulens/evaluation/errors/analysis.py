"""The errors of a model at its score thresholds, and the probable label errors among them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from insulens.core.boxes import Rect, compute_iou, convert_to_rect
from insulens.core.detections import Detections
from insulens.data.sample import Sample
from insulens.evaluation.errors.classification import (
    BACKGROUND_IOU,
    ERROR_KINDS,
    DetectionError,
    ErrorKind,
    ImageErrors,
    classify_errors,
)
from insulens.evaluation.errors.costs import compute_error_costs
from insulens.evaluation.errors.label_issues import flag_label_issues
from insulens.evaluation.evaluator import ErrorMetrics, Evaluator


@dataclass(frozen=True, slots=True)
class ErrorAnalysis:
    errors: list[DetectionError]
    """Defects first; missed targets by ascending score, then the rest by descending score."""
    metrics: dict[str, dict[ErrorKind, ErrorMetrics]]
    """By class, then by kind."""


def analyze_errors(evaluator: Evaluator) -> ErrorAnalysis:
    """Classify the errors of `evaluator`, except in its excluded classes."""
    card, classes = evaluator.predictions.card, evaluator.included_classes
    unreadable = set(evaluator.predictions.unreadable_samples)
    unfiltered: list[ImageErrors] = []
    errors: list[DetectionError] = []
    true_positive_scores: dict[str, list[float]] = defaultdict(list)
    for sample, detections in zip(
        evaluator.split.samples, evaluator.predictions.detections, strict=True
    ):
        unfiltered.append(classify_errors(sample, detections, classes))
        thresholds = [card.get_threshold(label) for label in detections.labels.tolist()]
        image = classify_errors(sample, detections[detections.scores >= thresholds], classes)
        errors += _iter_errors(sample, image, detections)
        matched = image.detections[image.kinds == ""]
        for label, score in zip(matched.labels.tolist(), matched.scores.tolist(), strict=True):
            true_positive_scores[label].append(score)
    readable_errors = [error for error in errors if error.sample not in unreadable]
    flag_label_issues(readable_errors, true_positive_scores)
    errors.sort(
        key=lambda error: (
            error.label not in evaluator.defect_classes,
            error.kind != "missed",
            error.score if error.kind == "missed" else -error.score,
        )
    )
    costs = compute_error_costs(unfiltered)
    counts = Counter((error.label, error.kind) for error in errors)
    metrics = {
        name: {
            kind: ErrorMetrics(counts[name, kind], costs.get(name, {}).get(kind))
            for kind in ERROR_KINDS
        }
        for name in classes
    }
    return ErrorAnalysis(errors, metrics)


def _iter_errors(
    sample: Sample, image: ImageErrors, unfiltered: Detections
) -> Iterator[DetectionError]:
    targets, detections = image.sample, image.detections

    def get_target(index: int) -> tuple[str, Rect]:
        return str(targets.labels[index]), convert_to_rect(targets.boxes[index])

    for row in np.flatnonzero(image.kinds != ""):
        index = image.target_indices[row]
        target_label, target_box = get_target(index) if index >= 0 else (None, None)
        prediction = str(detections.labels[row]), convert_to_rect(detections.boxes[row])
        kind, score = image.kinds[row].item(), float(detections.scores[row])
        is_correctable = bool(image.is_correctable[row])
        yield DetectionError(
            kind, sample, target_label, target_box, *prediction, score, is_correctable
        )
    for index in np.flatnonzero(image.is_missed).tolist():
        ious = compute_iou(unfiltered.boxes, targets.boxes[index : index + 1])[:, 0]
        is_near = (ious >= BACKGROUND_IOU) & (unfiltered.labels == targets.labels[index])
        score = float(unfiltered.scores[is_near].max(initial=0))
        yield DetectionError("missed", sample, *get_target(index), None, None, score)
