"""Validation of WGS 84 coordinates, and offsets between nearby positions."""

import math

from insulens.core.records import Position

EARTH_RADIUS = 6_371_008.8
"""The mean radius, in meters."""


def build_position(latitude: float | None, longitude: float | None) -> Position | None:
    """Return the position at `latitude` and `longitude`, rounded to 7 decimals of a degree.

    Return None for the values that receivers write without a fix: a missing coordinate, (0, 0),
    or a coordinate out of range.
    """
    if latitude is None or longitude is None or latitude == longitude == 0:
        return None
    if abs(latitude) > 90 or abs(longitude) > 180:
        return None
    return Position(round(latitude, 7), round(longitude, 7))


def compute_offset(start: Position, end: Position) -> tuple[float, float]:
    """Return the (east, north) offset from `start` to `end`, in meters.

    The equirectangular approximation is accurate over tens of kilometers.
    """
    longitude_difference = (end.longitude - start.longitude + 180) % 360 - 180
    mean_latitude = (start.latitude + end.latitude) / 2
    east_radians = math.radians(longitude_difference) * math.cos(math.radians(mean_latitude))
    return EARTH_RADIUS * east_radians, EARTH_RADIUS * math.radians(end.latitude - start.latitude)


def compute_distance(start: Position, end: Position) -> float:
    """Return the horizontal distance from `start` to `end`, in meters."""
    return math.hypot(*compute_offset(start, end))


def compute_bearing(start: Position, end: Position) -> float:
    """Return the direction from `start` to `end`, in degrees clockwise from north."""
    return math.degrees(math.atan2(*compute_offset(start, end))) % 360


def compute_angle_difference(first: float, second: float) -> float:
    """Return the smaller angle between two directions, from 0 to 180 degrees."""
    return abs((first - second + 180) % 360 - 180)


def apply_offset(start: Position, east: float, north: float) -> Position:
    """Return the position `east` and `north` meters from `start`. It inverts `compute_offset`."""
    latitude = start.latitude + math.degrees(north / EARTH_RADIUS)
    parallel_radius = EARTH_RADIUS * math.cos(math.radians((start.latitude + latitude) / 2))
    longitude = start.longitude + math.degrees(east / parallel_radius)
    return Position(round(latitude, 7), round((longitude + 180) % 360 - 180, 7))
