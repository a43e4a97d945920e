"""Layout of the report's SVG map, in SVG pixels. The map uses no map tiles."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from insulens.core.records import Position
from insulens.inspection.aggregation.result import InspectionResult, SiteSummary
from insulens.media.geodesy import compute_offset

_WIDTH = 1000
_MIN_HEIGHT, _MAX_HEIGHT = 240, 520
_MARGIN = 60
_MIN_CONTEXT_METERS = 600
"""Towers within this distance of the photos' bounding box are always shown."""
_MAX_SPAN_METERS = 1000
_MAX_TOWER_COUNT = 3000
_MARKER_SIZE = 18
_CHARACTER_WIDTH = 7.5
_STATUS_PRIORITY = ("defect", "incomplete", "not_photographed", "clear")

type Point = tuple[float, float]


class Marker(NamedTuple):
    site: SiteSummary
    point: Point
    has_label: bool


class ScaleBar(NamedTuple):
    length: float
    label: str


@dataclass(frozen=True, slots=True)
class MapLayout:
    width: int
    height: int
    markers: list[Marker]
    """In drawing order: the highest priority is last, so that it is on top."""
    marker_scale: float
    """Less than 1 if full-size markers would overlap."""
    spans: list[tuple[Point, Point]]
    """The segments between consecutive towers of one line."""
    camera_points: list[tuple[int, int]]
    scale_bar: ScaleBar
    omitted_site_count: int


def compute_map_layout(result: InspectionResult) -> MapLayout | None:
    """Lay out the sites and camera positions of `result`, or return None if it has neither."""
    poses = (photo.observation.pose for photo in result.flight.photos.values())
    camera_positions = [pose.position for pose in poses if pose]
    if not camera_positions and not result.sites:
        return None
    origin = camera_positions[0] if camera_positions else result.sites[0].position
    camera_offsets = [compute_offset(origin, position) for position in camera_positions]
    is_nearby = _build_proximity_filter(camera_offsets) if camera_offsets else lambda _: True
    sites = [
        site
        for site in result.sites
        if site.photo_ids or is_nearby(compute_offset(origin, site.position))
    ]
    if len(sites) > _MAX_TOWER_COUNT:
        sites = [site for site in sites if site.photo_ids] or sites[:_MAX_TOWER_COUNT]
    site_offsets = [compute_offset(origin, site.position) for site in sites]
    west, south, east, north = _compute_bounds(camera_offsets + site_offsets)
    pixels_per_meter = min(
        (_WIDTH - 2 * _MARGIN) / max(east - west, 200),
        (_MAX_HEIGHT - 2 * _MARGIN) / max(north - south, 50),
    )
    height = max(round((north - south) * pixels_per_meter) + 2 * _MARGIN, _MIN_HEIGHT)

    def project_position(position: Position) -> Point:
        east_offset, north_offset = compute_offset(origin, position)
        x = (east_offset - (west + east) / 2) * pixels_per_meter
        y = (north_offset - (south + north) / 2) * pixels_per_meter
        return round(_WIDTH / 2 + x, 1), round(height / 2 - y, 1)

    site_points = [(site, project_position(site.position)) for site in sites]
    spans = [
        (start, end)
        for (site, start), (next_site, end) in pairwise(site_points)
        if site.line
        and site.line == next_site.line
        and math.hypot(*compute_offset(site.position, next_site.position)) < _MAX_SPAN_METERS
    ]
    spacings = [math.dist(start, end) for (_, start), (_, end) in pairwise(site_points)]
    site_points.sort(key=lambda pair: _STATUS_PRIORITY.index(pair[0].status))
    camera_points = {(round(x), round(y)) for x, y in map(project_position, camera_positions)}
    return MapLayout(
        width=_WIDTH,
        height=height,
        markers=_build_markers(site_points)[::-1],
        marker_scale=round(min(max(median(spacings or [_MARKER_SIZE]) / _MARKER_SIZE, 0.35), 1), 2),
        spans=spans,
        camera_points=sorted(camera_points),
        scale_bar=_build_scale_bar(pixels_per_meter),
        omitted_site_count=len(result.sites) - len(sites),
    )


def _compute_bounds(points: list[Point]) -> tuple[float, float, float, float]:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _build_proximity_filter(points: list[Point]) -> Callable[[Point], bool]:
    """Return a predicate for the padded bounding box of `points`, which are in meters."""
    west, south, east, north = _compute_bounds(points)
    padding = max(_MIN_CONTEXT_METERS, (east - west) / 4, (north - south) / 4)
    return lambda point: (
        west - padding <= point[0] <= east + padding
        and south - padding <= point[1] <= north + padding
    )


def _build_markers(site_points: list[tuple[SiteSummary, Point]]) -> list[Marker]:
    """Label the markers in order, skipping each label that would overlap an earlier one."""
    occupied_cells: set[tuple[int, int]] = set()
    markers = []
    for site, (x, y) in site_points:
        half_width = len(site.name) * _CHARACTER_WIDTH / 2 + 4
        columns = range(int(x - half_width) // 8, int(x + half_width) // 8 + 1)
        cells = {(column, int(y) // 8 + row) for column in columns for row in (-1, 0, 1, 2)}
        has_label = occupied_cells.isdisjoint(cells)
        if has_label:
            occupied_cells |= cells
        markers.append(Marker(site, (x, y), has_label))
    return markers


def _build_scale_bar(pixels_per_meter: float) -> ScaleBar:
    max_meters = _WIDTH / 6 / pixels_per_meter
    magnitude = 10 ** math.floor(math.log10(max_meters))
    meters = max(step * magnitude for step in (1, 2, 5) if step * magnitude <= max_meters)
    label = f"{meters} m" if meters < 1000 else f"{meters // 1000} km"
    return ScaleBar(round(meters * pixels_per_meter, 1), label)
