"""AP as pycocotools computes it, and precision and recall at the score threshold of maximum F1."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np

from insulens.core.boxes import Floats
from insulens.core.detections import Detections
from insulens.data.sample import Sample
from insulens.evaluation.metrics.average_precision import (
    compute_average_precision,
    compute_precision_recall,
)
from insulens.evaluation.metrics.matching import ClassMatches, match_detections

_SCORE_THRESHOLDS = np.linspace(0, 1, 1000)
_SMOOTHING_WINDOW = 101


class Metrics(msgspec.Struct, kw_only=True):
    """Fractions in [0, 1], which are None if `boxes`, the ground-truth box count, is 0."""

    map50: float | None = None
    map50_95: float | None = None
    precision: float | None = None
    recall: float | None = None
    boxes: int = 0


class DatasetMetrics(Metrics, kw_only=True):
    """The metrics by class, and their means over the classes that have ground-truth boxes."""

    classes: dict[str, Metrics]


def compute_metrics(
    samples: Sequence[Sample], predictions: Sequence[Detections], classes: Sequence[str]
) -> DatasetMetrics:
    """Compute AP, precision and recall.

    Args:
        samples: The annotated images.
        predictions: The detections of each sample, in pixels of the original image.
        classes: The class names to evaluate. Boxes with other labels are skipped.

    Returns:
        The metrics of each class, and their means.
    """
    return summarize_matches(match_detections(samples, predictions, classes))


def summarize_matches(class_matches: Mapping[str, ClassMatches]) -> DatasetMetrics:
    """Compute the metrics from the result of `match_detections`."""
    annotated = {name: matches for name, matches in class_matches.items() if matches.target_count}
    class_metrics = {name: Metrics() for name in class_matches}
    operating_points = _find_max_f1_point(list(annotated.values())).tolist()
    for (name, matches), (precision, recall) in zip(
        annotated.items(), operating_points, strict=True
    ):
        ap = compute_average_precision(matches)[0]
        class_metrics[name] = Metrics(
            map50=float(ap[0]),
            map50_95=float(ap.mean()),
            precision=precision,
            recall=recall,
            boxes=matches.target_count,
        )
    means = average_metrics(class_metrics.values())
    return DatasetMetrics(**msgspec.structs.asdict(means), classes=class_metrics)


def average_metrics(class_metrics: Iterable[Metrics]) -> Metrics:
    """Return the unweighted mean over the classes with ground-truth boxes; `boxes` is summed."""
    annotated = [metrics for metrics in class_metrics if metrics.boxes]
    if not annotated:
        return Metrics()
    rows = [(row.map50, row.map50_95, row.precision, row.recall) for row in annotated]
    map50, map50_95, precision, recall = np.array(rows).mean(axis=0).tolist()
    boxes = sum(metrics.boxes for metrics in annotated)
    return Metrics(map50=map50, map50_95=map50_95, precision=precision, recall=recall, boxes=boxes)


def _find_max_f1_point(class_matches: Sequence[ClassMatches]) -> Floats:
    """Return classes × (precision, recall) at the threshold that maximizes the smoothed mean F1."""
    curves = np.zeros((len(class_matches), 2, len(_SCORE_THRESHOLDS)))
    if not class_matches:
        return curves[:, :, 0]
    for curve, matches in zip(curves, class_matches, strict=True):
        scores, precision, recall = compute_precision_recall(matches)
        if len(scores):
            # A threshold cannot separate tied scores, so only the last of a tie is on the curve.
            # Above the highest score there is no detection, and the precision is defined as 0.
            is_last = np.append(np.diff(scores) != 0, True)
            curve[0] = np.interp(-_SCORE_THRESHOLDS, -scores[is_last], precision[is_last], left=0)
            curve[1] = np.interp(-_SCORE_THRESHOLDS, -scores[is_last], recall[is_last], left=0)
    f1 = (2 * curves.prod(axis=1) / np.maximum(curves.sum(axis=1), 1e-16)).mean(axis=0)
    padded_f1 = np.pad(f1, _SMOOTHING_WINDOW // 2, mode="edge")
    return curves[:, :, np.convolve(padded_f1, np.ones(_SMOOTHING_WINDOW), "valid").argmax()]
