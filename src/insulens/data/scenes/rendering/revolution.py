"""Rasterization of solids of revolution at any tilt.

A profile is a list of (radius, height) vertices in disc diameters, from the top of the axis
outward and back. In a sprite the axis runs left to right, from the cap to the pin.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from insulens.core.boxes import Floats

Profile = Sequence[tuple[float, float]]
Mask = NDArray[np.bool_]
CutFunction = Callable[[Floats, Floats], Floats]
"""Maps (radius, bearing) to the signed distance into a removed piece; negative outside it."""
_STEP = 0.65
"""The sample spacing in pixels, small enough to leave no holes."""
_INDEX_BITS = 32


@dataclass(frozen=True, slots=True)
class Pose:
    """A sprite's viewpoint and resolution. At a positive `tilt` the pin faces the camera."""

    tilt: float
    pixels: int
    """Pixels per disc diameter."""
    extent: float
    """The maximum absolute height that fits in the sprite."""

    @property
    def shape(self) -> tuple[int, int]:
        along = self.extent * math.cos(self.tilt) + 0.5 * abs(math.sin(self.tilt))
        return 2 * math.ceil(self.pixels / 2) + 5, 2 * math.ceil(along * self.pixels) + 5


@dataclass(frozen=True, slots=True, eq=False)
class Surface:
    """One row for each sprite pixel that a solid covers."""

    pixel_indices: NDArray[np.intp]
    """Flat indices into the sprite."""
    radius: Floats
    height: Floats
    bearing: Floats
    """The azimuth about the axis; zero faces the camera."""
    along: Floats
    """The fraction of the profile's arc length."""
    depth: Floats
    """Towards the camera."""
    normal: Floats
    """N×3: right, down and towards the camera."""


def rasterize_revolved_surface(
    profile: Profile, pose: Pose, cut: CutFunction | None = None
) -> Surface:
    """Return the surface sample that is nearest to the camera in each pixel."""
    radius, height, outward, axial = _resample_profile(tuple(profile), pose.pixels)
    count = math.ceil(2 * math.pi * radius.max() * pose.pixels / _STEP)
    bearing = np.linspace(-math.pi, math.pi, count, dtype=np.float32)
    sin, cos = math.sin(pose.tilt), math.cos(pose.tilt)
    forward, lateral = np.outer(radius, np.cos(bearing)), np.outer(radius, np.sin(bearing))
    rows, columns = pose.shape
    column = ((height[:, None] * cos - forward * sin) * pose.pixels + columns / 2).astype(np.int32)
    pixel_indices = ((lateral * pose.pixels + rows / 2).astype(np.int32) * columns + column).ravel()
    depth = (height[:, None] * sin + forward * cos).ravel()
    # With the depth in a key's high bits, one maximum finds each pixel's nearest sample.
    keys = ((depth + 4) * 4096).astype(np.int64) << _INDEX_BITS | np.arange(depth.size)
    if cut:
        keys[cut(radius[:, None], bearing[None]).ravel() > 0] = 0
    nearest = np.zeros(rows * columns, np.int64)
    np.maximum.at(nearest, pixel_indices, keys)
    covered = np.flatnonzero(nearest)
    sample = nearest[covered] & (2**_INDEX_BITS - 1)
    ring_index, bearing_index = np.divmod(sample, count)
    bearing, outward, axial = bearing[bearing_index], outward[ring_index], axial[ring_index]
    facing = outward * np.cos(bearing)
    normal = [axial * cos - facing * sin, outward * np.sin(bearing), axial * sin + facing * cos]
    along = ring_index.astype(np.float32) / len(radius)
    return Surface(
        covered,
        radius[ring_index],
        height[ring_index],
        bearing,
        along,
        depth[sample],
        np.stack(normal, 1),
    )


@lru_cache(16)
def _resample_profile(profile: Profile, pixels: int) -> Floats:
    """Return 4×N radius, height, radial normal and axial normal, evenly spaced by arc length."""
    corners = np.asarray(profile)
    for _ in range(2):  # Chaikin's corner cutting smooths the normals.
        first, second = corners[:-1], corners[1:]
        cuts = np.stack([0.75 * first + 0.25 * second, 0.25 * first + 0.75 * second], 1)
        corners = np.concatenate([corners[:1], cuts.reshape(-1, 2), corners[-1:]])
    lengths = np.append(0, np.hypot(*np.diff(corners, axis=0).T).cumsum())
    steps = np.linspace(0, lengths[-1], math.ceil(lengths[-1] * pixels / _STEP) + 2)
    radius, height = (np.interp(steps, lengths, values) for values in corners.T)
    slope = np.arctan2(np.gradient(height), np.gradient(radius))
    return np.array([radius, height, np.sin(slope), -np.cos(slope)], np.float32)
