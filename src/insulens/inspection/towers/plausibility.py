"""The diagnosis of a register whose towers are far from all photos."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from insulens.core.boxes import Floats
from insulens.core.records import Position
from insulens.inspection.towers.tower import Tower
from insulens.media.geodesy import EARTH_RADIUS
from insulens.system.errors import InsulensError

logger = logging.getLogger(__name__)

_MAX_REGISTER_DISTANCE = 2000
"""A register is plausible if one of its towers is within this many meters of a photo."""
_MAX_SAMPLE_COUNT = 20
_UTM_ZONE_DEGREES = 6


def validate_register(
    path: Path, towers: Sequence[Tower], photo_positions: Iterable[Position]
) -> str | None:
    """If all `towers`, read from `path`, are far from `photo_positions`, log the likely cause.

    Returns:
        The logged message, or None if the register is plausible.

    Raises:
        InsulensError: The towers are near the photos only with latitude and longitude swapped.
    """
    # Rounding to about 1 km and sampling bound the time for any flight.
    grid_points = sorted(
        {(round(point.latitude, 2), round(point.longitude, 2)) for point in photo_positions}
    )
    if not grid_points or not towers:
        return None
    photos = np.array(grid_points[:: len(grid_points) // _MAX_SAMPLE_COUNT + 1])
    points = np.array([(tower.latitude, tower.longitude) for tower in towers])

    def is_near(candidate_points: Floats) -> bool:
        return _compute_min_distance(photos, candidate_points) <= _MAX_REGISTER_DISTANCE

    if is_near(points):
        return None
    distance = _compute_min_distance(photos, points)
    distance_text = f"the nearest tower is {distance / 1000:,.0f} km from the photos"
    if is_near(points[:, ::-1]):
        raise InsulensError(
            f"{path} has latitude and longitude swapped ({distance_text}): swap them; GeoJSON and "
            "KML put longitude first. If the register is right, a video's .SRT has them swapped"
        )
    cause = "check that it is the register of this line, and its coordinate system (--crs)"
    for signs, axes in {(1, -1): "longitudes", (-1, 1): "latitudes", (-1, -1): "positions"}.items():
        if is_near(points * signs):
            cause = f"its {axes} have the wrong sign: south and west are negative"
    for zone_count in (-2, -1, 1, 2):
        if is_near(points + np.array([0, zone_count * _UTM_ZONE_DEGREES])):
            direction = "higher" if zone_count > 0 else "lower"
            cause = f"its UTM zone is probably {abs(zone_count)} {direction}: correct it with --crs"
    message = f"{path}: {distance_text}; {cause}"
    logger.warning("%s", message)
    return message


def _compute_min_distance(origins: Floats, targets: Floats) -> float:
    """Return the least great-circle meters between N×2 and M×2 latitudes and longitudes."""
    start, end = np.radians(origins)[:, None], np.radians(targets)
    half_chords = np.sin((end - start) / 2) ** 2
    haversines = half_chords[..., 0] + half_chords[..., 1] * np.cos(start[..., 0]) * np.cos(
        end[:, 0]
    )
    return float(2 * EARTH_RADIUS * np.arcsin(np.sqrt(np.clip(haversines.min(), 0, 1))))
