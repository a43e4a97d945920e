"""The choice of the tower that a camera pose shows, from all of the evidence."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

from insulens.core.records import Position
from insulens.inspection.towers.tower import Tower
from insulens.media.geodesy import (
    EARTH_RADIUS,
    compute_angle_difference,
    compute_bearing,
    compute_distance,
)
from insulens.media.pose import Pose

DEFAULT_MAX_DISTANCE = 100.0
"""Meters from the camera to its tower."""
_SITE_RADIUS = 60.0
"""Meters: larger than a drone's orbit around a tower, and smaller than a span."""
_TOWER_RADIUS = 10.0
"""Maximum meters from a tower's registered position to its strings, including GPS error."""
_TOWER_ELEVATION_RANGE = (-30.0, 100.0)
"""Meters above the takeoff point between which a tower may stand, allowing for the terrain."""
_MAX_ALTITUDE = 120.0
"""Meters: the legal ceiling, assumed for a camera whose altitude is unknown."""
_DEFAULT_FIELD_OF_VIEW = 80.0
"""Degrees, for a photo whose metadata has no field of view."""
_NADIR_PITCH = -70.0
"""Degrees. At or below this pitch the camera points down, so its heading is ignored."""
_DISTANCE_DOUBLING_ANGLE = 20.0
"""A tower this many degrees from the optical axis is ranked as if it were twice as far away."""
_MAX_VIEW_DISTANCE_FACTOR = 3
"""A zoom lens may show a tower up to this multiple of the maximum distance."""
_LASER_RADIUS = 30.0
"""Maximum meters from a laser target to the tower that it hit, including the heading error."""
_MIN_LASER_HEIGHT = 3.0
"""A laser target fewer meters above the takeoff point is probably the ground."""
_LASER_WEIGHT, _SEQUENCE_WEIGHT = 0.25, 0.6
"""The factors of a tower's cost if the laser hit it, and if both adjacent photos show it."""

type MatchMethod = Literal["laser", "in view", "nearest", "out of view", "sequence"]


class TowerMatch(msgspec.Struct, frozen=True):
    """The tower that a photo is assigned to."""

    tower: Tower
    distance: float | None
    """Meters from the camera; None if the photo has no position."""
    method: MatchMethod


class Neighbor(NamedTuple):
    """A tower and its distance, in meters."""

    distance: float
    tower: Tower


class TowerMatcher:
    """Matches camera poses to the `towers` that are within `max_distance` meters."""

    def __init__(self, towers: Iterable[Tower], max_distance: float) -> None:
        self._towers = sorted(towers, key=_get_latitude)
        self.max_distance = max_distance

    def match_pose(self, pose: Pose, sequence_tower: Tower | None = None) -> TowerMatch | None:
        """Return the most probable tower in view, or else the nearest; None if none is in range.

        A tower's cost is its distance, increased by its angle from the optical axis, and reduced
        if the laser hit it or if it is `sequence_tower`, which the photos before and after show.
        A laser hit or `sequence_tower` may be beyond `max_distance`.
        """
        laser_tower, is_structure_hit = self._find_laser_tower(pose)
        max_view_distance = _MAX_VIEW_DISTANCE_FACTOR * self.max_distance
        neighbors = self.find_neighbors(pose.position, self.max_distance)
        distant_towers = {laser_tower, sequence_tower} - {tower for _, tower in neighbors}
        candidates = neighbors + [
            Neighbor(compute_distance(pose.position, tower.position), tower)
            for tower in distant_towers
            if tower
        ]
        matches: list[tuple[float, TowerMatch]] = []
        is_beam_blocked = False
        for distance, tower in sorted(candidates, key=lambda candidate: candidate.distance):
            if (angle := _compute_view_angle(pose, tower, distance)) is None:
                continue
            cost = distance * (1 + (angle / _DISTANCE_DOUBLING_ANGLE) ** 2)
            method: MatchMethod = "nearest" if _get_heading(pose) is None else "in view"
            if tower == laser_tower:
                # A beam passes through a lattice, so a hit behind another tower is no evidence.
                if is_structure_hit and not is_beam_blocked:
                    cost, method = cost * _LASER_WEIGHT, "laser"
            elif distance > self.max_distance:
                if distance > max_view_distance or method == "nearest":
                    continue
                method = "sequence"
            is_beam_blocked |= angle == 0
            cost *= _SEQUENCE_WEIGHT if tower == sequence_tower else 1
            matches.append((cost, TowerMatch(tower, distance, method)))
        if matches:
            return min(matches, key=lambda match: match[0])[1]
        if not neighbors:
            return None
        return TowerMatch(neighbors[0].tower, neighbors[0].distance, "out of view")

    def find_distant_towers(self, pose: Pose) -> list[Tower]:
        """Return the towers beyond `max_distance` that a zoom lens at `pose` may show."""
        radius = _MAX_VIEW_DISTANCE_FACTOR * max(self.max_distance, DEFAULT_MAX_DISTANCE)
        return [
            tower
            for distance, tower in self.find_neighbors(pose.position, radius)
            if distance > self.max_distance
            and _compute_view_angle(pose, tower, distance) is not None
        ]

    def find_neighbors(self, center: Position, radius: float) -> list[Neighbor]:
        """Return the towers within `radius` meters of `center`, nearest first."""
        return _find_neighbors(self._towers, center, radius)

    def _find_laser_tower(self, pose: Pose) -> tuple[Tower | None, bool]:
        """Return the tower at the laser target, and whether the target is above the ground."""
        if not pose.target or not (neighbors := self.find_neighbors(pose.target, _LASER_RADIUS)):
            return None, False
        if pose.altitude is None or pose.pitch is None or pose.target_distance is None:
            return neighbors[0].tower, True
        height = pose.altitude + pose.target_distance * math.sin(math.radians(pose.pitch))
        return neighbors[0].tower, height >= _MIN_LASER_HEIGHT


def assign_sites(poses: Sequence[Pose | None]) -> list[Tower | None]:
    """Cluster `poses` by position and return the site of each, or None where the pose is None.

    A pose that is more than `_SITE_RADIUS` from every existing site creates a new site.
    """
    sites: list[Tower] = []
    assignments: list[Tower | None] = []
    for pose in poses:
        if pose is None:
            assignments.append(None)
        elif neighbors := _find_neighbors(sites, pose.position, _SITE_RADIUS):
            assignments.append(neighbors[0].tower)
        else:
            position = pose.position
            site = Tower(f"Site {len(sites) + 1}", "", position.latitude, position.longitude)
            insort(sites, site, key=_get_latitude)
            assignments.append(site)
    return assignments


def _get_heading(pose: Pose) -> float | None:
    """Return the direction of view, or None if it is unknown or the camera points down."""
    if pose.pitch is not None and pose.pitch <= _NADIR_PITCH:
        return None
    if pose.heading is None and pose.target:
        return compute_bearing(pose.position, pose.target)
    return pose.heading


def _compute_view_angle(pose: Pose, tower: Tower, distance: float) -> float | None:
    """Return the degrees from the optical axis to the edge of `tower`; None if out of view."""
    half_field_of_view = (pose.field_of_view or _DEFAULT_FIELD_OF_VIEW) / 2
    horizontal_angle = vertical_angle = 0.0
    heading = _get_heading(pose)
    if heading is not None and distance >= _TOWER_RADIUS / 5:
        bearing = compute_bearing(pose.position, tower.position)
        angular_radius = math.degrees(math.atan2(_TOWER_RADIUS, distance))
        horizontal_angle = max(compute_angle_difference(bearing, heading) - angular_radius, 0)
        if pose.pitch is None and distance <= _TOWER_RADIUS:
            # The camera may point down at the tower below it, whatever its heading.
            horizontal_angle = min(horizontal_angle, half_field_of_view, _DISTANCE_DOUBLING_ANGLE)
    if pose.pitch is not None:
        bottom, top = _TOWER_ELEVATION_RANGE
        bottom -= _MAX_ALTITUDE if pose.altitude is None else max(pose.altitude, 0)
        top = max(top - (pose.altitude or 0), 0)
        edge_distance = max(distance - _TOWER_RADIUS, 0)
        min_pitch, max_pitch = (math.degrees(math.atan2(z, edge_distance)) for z in (bottom, top))
        vertical_angle = max(min_pitch - pose.pitch, pose.pitch - max_pitch, 0)
    if max(horizontal_angle, vertical_angle) > half_field_of_view and heading is not None:
        return None
    return math.hypot(horizontal_angle, vertical_angle)


def _find_neighbors(towers: list[Tower], center: Position, radius: float) -> list[Neighbor]:
    """Return the `towers` (sorted by latitude) within `radius` meters, nearest first."""
    latitude_radius = math.degrees(radius / EARTH_RADIUS)
    start = bisect_left(towers, center.latitude - latitude_radius, key=_get_latitude)
    stop = bisect_right(towers, center.latitude + latitude_radius, key=_get_latitude)
    # A line that runs east to west has all of its towers in this band of latitudes.
    max_latitude = min(abs(center.latitude) + latitude_radius, 90)
    longitude_radius = latitude_radius / math.cos(math.radians(max_latitude))
    west, width = center.longitude - longitude_radius, 2 * longitude_radius
    neighbors = [
        Neighbor(distance, tower)
        for tower in towers[start:stop]
        if (tower.longitude - west) % 360 <= width
        and (distance := compute_distance(center, tower.position)) <= radius
    ]
    return sorted(neighbors, key=lambda neighbor: neighbor.distance)


def _get_latitude(tower: Tower) -> float:
    return tower.latitude
