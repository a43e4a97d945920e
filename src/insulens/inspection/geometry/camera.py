"""A pinhole camera in a local frame whose axes are east, north and up, in meters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]

PARAMETER_COUNT = 7
"""A camera's parameters are east, north, up, heading, pitch, roll and ln(focal length).

The angles are in radians, and the focal length is in pixels.
"""
_BOX_DEVIATION = 0.04
"""Of a box's center, as a fraction of its size."""
_LENS_DEVIATION = 0.004
"""Radians of distortion, which the pinhole model omits."""


@dataclass(frozen=True, slots=True, eq=False)
class CameraView:
    """The pose that a photo's metadata reports, and the boxes detected in it."""

    parameters: Array
    width: int
    height: int
    time: float | None
    """The capture time in seconds, from any origin that all views share."""
    string_boxes: Array
    """N×4, in pixels."""
    defect_boxes: Array
    weak_boxes: Array
    """Defects that score below their threshold."""
    labels: tuple[str, ...]
    """The classes of `defect_boxes`, then those of `weak_boxes`."""

    @property
    def boxes(self) -> Array:
        """The string boxes, then the defect boxes, then the weak ones."""
        return np.concatenate([self.string_boxes, self.defect_boxes, self.weak_boxes])

    def compute_center_offsets(self, boxes: Array) -> Array:
        """Return the N×2 pixel offsets of the centers of `boxes` from the principal point."""
        return (boxes[:, :2] + boxes[:, 2:] - (self.width, self.height)) / 2

    def compute_angular_sizes(self, boxes: Array) -> Array:
        """Return the N×2 widths and heights of `boxes`, in radians."""
        return (boxes[:, 2:] - boxes[:, :2]).clip(1) * np.exp(-self.parameters[6])

    def compute_deviations(self, boxes: Array) -> Array:
        """Return the N×2 standard deviations of the centers of `boxes`, in radians."""
        sizes = self.compute_angular_sizes(boxes)
        is_truncated = (boxes[:, :2] < 2) | (boxes[:, 2:] > (self.width - 2, self.height - 2))
        return np.hypot(_LENS_DEVIATION, np.where(is_truncated, 0.4, _BOX_DEVIATION) * sizes)


class Rays(NamedTuple):
    """Rays through image points, with any leading dimensions."""

    directions: Array
    """…×3 unit vectors."""
    bases: Array
    """…×2×3 unit vectors that are perpendicular to the ray: image right and image down."""
    jacobians: Array
    """…×2×4 derivatives of the direction, in `bases`, by the last four camera parameters."""

    def select_rows(self, indices: Indices) -> "Rays":
        return Rays(self.directions[indices], self.bases[indices], self.jacobians[indices])


def compute_axes(parameters: Array) -> Array:
    """Return the …×3×3 right, down and forward axes of the cameras with …×7 `parameters`."""
    sines, cosines = np.sin(parameters[..., 3:6]), np.cos(parameters[..., 3:6])
    sin_heading, sin_pitch, sin_roll = sines[..., 0], sines[..., 1], sines[..., 2:]
    cos_heading, cos_pitch, cos_roll = cosines[..., 0], cosines[..., 1], cosines[..., 2:]
    right, down = np.zeros_like(sines), np.empty_like(sines)
    axes = np.empty((*sines.shape, 3))
    right[..., 0], right[..., 1] = cos_heading, -sin_heading
    down[..., 0], down[..., 1] = sin_heading * sin_pitch, cos_heading * sin_pitch
    down[..., 2] = -cos_pitch
    axes[..., 0, :] = cos_roll * right + sin_roll * down
    axes[..., 1, :] = cos_roll * down - sin_roll * right
    axes[..., 2, 0], axes[..., 2, 1] = sin_heading * cos_pitch, cos_heading * cos_pitch
    axes[..., 2, 2] = sin_pitch
    return axes


def cast_rays(parameters: Array, offsets: Array) -> Rays:
    """Return the rays through the …×2 pixel `offsets` from the principal point.

    The leading dimensions of the …×7 `parameters` and of `offsets` are broadcast.
    """
    normalized = offsets * np.exp(-parameters[..., 6:])
    x, y = normalized[..., 0], normalized[..., 1]
    row_norm = np.sqrt(1 + y * y)
    norm = np.sqrt(1 + y * y + x * x)
    # The rows are the two basis vectors and the direction, in the camera's axes.
    frame = np.zeros((*x.shape, 3, 3))
    frame[..., 1, 1], frame[..., 1, 2] = 1 / row_norm, -y / row_norm
    frame[..., 2, 0], frame[..., 2, 1], frame[..., 2, 2] = x / norm, y / norm, 1 / norm
    frame[..., 0, 0] = row_norm / norm
    frame[..., 0, 1:] = frame[..., 2, 1:] * (-x / row_norm)[..., None]
    world_frame = frame @ compute_axes(parameters)
    # A rotation about a unit axis k moves the direction by (k·down, -k·right) in the basis.
    rotation_axes = np.empty((*x.shape, 2, 3))
    rotation_axes[..., 0] = -world_frame[..., :2, 2]
    heading = parameters[..., 3:4]
    rotation_axes[..., 1] = (
        np.cos(heading) * world_frame[..., :2, 0] - np.sin(heading) * world_frame[..., :2, 1]
    )
    rotation_axes[..., 2] = frame[..., :2, 2]
    jacobians = np.empty((*x.shape, 2, 4))
    jacobians[..., 0, :3] = rotation_axes[..., 1, :]
    jacobians[..., 1, :3] = -rotation_axes[..., 0, :]
    jacobians[..., 3] = frame[..., :2, 2] * frame[..., 2:, 2]
    return Rays(world_frame[..., 2, :], world_frame[..., :2, :], jacobians)


def project_points(parameters: ArrayLike, points: ArrayLike) -> tuple[Array, Array]:
    """Project …×3 `points` with the cameras of …×7 `parameters`, with broadcasting.

    Returns:
        The …×2 pixel offsets from the principal point, and the depths along the optical axis in
        meters. An offset is meaningless where the depth is not positive.
    """
    parameters = np.asarray(parameters, float)
    relative = np.asarray(points, float) - parameters[..., :3]
    local = (compute_axes(parameters) @ relative[..., None])[..., 0]
    depths = local[..., 2:]
    return local[..., :2] * np.exp(parameters[..., 6:]) / np.maximum(depths, 1e-3), depths[..., 0]


def compute_parallax(directions: Array) -> float:
    """Return the largest angle between two of the lines with N×3 unit `directions`, in radians."""
    return float(np.arccos(min(np.abs(directions @ directions.T).min(), 1)))


def compute_residuals(parameters: Array, rays: Rays, points: Array) -> tuple[Array, Array, Array]:
    """Compare N `rays` of the cameras with N×7 `parameters` with N×3 `points`.

    Returns:
        The N×2 angles from each ray to its point, their N×2×10 derivatives by the camera's
        parameters and the point, and the N distances along the rays in meters.
    """
    relative = (points - parameters[:, :3])[..., None]
    directions = rays.directions[:, None]
    distances = np.maximum(directions @ relative, 1)
    residuals = rays.bases @ relative / distances
    by_point = (rays.bases - residuals * directions) / distances
    jacobians = np.concatenate([-by_point, -rays.jacobians, by_point], axis=2)
    return residuals[..., 0], jacobians, distances[:, 0, 0]
