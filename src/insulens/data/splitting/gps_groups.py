"""Group photos by GPS distance, because nearby photos probably show the same tower."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np

from insulens.core.disjoint_set import DisjointSet
from insulens.core.records import Position
from insulens.media.geodesy import EARTH_RADIUS

_STEPS_PER_RADIUS = 40
"""Positions are quantized to this resolution, which bounds the number of points in a cell."""
_CELL_SIDE = math.floor(_STEPS_PER_RADIUS / math.sqrt(3))
"""All points in one cubic cell are within the radius; none more than two cells apart are."""
_NEIGHBOR_OFFSETS = [offset for offset in product(range(-2, 3), repeat=3) if offset > (0, 0, 0)]


def group_by_distance(
    components: DisjointSet, positions: Sequence[Position | None], radius_meters: float
) -> None:
    """Merge any two elements of `components` whose `positions` are within `radius_meters`."""
    step_meters = radius_meters / _STEPS_PER_RADIUS
    points = [_quantize_position(item, step_meters) if item else None for item in positions]
    cells = [tuple(value // _CELL_SIDE for value in point) if point else None for point in points]
    components.merge_by_key(cells)
    grid: dict[tuple[int, ...], dict[tuple[int, ...], int]] = defaultdict(dict)
    for index, (point, cell) in enumerate(zip(points, cells, strict=True)):
        if point and cell:
            grid[cell][point] = index
    for (x, y, z), members in grid.items():
        for dx, dy, dz in _NEIGHBOR_OFFSETS:
            if neighbors := grid.get((x + dx, y + dy, z + dz)):
                differences = np.array(list(members))[:, None] - np.array(list(neighbors))
                if np.square(differences).sum(axis=2).min() <= _STEPS_PER_RADIUS**2:
                    components.merge_sets(min(members.values()), min(neighbors.values()))


def _quantize_position(position: Position, step_meters: float) -> tuple[int, ...]:
    """Return Earth-centered coordinates, which are continuous at the poles and the antimeridian."""
    latitude, longitude = math.radians(position.latitude), math.radians(position.longitude)
    x, y = math.cos(latitude) * math.cos(longitude), math.cos(latitude) * math.sin(longitude)
    return tuple(round(value * EARTH_RADIUS / step_meters) for value in (x, y, math.sin(latitude)))
