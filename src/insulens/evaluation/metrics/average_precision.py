"""The precision-recall curve and the average precision (AP) of one class."""

import numpy as np

from insulens.core.boxes import Floats
from insulens.evaluation.metrics.matching import (
    IGNORED,
    IOU_THRESHOLDS,
    TRUE_POSITIVE,
    ClassMatches,
    Ints,
)

RECALL_THRESHOLDS = np.linspace(0, 1, 101)
_MAX_CHUNK_ELEMENTS = 1_000_000


def compute_average_precision(
    matches: ClassMatches, area_index: int = 0, weights: Ints | None = None
) -> Floats:
    """Compute COCO's 101-point AP at each IoU threshold.

    Args:
        matches: The matches of one class.
        area_index: An index into `AREA_RANGES`.
        weights: B × images: the multiplicity of each image in each of B bootstrap samples.
            The default is B = 1, with every image once.

    Returns:
        B × IOU_THRESHOLDS, in [0, 1]. A row is NaN if its bootstrap sample has no target.
    """
    target_images = matches.target_image_indices[matches.target_mask[area_index]]
    if weights is None:
        max_index = max(matches.image_indices.max(initial=0), target_images.max(initial=0))
        weights = np.ones((1, max_index + 1), np.int8)
    indices_by_iou = [
        (np.flatnonzero(match_types == TRUE_POSITIVE), np.flatnonzero(match_types == IGNORED))
        for match_types in matches.match_types[area_index]
    ]
    ap = np.empty((len(weights), len(indices_by_iou)))
    chunk_size = max(_MAX_CHUNK_ELEMENTS // (len(matches.scores) + len(target_images) + 1), 1)
    for start in range(0, len(weights), chunk_size):
        chunk = slice(start, start + chunk_size)
        target_counts = weights[chunk].take(target_images, axis=1).sum(axis=1, keepdims=True)
        detection_weights = weights[chunk].take(matches.image_indices, axis=1)
        cumulative_weights = detection_weights.cumsum(axis=1, dtype=np.int32)
        # Precision has its local maxima at true positives, so only those points are computed.
        for iou_index, (positive_indices, ignored_indices) in enumerate(indices_by_iou):
            true_positives = detection_weights.take(positive_indices, axis=1).cumsum(axis=1)
            detection_counts = cumulative_weights.take(positive_indices, axis=1)
            if len(ignored_indices):
                ignored_weights = detection_weights.take(ignored_indices, axis=1)
                ignored_counts = np.pad(ignored_weights, ((0, 0), (1, 0))).cumsum(axis=1)
                columns = np.searchsorted(ignored_indices, positive_indices)
                detection_counts -= ignored_counts[:, columns]
            recall = true_positives / np.maximum(target_counts, 1)
            precision = _compute_envelope(true_positives / np.maximum(detection_counts, 1))
            widths = np.diff(np.searchsorted(RECALL_THRESHOLDS, recall, side="right"), prepend=0)
            ap[chunk, iou_index] = (precision * widths).sum(axis=1) / len(RECALL_THRESHOLDS)
        ap[chunk][target_counts[:, 0] == 0] = np.nan
    return ap


def compute_precision_recall(matches: ClassMatches) -> tuple[Floats, Floats, Floats]:
    """Return (scores, precision, recall) at IoU 0.5, by descending score.

    There is one element per detection that is not ignored, with its score as the threshold.
    """
    keep_mask = matches.match_types_50 != IGNORED
    true_positives = np.cumsum(matches.match_types_50[keep_mask] == TRUE_POSITIVE)
    precision = true_positives / np.arange(1, len(true_positives) + 1)
    return matches.scores[keep_mask], precision, true_positives / max(matches.target_count, 1)


def interpolate_precision(matches: ClassMatches) -> Floats:
    """Return the precision at each of `RECALL_THRESHOLDS`, at IoU 0.5. Its mean is AP50."""
    _, precision, recall = compute_precision_recall(matches)
    return sample_precision_curve(precision, recall)


def sample_precision_curve(precision: Floats, recall: Floats) -> Floats:
    """Return the maximum `precision` at or beyond each of `RECALL_THRESHOLDS`."""
    return np.append(_compute_envelope(precision), 0)[np.searchsorted(recall, RECALL_THRESHOLDS)]


def compute_ultralytics_average_precision(matches: ClassMatches) -> Floats:
    """Return the AP at each of `IOU_THRESHOLDS` by the rules of Ultralytics 8.3.

    A detection can match only its target of highest IoU. The curve is interpolated linearly from
    the maximum recall to (recall 1, precision 0), which inflates AP when recall is below 1.
    """
    is_ignored = np.append(~matches.target_mask[0], False)[matches.best_target_indices]
    ap = []
    for iou_threshold in IOU_THRESHOLDS:
        is_candidate = matches.best_ious >= iou_threshold
        candidates = np.flatnonzero(is_candidate)
        _, first_indices = np.unique(matches.best_target_indices[candidates], return_index=True)
        is_true_positive = np.zeros(len(is_candidate), bool)
        is_true_positive[candidates[first_indices]] = True
        true_positives = np.cumsum(is_true_positive[~(is_candidate & is_ignored)])
        recall = np.r_[0, true_positives / matches.target_count, 1]
        precision = np.r_[1, true_positives / np.arange(1, len(true_positives) + 1), 0]
        curve = np.interp(RECALL_THRESHOLDS, recall, _compute_envelope(precision))
        ap.append(np.trapezoid(curve, RECALL_THRESHOLDS) if len(true_positives) else 0.0)
    return np.array(ap)


def _compute_envelope(precision: Floats) -> Floats:
    return np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]
