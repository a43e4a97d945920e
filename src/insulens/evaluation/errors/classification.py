"""Classify detection errors as TIDE does (Bolya et al. 2020, arXiv:2008.08115).

TIDE's "background" and "both" errors are one kind here: `false`.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from insulens.core.boxes import Rect, compute_ioa, compute_iou
from insulens.core.detections import Detections
from insulens.data.sample import Sample
from insulens.evaluation.metrics.matching import MAX_DETECTIONS, Bools, Ints

ErrorKind = Literal["missed", "false", "wrong_class", "poor_outline", "duplicate"]
ERROR_KINDS: tuple[ErrorKind, ...] = get_args(ErrorKind)
FOREGROUND_IOU, BACKGROUND_IOU = 0.5, 0.1


@dataclass(frozen=True, slots=True, eq=False)
class ImageErrors:
    """The outcome of each of the D detections and G targets of one image."""

    sample: Sample
    """Only the targets that are neither crowd nor difficult."""
    detections: Detections
    """By descending score, without those that match an ignored box."""
    kinds: np.ndarray
    """D: an `ErrorKind`, or "" for a true positive."""
    target_indices: Ints
    """D: the target that the detection matches or is confused with; -1 if its kind is `false`."""
    is_correctable: Bools
    """D: True for the best `wrong_class` or `poor_outline` detection of an unmatched target."""
    is_missed: Bools
    """G: True if no detection matches the target or can be corrected to match it."""


@dataclass(slots=True, eq=False)
class DetectionError:
    """One error at the card's thresholds."""

    kind: ErrorKind
    sample: Sample
    target_label: str | None
    target_box: Rect | None
    predicted_label: str | None
    predicted_box: Rect | None
    score: float
    """If `kind` is `missed`, the best score below the threshold at the target, or 0."""
    is_correctable: bool = False
    """Whether this is the best detection of a target that has no true positive."""
    label_issue: str = ""
    """If not empty, why the ground truth is probably wrong."""

    @property
    def label(self) -> str:
        return self.target_label or self.predicted_label or ""

    @property
    def iou(self) -> float | None:
        if not (self.target_box and self.predicted_box):
            return None
        return compute_iou(np.array([self.target_box]), np.array([self.predicted_box])).item()


def classify_errors(
    sample: Sample, detections: Detections, classes: Collection[str]
) -> ImageErrors:
    """Match the `detections` of `classes` to `sample` by the COCO rules, and classify the rest."""
    detections = detections[detections.get_label_mask(classes)].sort_by_score()
    if len(detections) > MAX_DETECTIONS:
        is_same_label = detections.labels[:, None] == np.array(list(classes))
        detections = detections[is_same_label.cumsum(axis=0)[is_same_label] <= MAX_DETECTIONS]
    is_ignored = sample.crowd | sample.difficult
    targets = sample.select_boxes(~is_ignored & np.isin(sample.labels, list(classes)))
    # The appended zero column makes the reductions below valid without any target.
    ious = np.pad(compute_iou(detections.boxes, targets.boxes), ((0, 0), (0, 1)))
    is_same_class = np.pad(detections.labels[:, None] == targets.labels, ((0, 0), (0, 1)))
    same_class_ious, other_class_ious = ious * is_same_class, ious * ~is_same_class
    best_ious = same_class_ious.max(axis=1)

    is_true_positive, is_matched = np.zeros(len(ious), bool), np.zeros(ious.shape[1], bool)
    target_indices = same_class_ious.argmax(axis=1)
    for row in np.flatnonzero(best_ious >= FOREGROUND_IOU):
        available = same_class_ious[row] * ~is_matched
        # pycocotools resolves equal IoUs in favor of the last target.
        column = len(available) - 1 - available[::-1].argmax()
        if available[column] >= FOREGROUND_IOU:
            is_true_positive[row], is_matched[column], target_indices[row] = True, True, column

    conditions = {
        "": is_true_positive,
        "poor_outline": (best_ious >= BACKGROUND_IOU) & (best_ious < FOREGROUND_IOU),
        "wrong_class": other_class_ious.max(axis=1) >= FOREGROUND_IOU,
        "duplicate": best_ious >= FOREGROUND_IOU,
    }
    kinds = np.select(list(conditions.values()), list(conditions), "false")
    target_indices = np.where(
        kinds == "wrong_class", other_class_ious.argmax(axis=1), target_indices
    )
    target_indices[kinds == "false"] = -1
    keep_mask = is_true_positive | ~_matches_ignored_box(
        detections, sample.select_boxes(is_ignored)
    )
    kinds, target_indices = kinds[keep_mask], target_indices[keep_mask]

    is_near_miss = np.isin(kinds, ["wrong_class", "poor_outline"]) & ~is_matched[target_indices]
    candidates = np.flatnonzero(is_near_miss)
    corrected_targets, first_indices = np.unique(target_indices[candidates], return_index=True)
    is_correctable = np.zeros(len(kinds), bool)
    is_correctable[candidates[first_indices]] = is_matched[corrected_targets] = True
    return ImageErrors(
        targets, detections[keep_mask], kinds, target_indices, is_correctable, ~is_matched[:-1]
    )


def _matches_ignored_box(detections: Detections, ignored: Sample) -> Bools:
    if not len(ignored.labels):
        return np.zeros(len(detections), bool)
    pair = detections.boxes, ignored.boxes
    overlaps = np.where(ignored.crowd, compute_ioa(*pair), compute_iou(*pair))
    return ((overlaps >= FOREGROUND_IOU) & (detections.labels[:, None] == ignored.labels)).any(1)
