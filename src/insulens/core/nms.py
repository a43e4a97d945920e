"""Per-class non-maximum suppression (NMS) and weighted box fusion."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from insulens.core.boxes import compute_iou, compute_sizes
from insulens.core.detections import Detections

_MATCH_IOU_THRESHOLD = 0.45
"""Two boxes of one class with a greater IoU belong to the same object."""
_FUSION_IOU_THRESHOLD = 0.55
"""A box with a greater IoU contributes to the coordinates of the fused box."""


def apply_nms(detections: Detections, iou_threshold: float = 0.7) -> Detections:
    """Apply greedy per-class NMS at `iou_threshold`, and sort by descending score."""
    return detections[_select_nms_indices(detections, iou_threshold)].sort_by_score()


def fuse_boxes(pass_detections: Sequence[Detections]) -> Detections:
    """Fuse the detections of several test-time augmentation passes over one image.

    Args:
        pass_detections: The detections of each pass, in a common coordinate system.

    Returns:
        One detection per object, by descending score. Its box is the mean of the matching boxes,
        weighted by squared score. Its score is the mean over all passes of the highest matching
        score, so an object detected in only some passes scores lower.
    """
    candidates = Detections.concatenate(pass_detections)
    if not len(candidates):
        return candidates
    selected = candidates[_select_nms_indices(candidates, _MATCH_IOU_THRESHOLD)]
    is_same_class = selected.labels[:, None] == candidates.labels
    ious = compute_iou(selected.boxes, candidates.boxes) * is_same_class
    weights = (ious > _FUSION_IOU_THRESHOLD) * candidates.scores**2
    matched_scores = (ious > _MATCH_IOU_THRESHOLD) * candidates.scores
    pass_ranges = pairwise([0, *accumulate(map(len, pass_detections))])
    score_sums = sum(
        matched_scores[:, start:stop].max(axis=1, initial=0) for start, stop in pass_ranges
    )
    fused_boxes = weights @ candidates.boxes / weights.sum(axis=1, keepdims=True)
    fused = Detections(fused_boxes, selected.labels, np.divide(score_sums, len(pass_detections)))
    # Averaging can move an outlier box onto an adjacent object, so suppress duplicates again.
    return apply_nms(fused, _MATCH_IOU_THRESHOLD)


def _select_nms_indices(detections: Detections, iou_threshold: float) -> NDArray[np.intp]:
    xywh_boxes = np.concatenate([detections.boxes[:, :2], compute_sizes(detections.boxes)], axis=1)
    selected_indices = [np.zeros(0, np.intp)]
    for label in sorted(set(detections.labels.tolist())):
        rows = (detections.labels == label).nonzero()[0]
        indices = cv2.dnn.NMSBoxes(
            xywh_boxes[rows].tolist(), detections.scores[rows].tolist(), 0, iou_threshold
        )
        selected_indices.append(rows[np.asarray(indices, np.intp)])
    return np.concatenate(selected_indices)
