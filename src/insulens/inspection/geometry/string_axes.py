"""The direction and length of each located string, and which of its ends is on the tower."""

import numpy as np

from insulens.inspection.geometry.camera import Array

_DIRECTION_COUNT = 300
_DISC_RADIUS = 0.14
"""Meters."""
_MIN_SUSPENSION_SINE = 0.6
"""A string that is steeper than this hangs from its upper end."""
_MIN_TOWER_WIDTH = 3.5
"""Meters. Strings that span less than this may all be on one side of the tower."""


def _build_directions() -> Array:
    """Return unit vectors that cover the upper hemisphere evenly (a Fibonacci lattice)."""
    heights = np.linspace(0, 1, _DIRECTION_COUNT)
    azimuths = np.arange(_DIRECTION_COUNT) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt(1 - heights**2)
    return np.stack([radii * np.cos(azimuths), radii * np.sin(azimuths), heights], axis=1)


_DIRECTIONS = _build_directions()


def fit_half_axis(bases: Array, sizes: Array) -> Array:
    """Return the vector from a string's center to its upper end that best explains its boxes.

    Args:
        bases: N×2×3 unit vectors, image right and image down, of its N boxes.
        sizes: N×2 widths and heights of the boxes, in meters at the string's distance.
    """
    extents = (sizes.ravel() / 2 - _DISC_RADIUS).clip(0)
    projections = np.abs(_DIRECTIONS @ bases.reshape(-1, 3).T)
    lengths = projections @ extents / ((projections**2).sum(axis=1) + 0.05)
    # The absolute error tolerates a box that covers only a part of the string.
    best = np.abs(lengths[:, None] * projections - extents).sum(axis=1).argmin()
    return np.asarray(lengths[best] * _DIRECTIONS[best])


def estimate_tower_axis(centers: Array) -> Array | None:
    """Return the east and north of the middle of N×3 string `centers`, if they surround it."""
    if len(centers) < 2:
        return None
    offsets = centers[:, :2] - centers[:, :2].mean(axis=0)
    principal_axes = np.linalg.eigh(offsets.T @ offsets)[1]
    coordinates = centers[:, :2] @ principal_axes
    if np.ptp(coordinates[:, 1]) < _MIN_TOWER_WIDTH:
        return None
    return np.asarray(principal_axes @ (coordinates.min(axis=0) + coordinates.max(axis=0)) / 2)


def find_tower_end(center: Array, half_axis: Array, all_centers: Array) -> int:
    """Return 1 if `center + half_axis` is the tower end, -1 for the other end, and 0 if unknown."""
    if half_axis[2] > _MIN_SUSPENSION_SINE * np.linalg.norm(half_axis):
        return 1
    # A tension string points at the strings on the other side of the tower.
    direction = half_axis[:2] / (np.linalg.norm(half_axis[:2]) + 1e-9)
    offsets = (all_centers[:, :2] - center[:2]) @ direction
    balance = offsets.max() + offsets.min()
    return int(np.sign(balance)) if abs(balance) > _MIN_TOWER_WIDTH / 2 else 0
