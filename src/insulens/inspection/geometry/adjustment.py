"""Bundle adjustment: refines the cameras and the points, with the reported poses as a prior.

The prior links only consecutive cameras, so their normal equations are block tridiagonal, and the
time is linear in the number of views.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from insulens.inspection.geometry.camera import (
    PARAMETER_COUNT,
    Array,
    CameraView,
    Indices,
    cast_rays,
    compute_residuals,
)
from insulens.inspection.geometry.pose_noise import (
    POSE_DEVIATIONS,
    TAKEOFF_HEIGHT_VARIANCE,
    compute_transition,
)

_ITERATION_COUNT = 3
_DEGREES_OF_FREEDOM = 4.0
_POINT_DAMPING = 1 / 2.0**2
"""Keeps a point whose rays are parallel near its initial distance."""
_MAX_HEIGHT_STEP = 1.5
"""Meters. A larger change in the height error between two views is a new take-off."""


class Measurements(NamedTuple):
    """The N box centers of a tower."""

    view_indices: Indices
    offsets: Array
    """N×2 pixels from the principal point."""
    deviations: Array
    """N×2 radians."""


class Adjustment(NamedTuple):
    """The refined V×7 `cameras`, and what they predict for each of N measurements.

    A measurement's prediction leaves out that measurement, so a wrong match cannot confirm itself.
    """

    cameras: Array
    points: Array
    corrections: Array
    """N×2 radians, which turn each ray to where the other measurements put it."""
    covariances: Array
    """N×2×2: the uncertainty of the ray that is due to its camera, in square radians."""
    residuals: Array
    """N×2 radians from the corrected ray to its point; 0 if it has none."""


def adjust_bundle(
    views: Sequence[CameraView],
    cameras: Array,
    points: Array,
    measurements: Measurements,
    point_indices: Indices,
    default_distances: Array,
) -> Adjustment:
    """Refine V×7 `cameras` and P×3 `points` by iteratively reweighted least squares.

    Args:
        views: In capture order.
        cameras: The initial parameters.
        points: The initial points.
        measurements: The box centers.
        point_indices: The point of each measurement, or -1.
        default_distances: For each measurement without a point, its assumed distance in meters.
    """
    view_indices, is_matched = measurements.view_indices, point_indices >= 0
    matched_views, matched_points = view_indices[is_matched], point_indices[is_matched]
    metadata_cameras = np.array([view.parameters for view in views])
    prior_diagonal, prior_links = _build_prior(views, cameras - metadata_cameras)
    # A point with few views fits their noise, so it constrains each camera less.
    view_counts = np.bincount(matched_points, minlength=len(points))[matched_points, None]
    variances = (
        measurements.deviations[is_matched] ** 2 * view_counts / (view_counts - 1.5).clip(0.3)
    )
    for iteration in range(_ITERATION_COUNT + 1):
        rays = cast_rays(cameras[view_indices], measurements.offsets)
        targets = cameras[view_indices, :3] + default_distances[:, None] * rays.directions
        targets[is_matched] = points[matched_points]
        residuals, jacobians, _ = compute_residuals(cameras[view_indices], rays, targets)
        distances = (residuals[is_matched] ** 2 / variances).sum(axis=1, keepdims=True)
        weights = _DEGREES_OF_FREEDOM / (_DEGREES_OF_FREEDOM + distances) / variances
        weighted = jacobians[is_matched].mT * weights[:, None]
        hessians = weighted @ jacobians[is_matched]
        camera_blocks = prior_diagonal[..., None] * np.eye(PARAMETER_COUNT)
        np.add.at(camera_blocks, matched_views, hessians[:, :-3, :-3])
        if iteration == _ITERATION_COUNT:
            break
        gradients = (weighted @ residuals[is_matched, :, None])[..., 0]
        errors = cameras - metadata_cameras
        camera_gradients = prior_diagonal * errors
        camera_gradients[1:] += prior_links * errors[:-1]
        camera_gradients[:-1] += prior_links * errors[1:]
        np.add.at(camera_gradients, matched_views, gradients[:, :-3])
        blocks = np.zeros((len(cameras), len(points), PARAMETER_COUNT, 3))
        np.add.at(blocks, (matched_views, matched_points), hessians[:, :-3, -3:])
        coupling = blocks.transpose(0, 2, 1, 3).reshape(len(cameras), PARAMETER_COUNT, points.size)
        # The Schur complement eliminates the cameras.
        right_sides = np.concatenate([coupling, camera_gradients[..., None]], axis=2)
        solved, _ = _solve_tridiagonal(camera_blocks, prior_links, right_sides)
        reduced = -np.tensordot(coupling, solved, ((0, 1), (0, 1)))
        rows = 3 * matched_points[:, None] + np.arange(3)
        np.add.at(reduced, (rows[:, :, None], rows[:, None]), hessians[:, -3:, -3:])
        np.add.at(reduced[:, -1], rows, gradients[:, -3:])
        damped = reduced[:, :-1] + _POINT_DAMPING * np.eye(points.size)
        point_steps = -np.linalg.solve(damped, reduced[:, -1])
        cameras = cameras - solved[..., -1] - solved[..., :-1] @ point_steps
        points = points + point_steps.reshape(-1, 3)
    _, camera_covariances = _solve_tridiagonal(camera_blocks, prior_links, camera_blocks[..., :0])
    covariances = jacobians[..., :-3] @ camera_covariances[view_indices] @ jacobians[..., :-3].mT
    # Remove each matched measurement from its camera's estimate (a Kalman update in reverse).
    matched_covariances = covariances[is_matched]
    gains = matched_covariances @ np.linalg.inv(
        np.eye(2) / weights[..., None] - matched_covariances
    )
    covariances[is_matched] += gains @ matched_covariances
    corrections = np.zeros_like(residuals)
    corrections[is_matched] = -(gains @ residuals[is_matched, :, None])[..., 0]
    return Adjustment(cameras, points, corrections, covariances, residuals - corrections)


def _build_prior(views: Sequence[CameraView], errors: Array) -> tuple[Array, Array]:
    """Return the V×7 diagonal and the (V-1)×7 off-diagonal of the errors' information matrix."""
    diagonal, links = np.zeros_like(errors), np.zeros_like(errors[1:])
    diagonal[0] = POSE_DEVIATIONS**-2
    for index, pair in enumerate(pairwise(views)):
        decay, variances, takeoff_probability = compute_transition(*pair)
        height_step = abs(errors[index + 1, 2] - errors[index, 2])
        if takeoff_probability > 0.1 or height_step > _MAX_HEIGHT_STEP:
            variances[2] += TAKEOFF_HEIGHT_VARIANCE
        diagonal[index] += decay**2 / variances
        diagonal[index + 1] += 1 / variances
        links[index] = -decay / variances
    return diagonal, links


def _solve_tridiagonal(blocks: Array, links: Array, right_sides: Array) -> tuple[Array, Array]:
    """Solve a symmetric system of V×7×7 diagonal `blocks`, whose `links` are diagonal matrices.

    Returns:
        The V×7×K solution, and the diagonal blocks of the inverse.
    """
    inverses, solution = np.empty_like(blocks), right_sides.copy()
    inverses[0] = np.linalg.inv(blocks[0])
    for index, link in enumerate(links):
        gain = link[:, None] * inverses[index]
        inverses[index + 1] = np.linalg.inv(blocks[index + 1] - gain * link)
        solution[index + 1] -= gain @ solution[index]
    solution = inverses @ solution
    for index in reversed(range(len(links))):
        gain = inverses[index] * links[index]
        solution[index] -= gain @ solution[index + 1]
        inverses[index] += gain @ inverses[index + 1] @ gain.T
    return solution, inverses
