"""Merging of detections from overlapping tiles, including boxes truncated by a tile border."""

from collections.abc import Sequence

import numpy as np

from insulens.core.boxes import Floats, Rect, compute_areas, compute_ioa, compute_sizes
from insulens.core.detections import Detections
from insulens.core.disjoint_set import DisjointSet

_BORDER_MARGIN = 0.012
"""A box within this fraction of a tile's short side from its border counts as truncated."""
_MIN_MERGE_SCORE = 0.1
"""A box with a lower score cannot absorb or extend a higher-scoring box."""


def merge_tile_detections(tiles: Sequence[tuple[Detections, Rect]], photo_rect: Rect) -> Detections:
    """Concatenate the detections of `tiles` and merge the fragments of truncated objects.

    Args:
        tiles: Each tile's detections and its rectangle, in photo pixels.
        photo_rect: The photo's bounds. A tile border that lies on them truncates nothing.

    Returns:
        The merged detections. Duplicates of complete boxes remain, for NMS or box fusion.
    """
    detections = Detections.concatenate(tile_detections for tile_detections, _ in tiles)
    if len(tiles) < 2:
        return detections
    box_counts = [len(tile_detections) for tile_detections, _ in tiles]
    tile_rects = np.repeat([rect for _, rect in tiles], box_counts, axis=0)
    outward_signs = np.array([-1, -1, 1, 1])
    margins = _BORDER_MARGIN * compute_sizes(tile_rects).min(axis=1, keepdims=True)
    is_near_border = (tile_rects - detections.boxes) * outward_signs < margins
    is_interior_border = (photo_rect - tile_rects) * outward_signs > 1
    is_truncated = (is_near_border & is_interior_border).any(axis=1)
    fragments = _merge_fragments(detections[is_truncated], tile_rects[is_truncated])
    return _absorb_fragments(detections[~is_truncated], fragments)


def _merge_fragments(fragments: Detections, tile_rects: Floats) -> Detections:
    """Merge fragments from different tiles if their boxes match in the tiles' overlap."""
    components = DisjointSet(len(fragments))
    mergeable_indices = np.flatnonzero(fragments.scores >= _MIN_MERGE_SCORE)
    for position, index in enumerate(mergeable_indices):
        candidates = mergeable_indices[position + 1 :]
        candidates = candidates[fragments.labels[candidates] == fragments.labels[index]]
        candidates = candidates[(tile_rects[candidates] != tile_rects[index]).any(axis=1)]
        clipped_boxes = _intersect_boxes(fragments.boxes[index], tile_rects[candidates])
        clipped_candidates = _intersect_boxes(fragments.boxes[candidates], tile_rects[index])
        intersection_areas = compute_areas(_intersect_boxes(clipped_boxes, clipped_candidates))
        # Intersection over the smaller area, not IoU: a slanted string's box is mostly empty.
        min_areas = np.minimum(compute_areas(clipped_boxes), compute_areas(clipped_candidates))
        for matched_index in candidates[intersection_areas > 0.6 * min_areas].tolist():
            components.merge_into(int(index), matched_index)
    component_ids = components.get_component_ids()
    boxes, scores = fragments.boxes.copy(), fragments.scores.copy()
    np.minimum.at(boxes[:, :2], component_ids, fragments.boxes[:, :2])
    np.maximum.at(boxes[:, 2:], component_ids, fragments.boxes[:, 2:])
    np.maximum.at(scores, component_ids, fragments.scores)
    return Detections(boxes, fragments.labels, scores)[np.unique(component_ids)]


def _absorb_fragments(complete: Detections, fragments: Detections) -> Detections:
    """Drop each fragment that a `complete` box contains; that box keeps the higher score."""
    scores, keep_mask = complete.scores.copy(), np.ones(len(fragments), bool)
    for label in set(fragments.labels.tolist()) & set(complete.labels.tolist()):
        candidates = np.flatnonzero(complete.labels == label)
        for index in np.flatnonzero(fragments.labels == label):
            score = fragments.scores[index]
            ioa = compute_ioa(fragments.boxes[index, None], complete.boxes[candidates])[0]
            is_mergeable = complete.scores[candidates] >= min(score, _MIN_MERGE_SCORE)
            matches = candidates[(ioa > 0.7) & is_mergeable]
            if len(matches):
                target_index = matches[complete.scores[matches].argmax()]
                scores[target_index], keep_mask[index] = max(scores[target_index], score), False
    rescored = Detections(complete.boxes, complete.labels, scores)
    return Detections.concatenate([rescored, fragments[keep_mask]])


def _intersect_boxes(first: Floats, second: Floats) -> Floats:
    """Return the elementwise intersection boxes, which have zero area for disjoint boxes."""
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.maximum(np.minimum(first[..., 2:], second[..., 2:]), top_left)
    return np.concatenate([top_left, bottom_right], axis=-1)
