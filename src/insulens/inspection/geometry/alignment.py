"""Aligns two flights of one tower by their strings. Each has its own GPS and height error."""

import numpy as np

from insulens.inspection.geometry.camera import Array

_MATCH_DEVIATION = 0.45
"""Meters between the two positions of a string, after a translation only."""
_SHIFT_DEVIATIONS = np.array([2.5, 2.5, 4.0])
_MATCH_GAIN = 3.0
"""The log likelihood ratio of one exactly matched string."""
_MIN_SCORE, _MIN_MARGIN = 4.0, 1.5
_MIN_DISTINCT_SHIFT = 1.5
MAX_STRING_DISTANCE = 0.8
"""Meters between the two positions of a string, after alignment."""


def estimate_transform(source: Array, target: Array) -> Array | None:
    """Return the 4×3 affine transform that maps the points `source` to the points `target`.

    The two sets are unordered, and each may lack points of the other.

    Returns:
        A matrix for `apply_transform`, or None if no translation is clearly the best.
    """
    shifts = (target - source[:, None]).reshape(-1, 3)
    if len(shifts) == 1 and np.linalg.norm(shifts) < MAX_STRING_DISTANCE:
        return np.vstack([np.eye(3), shifts])
    if min(len(source), len(target)) < 2:
        return None
    scores = -((shifts / _SHIFT_DEVIATIONS) ** 2).sum(axis=1) / 2
    for index, shift in enumerate(shifts):
        distances = ((shifts - shift) ** 2).sum(axis=1).reshape(len(source), -1)
        overlaps = np.exp(-distances / (2 * _MATCH_DEVIATION**2))
        scores[index] += _MATCH_GAIN * min(overlaps.max(axis=0).sum(), overlaps.max(axis=1).sum())
    best = scores.argmax()
    is_distinct = np.linalg.norm(shifts - shifts[best], axis=1) > _MIN_DISTINCT_SHIFT
    if scores[best] < max(_MIN_SCORE, scores[is_distinct].max(initial=-np.inf) + _MIN_MARGIN):
        return None
    transform = np.vstack([np.eye(3), shifts[best]])
    # Soft matches with a shrinking radius align pairs of twin strings before single ones.
    for deviation in (0.6, 0.4, 0.25, 0.15):
        distances = ((apply_transform(transform, source)[:, None] - target) ** 2).sum(axis=2)
        weights = np.exp(-distances / (2 * deviation**2)) + 1e-12
        transform = _fit_affine(source, weights @ target / weights.sum(1)[:, None], weights.max(1))
    return transform


def apply_transform(transform: Array, points: Array) -> Array:
    return np.asarray(points @ transform[:3] + transform[3])


def _fit_affine(source: Array, target: Array, weights: Array) -> Array:
    """Solve weighted least squares, with the linear part regularized toward the identity."""
    source_mean, target_mean = (np.average(x, axis=0, weights=weights) for x in (source, target))
    weighted, prior = (source - source_mean).T * weights, 4 * np.eye(3)
    linear = np.linalg.solve(
        weighted @ (source - source_mean) + prior, weighted @ (target - target_mean) + prior
    )
    return np.vstack([linear, target_mean - source_mean @ linear])
