"""The towers and camera positions that a plan displays."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from insulens.core.records import Position
from insulens.inspection.aggregation.result import InspectionResult

MAX_CAMERA_COUNT = 400
_MAX_TOWER_COUNT = 1000
_CONTEXT_METERS = 1000
"""The plan omits the towers that are this much farther from the cameras than the nearest one."""
_METERS_PER_DEGREE = 111_320


class PlanTower(msgspec.Struct):
    name: str
    position: Position
    status: str | None = None


class Plan(msgspec.Struct):
    towers: list[PlanTower]
    cameras: list[Position]


def build_result_plan(result: InspectionResult) -> Plan:
    """Return the plan of the photographed towers and their neighbors, with their status."""
    towers = [
        PlanTower(site.name, site.position, "pending" if site.pending_count else site.status)
        for site in result.sites
    ]
    site_positions = [site.position for site in result.sites if site.photo_ids]
    cameras = sample_cameras(result)
    return Plan(select_towers(towers, site_positions or cameras), cameras)


def sample_cameras(result: InspectionResult) -> list[Position]:
    positions = [photo.position for photo in result.photos.values() if photo.position]
    return positions[:: len(positions) // MAX_CAMERA_COUNT + 1]


def select_towers(towers: list[PlanTower], positions: list[Position]) -> list[PlanTower]:
    """Return the `towers` near `positions`, as a register may cover a whole grid."""
    if not (towers and positions):
        return towers[:: len(towers) // _MAX_TOWER_COUNT + 1]
    distances = compute_min_distances([tower.position for tower in towers], positions)
    indices = np.flatnonzero(distances <= distances.min() + _CONTEXT_METERS)
    nearest_indices = indices[np.argsort(distances[indices])[:_MAX_TOWER_COUNT]]
    return [towers[index] for index in sorted(nearest_indices)]


def compute_min_distances(origins: Sequence[Position], targets: Sequence[Position]) -> np.ndarray:
    """Return the chord from each origin to its nearest target in meters; inf without targets."""
    if not (origins and targets):
        return np.full(len(origins), math.inf)
    origin_vectors, target_vectors = _to_unit_vectors(origins), _to_unit_vectors(targets)
    # Batches limit the matrix to about a million elements.
    batches = np.array_split(origin_vectors, len(origins) * len(targets) // 2**20 + 1)
    cosines = np.concatenate([(batch @ target_vectors.T).max(axis=1) for batch in batches])
    return np.degrees(np.sqrt(2 * np.maximum(1 - cosines, 0))) * _METERS_PER_DEGREE


def _to_unit_vectors(positions: Sequence[Position]) -> np.ndarray:
    latitudes, longitudes = np.radians([(item.latitude, item.longitude) for item in positions]).T
    radii = np.cos(latitudes)
    return np.column_stack(
        [radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)]
    )
