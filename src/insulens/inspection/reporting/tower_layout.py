"""Layout of a tower's plan and elevation in the report, in SVG pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from insulens.inspection.aggregation.site_model import SiteModel
from insulens.inspection.aggregation.summaries import Finding, SiteSummary
from insulens.inspection.geometry.camera import Array

WIDTH, HEIGHT = 480, 250
_MARGIN = 26
_MIN_EXTENT = 8.0
"""Meters."""
_LABEL_SPACING = 19

type Point = tuple[float, float]


class DefectMarker(NamedTuple):
    number: int
    finding: Finding
    point: Point
    label_point: Point


class Drawing(NamedTuple):
    title: str
    strings: list[tuple[Point, Point, str]]
    """The two ends and the status of each string."""
    defects: list[DefectMarker]
    cameras: list[tuple[Point, Point]]
    """Each camera's position, and a point in its viewing direction."""
    tower_axis: Point | None
    """Only its x applies to the elevation."""
    height_lines: list[tuple[float, int]]
    """The y and the meters of each grid line; empty for the plan."""
    scale: float
    """Pixels per meter."""


def compute_drawings(
    model: SiteModel, site: SiteSummary, findings: Sequence[Finding]
) -> list[Drawing]:
    """Return the plan and the elevation of `site`, or nothing if no string is located."""
    strings = [string for string in site.strings if string.ends]
    if not strings:
        return []
    ends = np.array([string.ends for string in strings], float)
    cameras = np.array(model.reconstruction.cameras)
    headings = np.stack(
        [np.sin(cameras[:, 3]), np.cos(cameras[:, 3]), np.tan(cameras[:, 4].clip(-1.4, 1.4))], 1
    )
    located = [
        (number, x) for number, x in enumerate(findings, 1) if x.point and x.site == site.name
    ]
    points = np.reshape([finding.point for _, finding in located], (-1, 3))
    subject = np.concatenate([ends.reshape(-1, 3), points])
    axis = model.reconstruction.tower_axis

    def draw_projection(title: str, matrix: Array, framed_points: Array, is_plan: bool) -> Drawing:
        lower, upper = (framed_points @ matrix).min(axis=0), (framed_points @ matrix).max(axis=0)
        extents = np.maximum(upper - lower, _MIN_EXTENT)
        scale = float(((np.array([WIDTH, HEIGHT]) - 2 * _MARGIN) / extents).min())

        def project_point(point: Array) -> Point:
            x, y = ((point @ matrix - (lower + upper) / 2) * scale).tolist()
            return round(WIDTH / 2 + x, 1), round(HEIGHT / 2 - y, 1)

        step = 2 if scale > 12 else 5
        center_height, half_range = (lower[1] + upper[1]) / 2, (HEIGHT / 2 - 14) / scale
        heights = range(
            math.ceil((center_height - half_range) / step) * step,
            int(center_height + half_range),
            step,
        )
        pointers = 11 / scale * headings / np.linalg.norm(headings, axis=1, keepdims=True)
        camera_lines = [
            (project_point(x), project_point(x + y))
            for x, y in zip(cameras[:, :3], pointers, strict=True)
        ]
        return Drawing(
            title=title,
            strings=[
                (project_point(a), project_point(b), x.status)
                for (a, b), x in zip(ends, strings, strict=True)
            ],
            defects=_place_labels(
                [(n, x, project_point(p)) for (n, x), p in zip(located, points, strict=True)]
            ),
            cameras=[
                line for line in camera_lines if 0 < line[0][0] < WIDTH and 0 < line[0][1] < HEIGHT
            ],
            tower_axis=project_point(np.array([*axis, 0])) if axis else None,
            height_lines=[]
            if is_plan
            else [(project_point(np.array([0, 0, x]))[1], x) for x in heights],
            scale=round(scale, 2),
        )

    # The elevation is seen from the south or the east, whichever separates the strings more.
    is_from_south = np.ptp(subject[:, 0]) >= np.ptp(subject[:, 1])
    elevation_matrix = np.eye(3)[:, [0 if is_from_south else 1, 2]]
    return [
        draw_projection(
            "Plan, north up", np.eye(3)[:, :2], np.concatenate([subject, cameras[:, :3]]), True
        ),
        draw_projection(
            f"Elevation from the {'south' if is_from_south else 'east'}",
            elevation_matrix,
            subject,
            False,
        ),
    ]


def _place_labels(markers: list[tuple[int, Finding, Point]]) -> list[DefectMarker]:
    """Put each number beside its point, at the first position that no earlier number occupies."""
    placed: list[DefectMarker] = []
    for number, finding, (x, y) in markers:
        positions = [
            (round(x + radius * math.cos(angle), 1), round(y - radius * math.sin(angle), 1))
            for radius in (20, 38, 56)
            for angle in np.linspace(0.6, 0.6 + 2 * math.pi, 8, endpoint=False)
        ]
        occupied = [*(marker.label_point for marker in placed), *(point for *_, point in markers)]
        free_positions = (
            p for p in positions if all(math.dist(p, q) >= _LABEL_SPACING for q in occupied)
        )
        placed.append(DefectMarker(number, finding, (x, y), next(free_positions, positions[0])))
    return placed
