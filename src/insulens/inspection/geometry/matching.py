"""Decides which boxes of a tower's views show the same string or the same defect.

Clustering and bundle adjustment alternate: each improves the input of the other.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from insulens.core.boxes import Floats, compute_ioa
from insulens.inspection.geometry.adjustment import Adjustment, Measurements, adjust_bundle
from insulens.inspection.geometry.camera import Array, CameraView, Indices, Mask, cast_rays
from insulens.inspection.geometry.clustering import (
    BoxSet,
    Gaussians,
    group_rays,
)
from insulens.inspection.geometry.registration import (
    DENSE_VIEW_COUNT,
    MIN_STRING_OVERLAP,
    Registration,
    generate_registrations,
)
from insulens.inspection.geometry.verification import (
    find_comparable_views,
    remove_ambiguous_rays,
    split_clusters,
)

MIN_DEFECT_SCORE = -4.5
"""The log density, for each cubic meter, from which two rays are taken to show one defect."""
_MIN_STRING_SCORE = -4.0
_MIN_PAIR_RATES = (0.6, 0.5)
"""An attempt is the last if the mean string box is matched in this fraction of the other views.
The first rate is for fewer views, whose wide baselines make a partly wrong result likely."""
_ROUND_COUNT = 2
_DEPTH_VARIANCE = 0.9**2
"""Of the distance of a box, given the distance of its string's center, in square meters."""
_NOISE_PRIOR_COUNT = 8
"""The default box noise counts as this many measurements in a tower's own estimate of it."""


class Matches(NamedTuple):
    cameras: Array
    is_comparable: Mask
    """See `find_comparable_views`."""
    strings: BoxSet
    defects: BoxSet
    weak_defects: BoxSet


def match_boxes(views: Sequence[CameraView], tower_center: Array | None) -> Matches:
    """Correct the cameras of `views`, and cluster their boxes. See `generate_registrations`."""
    attempts = []
    min_pair_rate = _MIN_PAIR_RATES[len(views) >= DENSE_VIEW_COUNT]
    for registration in generate_registrations(views, tower_center):
        attempts.append(_refine_matches(views, registration))
        pair_count = len(attempts[-1].strings.view_indices) * (len(views) - 1)
        if _count_pairs(attempts[-1].strings) >= min_pair_rate * pair_count:
            break
    return max(attempts, key=lambda x: _count_pairs(x.strings) + _count_pairs(x.defects))


def _count_pairs(boxes: BoxSet) -> int:
    """Return the number of ordered pairs of boxes that are in one cluster."""
    sizes = np.bincount(boxes.cluster_indices[boxes.cluster_indices >= 0])
    return int(sizes @ (sizes - 1))


def _refine_matches(views: Sequence[CameraView], registration: Registration) -> Matches:
    boxes = [view.boxes for view in views]
    box_counts = [(len(v.string_boxes), len(v.defect_boxes), len(v.weak_boxes)) for v in views]
    view_indices, kinds = np.divmod(np.repeat(np.arange(3 * len(views)), np.ravel(box_counts)), 3)
    strings, defects, weak_defects = (np.flatnonzero(kinds == kind) for kind in range(3))
    offsets, default_deviations, sizes = (
        np.concatenate(list(map(method, views, boxes)))
        for method in (
            CameraView.compute_center_offsets,
            CameraView.compute_deviations,
            CameraView.compute_angular_sizes,
        )
    )
    labels = [x for view in views for x in [""] * len(view.string_boxes) + list(view.labels)]
    label_counts = (np.array(labels, str)[:, None] == np.unique(labels)).astype(float)
    overlaps = [compute_ioa(view.boxes, _pad_boxes(view.string_boxes)) for view in views]
    default_distances, point_indices = registration.expected_ranges, registration.point_indices
    cameras, points = registration.cameras, registration.points
    # Twin strings still share a point in the first round.
    measurements = Measurements(view_indices, offsets, default_deviations * 1.5)
    for _ in range(_ROUND_COUNT):
        adjustment = adjust_bundle(
            views, cameras, points, measurements, point_indices, default_distances
        )
        cameras = adjustment.cameras
        deviations = default_deviations.copy()
        for rows, samples in ((strings, strings), (kinds > 0, defects)):
            samples = samples[point_indices[samples] >= 0]
            deviations[rows] *= _estimate_noise_scale(adjustment, samples, default_deviations)
        measurements = Measurements(view_indices, offsets, deviations)
        distances, depth_variances = _estimate_distances(
            adjustment, view_indices, kinds, point_indices, overlaps, default_distances
        )
        information, means = _build_rays(adjustment, measurements, distances, depth_variances)
        # A string's apparent size depends on the viewing angle, so it identifies nothing.
        log_sizes = np.where(kinds > 0, np.log(distances * np.sqrt(sizes.prod(axis=1))), 0)
        weighted_points = (information @ means[..., None])[..., 0]
        rays = Gaussians(np.ones(len(kinds)), information, weighted_points, log_sizes, label_counts)
        point_indices = np.full(len(kinds), -1)
        point_indices[strings] = group_rays(
            rays.select_rows(strings), view_indices[strings], _MIN_STRING_SCORE
        )
        string_count = point_indices.max(initial=-1) + 1
        defect_indices = group_rays(
            rays.select_rows(defects), view_indices[defects], MIN_DEFECT_SCORE
        )
        point_indices[defects] = np.where(defect_indices < 0, -1, defect_indices + string_count)
        points, _ = rays.sum_clusters(point_indices).compute_moments()
    string_set = BoxSet(view_indices[strings], rays.select_rows(strings), point_indices[strings])
    defect_set = BoxSet(view_indices[defects], rays.select_rows(defects), defect_indices)
    is_comparable = find_comparable_views(views, cameras, string_set)
    return Matches(
        cameras,
        is_comparable,
        split_clusters(string_set, is_comparable),
        split_clusters(remove_ambiguous_rays(defect_set), is_comparable),
        BoxSet(
            view_indices[weak_defects], rays.select_rows(weak_defects), point_indices[weak_defects]
        ),
    )


def _pad_boxes(boxes: Array) -> Array:
    """Enlarge string boxes by about one disc: a box often ends before a missing end disc."""
    margins = 0.08 * (boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True)
    return np.asarray(boxes + margins * (-1, -1, 1, 1))


def _estimate_noise_scale(adjustment: Adjustment, samples: Indices, deviations: Array) -> float:
    """Return the ratio of the residuals of the measurements `samples` to their `deviations`."""
    if not len(samples):
        return 1.0
    variances = deviations[samples] ** 2 + adjustment.covariances[samples].diagonal(
        axis1=1, axis2=2
    )
    # The median of a squared standard normal variable is 0.455.
    ratio = np.median(adjustment.residuals[samples] ** 2 / variances) / 0.455
    ratio = (len(samples) * ratio + _NOISE_PRIOR_COUNT) / (len(samples) + _NOISE_PRIOR_COUNT)
    return float(np.clip(np.sqrt(ratio), 0.4, 2))


def _estimate_distances(
    adjustment: Adjustment,
    view_indices: Indices,
    kinds: Indices,
    point_indices: Indices,
    overlaps: list[Floats],
    default_distances: Array,
) -> tuple[Array, Array]:
    """Return the mean and variance of each box's distance, from the strings that contain it."""
    distances, variances = default_distances.copy(), np.maximum(4, 0.3 * default_distances) ** 2
    start = 0
    for camera, view_overlaps in zip(adjustment.cameras, overlaps, strict=True):
        box_count, string_count = view_overlaps.shape
        string_points = point_indices[start : start + string_count]
        is_located = string_points >= 0
        string_distances = np.linalg.norm(
            adjustment.points[string_points[is_located]] - camera[:3], axis=1
        )
        is_parent = view_overlaps >= MIN_STRING_OVERLAP
        is_parent[:string_count] = np.eye(string_count, dtype=bool)
        rows = np.flatnonzero(is_parent[:, is_located].any(axis=1))
        weights = is_parent[rows][:, is_located] / is_parent[rows][:, is_located].sum(
            1, keepdims=True
        )
        distances[start + rows] = means = weights @ string_distances
        variances[start + rows] = _DEPTH_VARIANCE + weights @ string_distances**2 - means**2
        start += box_count
    return distances, variances


def _build_rays(
    adjustment: Adjustment, measurements: Measurements, distances: Array, depth_variances: Array
) -> tuple[Array, Array]:
    """Return the N×3×3 information matrix and the N×3 mean of the ray of each measurement."""
    cameras = adjustment.cameras[measurements.view_indices]
    rays = cast_rays(cameras, measurements.offsets)
    directions = rays.directions + (adjustment.corrections[:, None] @ rays.bases)[:, 0]
    covariances = adjustment.covariances + measurements.deviations[..., None] ** 2 * np.eye(2)
    information = (
        rays.bases.mT @ np.linalg.inv(covariances * distances[:, None, None] ** 2) @ rays.bases
    )
    information += (
        rays.directions[..., None] * rays.directions[:, None] / depth_variances[:, None, None]
    )
    return information, cameras[:, :3] + distances[:, None] * directions
