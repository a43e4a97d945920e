"""Match detections to ground-truth boxes (targets) by the COCO rules, vectorized over images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from insulens.core.boxes import Floats, compute_areas, compute_sizes
from insulens.core.detections import Detections
from insulens.data.sample import Sample

type Ints = NDArray[np.integer]
type Bools = NDArray[np.bool_]

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AREA_RANGES = {
    "all": (0, np.inf),
    "small": (0, 32**2),
    "medium": (32**2, 96**2),
    "large": (96**2, np.inf),
}
"""Inclusive ranges of box area, in square pixels of the original image."""
MAX_DETECTIONS = 100
"""The maximum number of detections that are scored per image and class."""
FALSE_POSITIVE, TRUE_POSITIVE, IGNORED = 0, 1, 2


@dataclass(frozen=True, slots=True, eq=False)
class ClassMatches:
    """One class's D detections in all images, by descending score, and its G targets."""

    scores: Floats
    """D."""
    image_indices: Ints
    """D: the sample index of each detection."""
    match_types: NDArray[np.int8]
    """AREA_RANGES × IOU_THRESHOLDS × D: FALSE_POSITIVE, TRUE_POSITIVE or IGNORED."""
    best_target_indices: Ints
    """D: the target of highest IoU with each detection, or -1 if that IoU is below 0.5."""
    best_ious: Floats
    """D: the IoU with that target, or 0."""
    target_image_indices: Ints
    """G: the sample index of each target."""
    target_mask: Bools
    """AREA_RANGES × G: True where an unmatched target is a false negative."""

    @property
    def target_count(self) -> int:
        """The number of targets that are neither crowd nor difficult."""
        return int(self.target_mask[0].sum())

    @property
    def match_types_50(self) -> NDArray[np.int8]:
        """D: the match types at IoU 0.5, for the area range "all"."""
        return self.match_types[0, 0]


def match_detections(
    samples: Sequence[Sample], predictions: Sequence[Detections], classes: Sequence[str]
) -> dict[str, ClassMatches]:
    """Match detections to targets greedily, for every area range and IoU threshold.

    Args:
        samples: The annotated images.
        predictions: The detections of each sample, in pixels of the original image.
        classes: The class names to match. Other labels are skipped.

    Returns:
        The matches by class name. Ties in score are ordered by sample, then by detection index.
    """
    if len(samples) != len(predictions):
        raise ValueError(
            f"predictions has {len(predictions)} entries, expected one per sample ({len(samples)})"
        )
    sample_indices = np.arange(len(samples))
    detections = Detections.concatenate(predictions)
    image_indices = np.repeat(sample_indices, [len(prediction) for prediction in predictions])
    ground_truth = Detections.concatenate(
        Detections.from_columns(sample.boxes, sample.labels) for sample in samples
    )
    target_image_indices = np.repeat(sample_indices, [len(sample.boxes) for sample in samples])
    empty_mask = np.zeros(0, bool)
    is_crowd = np.concatenate([empty_mask, *(sample.crowd for sample in samples)])
    is_ignored = is_crowd | np.concatenate([empty_mask, *(sample.difficult for sample in samples)])
    class_matches = {}
    for class_name in classes:
        indices = np.flatnonzero(detections.labels == class_name)
        indices = indices[np.argsort(-detections.scores[indices], kind="stable")]
        indices = indices[_rank_within_groups(image_indices[indices]) < MAX_DETECTIONS]
        class_mask = ground_truth.labels == class_name
        targets = _ClassTargets(
            ground_truth.boxes[class_mask],
            target_image_indices[class_mask],
            is_crowd[class_mask],
            is_ignored[class_mask],
        )
        class_matches[class_name] = _match_class(
            detections.boxes[indices], detections.scores[indices], image_indices[indices], targets
        )
    return class_matches


@dataclass(frozen=True, slots=True, eq=False)
class _ClassTargets:
    boxes: Floats
    image_indices: Ints
    is_crowd: Bools
    is_ignored: Bools
    """An ignored target matches any number of detections, which all become IGNORED."""


def _match_class(
    boxes: Floats, scores: Floats, image_indices: Ints, targets: _ClassTargets
) -> ClassMatches:
    target_mask = _get_area_masks(targets.boxes) & ~targets.is_ignored
    unmatched_types = np.where(_get_area_masks(boxes), FALSE_POSITIVE, IGNORED).astype(np.int8)
    match_types = np.repeat(unmatched_types[:, None], len(IOU_THRESHOLDS), axis=1)
    pair_detections, pair_targets, pair_ious = _find_candidate_pairs(boxes, image_indices, targets)
    detection_indices, candidate_counts = np.unique(pair_detections, return_counts=True)
    pair_ranks = np.repeat(_rank_within_groups(image_indices[detection_indices]), candidate_counts)
    is_matched = np.zeros((len(AREA_RANGES), len(IOU_THRESHOLDS), len(targets.boxes)), bool)
    # Greedy matching is independent between images, so iteration `rank` matches the candidate
    # detection of that score rank in all images at once.
    for rank in range(pair_ranks.max(initial=-1) + 1):
        pairs = np.flatnonzero(pair_ranks == rank)
        candidates = pair_targets[pairs]
        active_detections, offsets = np.unique(pair_detections[pairs], return_index=True)
        is_available = ~is_matched[:, :, candidates] & (pair_ious[pairs] >= IOU_THRESHOLDS[:, None])
        # Targets in `target_mask` have priority; then the later pair, which has the higher IoU.
        pair_count = np.int32(len(pairs))
        priority = np.arange(pair_count, dtype=np.int32) + pair_count * target_mask[:, candidates]
        best = np.maximum.reduceat(np.where(is_available, priority[:, None], -1), offsets, axis=2)
        area_index, iou_index, column = np.nonzero(best >= 0)
        matched_targets = candidates[best[area_index, iou_index, column] % pair_count]
        is_matched[area_index, iou_index, matched_targets] = ~targets.is_ignored[matched_targets]
        match_types[area_index, iou_index, active_detections[column]] = np.where(
            target_mask[area_index, matched_targets], TRUE_POSITIVE, IGNORED
        )
    best_targets, best_ious = np.full(len(boxes), -1), np.zeros(len(boxes))
    last_pairs = np.cumsum(candidate_counts) - 1
    best_targets[detection_indices] = pair_targets[last_pairs]
    best_ious[detection_indices] = pair_ious[last_pairs]
    return ClassMatches(
        scores,
        image_indices,
        match_types,
        best_targets,
        best_ious,
        targets.image_indices,
        target_mask,
    )


def _find_candidate_pairs(
    boxes: Floats, image_indices: Ints, targets: _ClassTargets
) -> tuple[Ints, Ints, Floats]:
    """Return (detection index, target index, IoU) where IoU >= 0.5, by detection, then by IoU."""
    starts = np.searchsorted(targets.image_indices, image_indices)
    target_counts = np.searchsorted(targets.image_indices, image_indices, side="right") - starts
    detection_corners, target_corners = _to_coco_corners(boxes), _to_coco_corners(targets.boxes)
    detection_areas, target_areas = compute_areas(boxes), compute_areas(targets.boxes)
    chunks = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    detection_indices = np.arange(len(boxes))
    # One target per image and iteration: all pairs of crowded images would not fit in memory.
    for offset in range(target_counts.max(initial=0)):
        detection_indices = detection_indices[target_counts[detection_indices] > offset]
        target_indices = starts[detection_indices] + offset
        a, b = detection_corners[detection_indices], target_corners[target_indices]
        sides = np.maximum(np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2]), 0)
        intersection, area = sides[:, 0] * sides[:, 1], detection_areas[detection_indices]
        union = area + target_areas[target_indices] - intersection
        denominator = np.where(targets.is_crowd[target_indices], area, union)
        ious = intersection / np.maximum(denominator, 1e-12)
        keep_mask = ious >= IOU_THRESHOLDS[0]
        chunks.append((detection_indices[keep_mask], target_indices[keep_mask], ious[keep_mask]))
    detection_indices, target_indices, ious = map(np.concatenate, zip(*chunks, strict=True))
    order = np.lexsort((target_indices, ious, detection_indices))
    return detection_indices[order], target_indices[order], ious[order]


def _to_coco_corners(boxes: Floats) -> Floats:
    # pycocotools computes x2 as x + width. The rounding matters for an IoU equal to a threshold.
    return np.concatenate([boxes[:, :2], boxes[:, :2] + compute_sizes(boxes)], axis=1)


def _get_area_masks(boxes: Floats) -> Bools:
    area = compute_areas(boxes)
    return np.array([(area >= low) & (area <= high) for low, high in AREA_RANGES.values()])


def _rank_within_groups(group_ids: Ints) -> Ints:
    """Return, for each element, the number of earlier elements with the same group id."""
    order = np.argsort(group_ids, kind="stable")
    counts = np.bincount(group_ids)
    ranks = np.empty(len(group_ids), int)
    ranks[order] = np.arange(len(group_ids)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks
