"""Undoes doubtful matches: a wrong merge hides a defect, and a missed one only repeats it."""

import math
from collections.abc import Sequence

import numpy as np

from insulens.core.disjoint_set import DisjointSet
from insulens.inspection.geometry.camera import Array, CameraView, Mask
from insulens.inspection.geometry.clustering import (
    BoxSet,
    compute_membership_scores,
    renumber_clusters,
)

_MIN_MARGIN = 1.3
"""A ray is doubtful unless its score exceeds that of every alternative by this much."""
_MAX_DISTANCE = 8.0
"""A squared Mahalanobis distance. A ray beyond it may be on the adjacent disc."""
_MAX_PAIR_LOG_SIZE_RATIO = math.log(1.3)
_MIN_ANCHOR_DISTANCE = 1.5
"""Meters between two matched strings of a view, which together verify its pose."""
_MAX_INDEX_GAP = 2
_MAX_HEADING_DIFFERENCE = math.radians(70)
_MAX_CORRECTION_DIFFERENCES = np.array([2.5, 2.5, 1.0, math.radians(12)])
"""East, north, up and heading."""


def find_comparable_views(views: Sequence[CameraView], cameras: Array, strings: BoxSet) -> Mask:
    """Return the V×V mask of the view pairs whose matches can be trusted.

    Any pose error could turn a close-up of one string into a view of another string. So a close-up
    is comparable only with the views just before and after it that have about the same error.
    """
    centers, _ = strings.rays.sum_clusters(strings.cluster_indices).compute_moments()
    is_anchored, has_tiers = np.zeros((2, len(views)), bool)
    log_lengths = np.full(len(views), np.nan)
    for index, view in enumerate(views):
        indices = strings.cluster_indices[strings.view_indices == index]
        if len(points := centers[indices[indices >= 0]]):
            angles = np.linalg.norm(view.compute_angular_sizes(view.string_boxes), axis=1)
            distances = np.linalg.norm(points - cameras[index, :3], axis=1)
            log_lengths[index] = np.log((angles[indices >= 0] * distances).max())
            is_anchored[index] = np.linalg.norm(np.ptp(points, axis=0)) > _MIN_ANCHOR_DISTANCE
            has_tiers[index] = len(points) > 2 and np.ptp(points[:, 2]) > _MIN_ANCHOR_DISTANCE
    corrections = (cameras - [view.parameters for view in views])[:, :4]
    order, headings = np.arange(len(views)), cameras[:, 3]
    is_adjacent = np.abs(order[:, None] - order) <= _MAX_INDEX_GAP
    is_adjacent &= np.cos(headings[:, None] - headings) > math.cos(_MAX_HEADING_DIFFERENCE)
    is_adjacent &= (np.abs(corrections[:, None] - corrections) < _MAX_CORRECTION_DIFFERENCES).all(2)
    # A near string and a far one behind it differ in size. NaN passes the comparison.
    is_adjacent &= ~(np.abs(log_lengths[:, None] - log_lengths) > _MAX_PAIR_LOG_SIZE_RATIO)
    # Another take-off point could likewise turn one tier of strings into another.
    is_level = np.abs(corrections[:, None, 2] - corrections[:, 2]) < _MIN_ANCHOR_DISTANCE
    is_level |= has_tiers[:, None] & has_tiers
    return is_adjacent | (is_anchored[:, None] & is_anchored & is_level)


def split_clusters(boxes: BoxSet, is_comparable: Mask) -> BoxSet:
    """Split each cluster into the parts that comparable views connect."""
    cluster_indices, components = boxes.cluster_indices, DisjointSet(len(boxes.view_indices))
    for cluster_index in range(cluster_indices.max(initial=-1) + 1):
        rows = np.flatnonzero(cluster_indices == cluster_index)
        links = is_comparable[np.ix_(boxes.view_indices[rows], boxes.view_indices[rows])]
        for first, second in rows[np.argwhere(np.triu(links, 1))].tolist():
            components.merge_sets(first, second)
    return boxes._replace(cluster_indices=renumber_clusters(components.get_component_ids()))


def remove_ambiguous_rays(boxes: BoxSet) -> BoxSet:
    """Detach each ray that is an outlier, fits another cluster, or could swap with a neighbor."""
    cluster_indices = boxes.cluster_indices.copy()
    scores = compute_membership_scores(boxes.rays, cluster_indices, _MAX_DISTANCE)
    members = np.flatnonzero(cluster_indices >= 0)
    is_outlier = np.isinf(scores[members, cluster_indices[members]])
    cluster_indices[members[is_outlier]] = -1
    members = members[~is_outlier]
    for row in members.tolist():
        current_cluster = boxes.cluster_indices[row]
        margins = scores[row, current_cluster] - scores[row]
        rivals = members[boxes.view_indices[members] == boxes.view_indices[row]]
        rival_clusters = boxes.cluster_indices[rivals]
        margins[rival_clusters] += scores[rivals, rival_clusters] - scores[rivals, current_cluster]
        margins[current_cluster] = np.inf
        if margins.min() < _MIN_MARGIN:
            cluster_indices[row] = -1
    # Two rays can cross by chance, so a cluster of two also needs boxes of the same size.
    for index in np.flatnonzero(np.bincount(cluster_indices[cluster_indices >= 0]) == 2):
        if np.ptp(boxes.rays.log_size_sums[cluster_indices == index]) > _MAX_PAIR_LOG_SIZE_RATIO:
            cluster_indices[cluster_indices == index] = -1
    return boxes._replace(cluster_indices=renumber_clusters(cluster_indices))
