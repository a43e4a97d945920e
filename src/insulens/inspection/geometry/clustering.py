"""Groups the rays of boxes into physical objects, given the corrected cameras.

A ray is a Gaussian that is elongated along its direction, and a cluster is the product of its
rays. A cluster has at most one ray from each view: two boxes in one photo are two objects.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from insulens.inspection.geometry.camera import Array, Indices

_MODEL_VARIANCE = 0.02**2
"""Square meters of error that more views do not reduce."""
_DEGREES_OF_FREEDOM = 5.0
_LABEL_MISMATCH_PENALTY = 3.0
_MAX_LOG_SIZE_RATIO = math.log(2.8)
_MAX_SEED_RAY_COUNT = 80
_SEEDS_PER_RAY = 3
_REFINEMENT_COUNT = 2


class Gaussians(NamedTuple):
    """N rays or clusters. Every field is additive, so a cluster is the sum of its rays."""

    counts: Array
    information: Array
    """N×3×3 inverse covariances."""
    weighted_points: Array
    """N×3 products of `information` and the mean."""
    log_size_sums: Array
    """Of ln(box size in meters), which distinguishes an object in the background."""
    label_counts: Array
    """N×C."""

    def select_rows(self, indices: Indices) -> "Gaussians":
        return Gaussians(*(field[indices] for field in self))

    def sum_clusters(self, cluster_indices: Indices) -> "Gaussians":
        """Return the cluster for each index from 0 to the maximum. Rays with -1 are skipped."""
        sums = [np.zeros((cluster_indices.max(initial=-1) + 2, *field.shape[1:])) for field in self]
        for total, field in zip(sums, self, strict=True):
            np.add.at(total, cluster_indices, field)
        return Gaussians(*(total[:-1] for total in sums))

    def compute_moments(self) -> tuple[Array, Array]:
        """Return the N×3 means and the N×3×3 covariances."""
        covariances = np.linalg.inv(self.information)
        return (covariances @ self.weighted_points[..., None])[..., 0], covariances


class BoxSet(NamedTuple):
    """The boxes of one kind in all views of a tower, in view order."""

    view_indices: Indices
    rays: Gaussians
    cluster_indices: Indices
    """The object of each box, or -1 if it matches no other box."""


def compute_scores(
    first: Gaussians,
    second: Gaussians,
    rows: Indices,
    columns: Indices,
    max_distance: float = math.inf,
) -> Array:
    """Return the log density, for each cubic meter, that `first[rows]` is at `second[columns]`.

    `rows` and `columns` are broadcast. The result is -inf where the squared Mahalanobis distance
    exceeds `max_distance`.
    """
    (points, covariances), others = first.compute_moments(), second.compute_moments()
    x, y, z = np.moveaxis(points[rows] - others[0][columns], -1, 0)
    covariances = covariances + _MODEL_VARIANCE * np.eye(3)
    a, b, c, d, e, f = (
        covariances[rows, i, j] + others[1][columns, i, j] for i in range(3) for j in range(i, 3)
    )
    # Cofactors invert many symmetric 3×3 matrices several times faster than LAPACK does.
    xx, xy, xz = d * f - e * e, c * e - b * f, b * e - c * d
    determinants = a * xx + b * xy + c * xz
    distances = xx * x * x + (a * f - c * c) * y * y + (a * d - b * b) * z * z
    distances += 2 * (xy * x * y + xz * x * z + (b * c - a * e) * y * z)
    scores = -np.log((2 * np.pi) ** 3 * determinants) / 2
    scores -= (
        (_DEGREES_OF_FREEDOM + 3) / 2 * np.log1p(distances / determinants / _DEGREES_OF_FREEDOM)
    )
    agreement = (first.label_counts[rows] * second.label_counts[columns]).sum(axis=-1)
    scores -= _LABEL_MISMATCH_PENALTY * (
        1 - agreement / first.counts[rows] / second.counts[columns]
    )
    sizes, other_sizes = first.log_size_sums / first.counts, second.log_size_sums / second.counts
    is_similar = np.abs(sizes[rows] - other_sizes[columns]) < _MAX_LOG_SIZE_RATIO
    return np.where(is_similar & (distances < max_distance * determinants), scores, -np.inf)


def compute_score_matrix(
    first: Gaussians, second: Gaussians, max_distance: float = math.inf
) -> Array:
    """Return `compute_scores` for all pairs."""
    rows, columns = np.arange(len(first.counts)), np.arange(len(second.counts))
    return compute_scores(first, second, rows[:, None], columns, max_distance)


def compute_membership_scores(
    rays: Gaussians, cluster_indices: Indices, max_distance: float = math.inf
) -> Array:
    """Score each ray against each cluster. A ray is left out of its own cluster.

    `max_distance` applies only to that cluster.
    """
    clusters, members = rays.sum_clusters(cluster_indices), np.flatnonzero(cluster_indices >= 0)
    scores = compute_score_matrix(rays, clusters)
    pairs = zip(
        clusters.select_rows(cluster_indices[members]), rays.select_rows(members), strict=True
    )
    remainders = Gaussians(*(total - part for total, part in pairs))
    member_scores = compute_scores(rays, remainders, members, np.arange(len(members)), max_distance)
    scores[members, cluster_indices[members]] = member_scores
    return scores


def group_rays(rays: Gaussians, view_indices: Indices, min_score: float) -> Indices:
    """Return the cluster of each ray, or -1. A cluster has at least two rays.

    Args:
        rays: In order of `view_indices`.
        view_indices: The view of each ray.
        min_score: The value of `compute_scores` from which a ray belongs to a cluster.
    """
    if len(set(view_indices.tolist())) < 2:
        return np.full(len(view_indices), -1)
    cluster_indices = _select_seed_clusters(rays, view_indices, min_score)
    for _ in range(_REFINEMENT_COUNT):
        scores = compute_membership_scores(rays, cluster_indices) - min_score
        # A larger cluster wins a tie, so that a duplicate cluster loses its rays.
        sizes = np.bincount(cluster_indices[cluster_indices >= 0])
        cluster_indices = assign_rays(np.where(scores > 0, scores + np.log(sizes), 0), view_indices)
        cluster_indices = renumber_clusters(cluster_indices)
    return cluster_indices


def assign_rays(gains: Array, view_indices: Indices) -> Indices:
    """Greedily give each ray a cluster with a positive gain, or -1; one-to-one in each view."""
    rows, columns = np.nonzero(gains > 0)
    order = np.argsort(-gains[rows, columns], kind="stable")
    assignments, views, used_pairs = [-1] * len(gains), view_indices.tolist(), set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if assignments[row] < 0 and (views[row], column) not in used_pairs:
            assignments[row] = column
            used_pairs.add((views[row], column))
    return np.array(assignments, np.intp)


def renumber_clusters(cluster_indices: Indices) -> Indices:
    """Dissolve the clusters of one ray, and number the others from 0."""
    keep_mask = np.bincount(cluster_indices + 1, minlength=1) >= 2
    keep_mask[0] = False
    return np.where(keep_mask, np.cumsum(keep_mask) - 1, -1)[cluster_indices + 1]


def _select_seed_clusters(rays: Gaussians, view_indices: Indices, min_score: float) -> Indices:
    """Repeatedly take the intersection of two rays that the most other views support."""
    rng = np.random.default_rng(0)
    sample = rng.permutation(len(view_indices))[:_MAX_SEED_RAY_COUNT]
    pair_scores = compute_score_matrix(rays.select_rows(sample), rays)
    is_pair = (pair_scores > min_score - 2) & (view_indices[sample, None] != view_indices)
    partners = np.argsort(-rng.random(is_pair.shape) * is_pair, axis=1)[:, :_SEEDS_PER_RAY]
    rows, columns = np.nonzero(np.take_along_axis(is_pair, partners, axis=1))
    pairs = zip(
        rays.select_rows(sample[rows]), rays.select_rows(partners[rows, columns]), strict=True
    )
    seeds = Gaussians(*(first + second for first, second in pairs))
    gains = (compute_score_matrix(seeds, rays) - min_score).clip(0)
    starts = np.flatnonzero(np.diff(view_indices, prepend=-1))
    votes = np.maximum.reduceat(gains, starts, axis=1).sum(axis=1).tolist()
    queue = [(-vote, seed) for seed, vote in enumerate(votes)]
    heapq.heapify(queue)
    cluster_indices = np.full(len(view_indices), -1)
    while queue:
        # Votes only decrease, so a seed whose recounted votes still lead is the best one.
        _, seed = heapq.heappop(queue)
        free_gains = gains[seed] * (cluster_indices < 0)
        view_gains = np.maximum.reduceat(free_gains, starts)
        if np.count_nonzero(view_gains) < 2:
            continue
        if queue and view_gains.sum() < -queue[0][0]:
            heapq.heappush(queue, (-view_gains.sum(), seed))
        else:
            cluster_indices[assign_rays(free_gains[:, None], view_indices) == 0] = seed
    return renumber_clusters(cluster_indices)
