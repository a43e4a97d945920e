"""The 3D model of one tower: its corrected cameras, its strings and its defects."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from insulens.core.boxes import Rect
from insulens.inspection.geometry.baseline import Point3
from insulens.inspection.geometry.camera import (
    Array,
    CameraView,
    Indices,
    Mask,
    cast_rays,
    compute_parallax,
    project_points,
)
from insulens.inspection.geometry.clustering import (
    BoxSet,
    Gaussians,
    assign_rays,
    compute_score_matrix,
)
from insulens.inspection.geometry.matching import Matches, match_boxes
from insulens.inspection.geometry.string_axes import (
    estimate_tower_axis,
    find_tower_end,
    fit_half_axis,
)

RECONSTRUCTION_VERSION = 5
"""Part of the key of a cached reconstruction. Increment it when the results change."""
_MIN_PARALLAX = math.radians(8)
"""Rays that are closer to parallel fix a direction, but no distance."""
_MIN_DETECTION_RATE = 0.25
"""A string with a box in fewer of the views that face it is a coincidence of false boxes."""
_MIN_SUGGESTION_SCORE = -9.0
_MAX_SUGGESTION_COUNT = 3
_MIN_WEAK_SCORE, _MAX_WEAK_DISTANCE = -1.0, 3.0
"""The limits of `compute_scores` for a box below the threshold to be an occurrence."""
_MIN_WEAK_MARGIN = 2.0
_MAX_POSITION_DEVIATION = 1.5
"""Meters. A defect whose position is less certain than this has none."""
_MAX_STRING_DISTANCE = 0.7
"""Meters from a defect to the axis of its string."""

type Member = tuple[int, int]
"""The index of a view, and the index of a box in it."""


class LocatedString(msgspec.Struct, frozen=True, array_like=True):
    """An insulator string that at least two views show."""

    members: list[Member]
    center: Point3
    ends: tuple[Point3, Point3]
    """The tower end is first if `has_tower_end`."""
    has_tower_end: bool
    is_triangulated: bool
    """False if its rays are nearly parallel, so that its distance is only assumed."""


class LocatedDefect(msgspec.Struct, frozen=True, array_like=True):
    """One physical defect, which may have a single box."""

    members: list[Member]
    weak_members: list[Member]
    """Its boxes among the views' `weak_boxes`."""
    point: Point3 | None
    """None if neither its rays nor its string fix its distance."""
    is_triangulated: bool
    string_index: int | None
    projections: list[tuple[int, Rect]]
    """Its expected box in each view that faces `point`."""
    merge_candidates: list[int]
    """The other defects that may be this one, the most likely first."""


class Reconstruction(msgspec.Struct, frozen=True):
    cameras: list[list[float]] = []
    strings: list[LocatedString] = []
    defects: list[LocatedDefect] = []
    tower_axis: tuple[float, float] | None = None


def reconstruct_tower(views: Sequence[CameraView], tower_center: Array | None) -> Reconstruction:
    """Locate the strings and defects of a tower.

    Args:
        views: Its photos, in capture order.
        tower_center: Its east and north coordinates, if a register gives them.
    """
    matches = match_boxes(views, tower_center)
    strings = _build_strings(views, matches)
    centers = np.reshape([x.center for x in strings if x.is_triangulated], (-1, 3))
    axis = estimate_tower_axis(centers)
    return Reconstruction(
        matches.cameras.round(4).tolist(),
        strings,
        _build_defects(views, matches, strings),
        None if axis is None else (float(axis[0]), float(axis[1])),
    )


def _list_members(boxes: BoxSet, cluster_indices: Indices, count: int) -> list[list[Member]]:
    first_rows = np.searchsorted(boxes.view_indices, boxes.view_indices)
    box_indices = np.arange(len(first_rows)) - first_rows
    members: list[list[Member]] = [[] for _ in range(count)]
    for row in np.flatnonzero(cluster_indices >= 0).tolist():
        members[cluster_indices[row]].append((int(boxes.view_indices[row]), int(box_indices[row])))
    return members


def _project_into_views(
    views: Sequence[CameraView], cameras: Array, points: Array
) -> tuple[Array, Array, Mask]:
    """Return the P×V×2 pixels of `points`, the P×V pixels per meter, and which are in the image."""
    offsets, depths = project_points(cameras, points[:, None])
    half_sizes = np.array([(view.width, view.height) for view in views]) / 2
    is_visible = (depths > 1) & (np.abs(offsets) < half_sizes).all(axis=2)
    return offsets + half_sizes, np.exp(cameras[:, 6]) / depths.clip(1), is_visible


def _has_parallax(point: Array, cameras: Array, members: list[Member]) -> bool:
    rays = point - cameras[[view_index for view_index, _ in members], :3]
    return compute_parallax(rays / np.linalg.norm(rays, axis=1, keepdims=True)) >= _MIN_PARALLAX


def _round_point(point: Array) -> Point3:
    east, north, up = point.round(3).tolist()
    return east, north, up


def _build_strings(views: Sequence[CameraView], matches: Matches) -> list[LocatedString]:
    boxes, cameras = matches.strings, matches.cameras
    clusters = boxes.rays.sum_clusters(boxes.cluster_indices)
    centers, _ = clusters.compute_moments()
    _, scales, is_visible = _project_into_views(views, cameras, centers)
    is_real = clusters.counts >= _MIN_DETECTION_RATE * is_visible.sum(axis=1)
    strings = []
    for index, members in enumerate(_list_members(boxes, boxes.cluster_indices, len(centers))):
        if not is_real[index]:
            continue
        view_indices = [view_index for view_index, _ in members]
        rects = np.array([views[view].string_boxes[box] for view, box in members])
        offsets = project_points(cameras[view_indices], centers[index])[0]
        sizes = (rects[:, 2:] - rects[:, :2]) / scales[index, view_indices, None]
        half_axis = fit_half_axis(cast_rays(cameras[view_indices], offsets).bases, sizes)
        is_triangulated = _has_parallax(centers[index], cameras, members)
        sign = find_tower_end(centers[index], half_axis, centers[is_real]) if is_triangulated else 0
        center, half_axis = centers[index], (sign or 1) * half_axis
        ends = _round_point(center + half_axis), _round_point(center - half_axis)
        strings.append(
            LocatedString(members, _round_point(center), ends, sign != 0, is_triangulated)
        )
    return sorted(strings, key=lambda string: string.members)


def _build_defects(
    views: Sequence[CameraView], matches: Matches, strings: list[LocatedString]
) -> list[LocatedDefect]:
    boxes, weak_boxes, cameras = matches.defects, matches.weak_defects, matches.cameras
    cluster_indices = boxes.cluster_indices.copy()
    is_single = cluster_indices < 0
    cluster_indices[is_single] = cluster_indices.max(initial=-1) + 1 + np.arange(is_single.sum())
    clusters = boxes.rays.sum_clusters(cluster_indices)
    points, covariances = clusters.compute_moments()
    has_view = np.zeros((len(points), len(views)), bool)
    has_view[cluster_indices, boxes.view_indices] = True
    weak_gains = (
        compute_score_matrix(weak_boxes.rays, clusters, _MAX_WEAK_DISTANCE) - _MIN_WEAK_SCORE
    )
    if len(points) > 1:  # A box that fits two defects supports neither.
        second_best, best = np.sort(weak_gains.clip(-_MIN_WEAK_MARGIN))[:, -2:].T
        weak_gains[best - second_best < _MIN_WEAK_MARGIN] = 0
    is_eligible = (has_view @ matches.is_comparable) & ~has_view
    weak_gains[~is_eligible[:, weak_boxes.view_indices].T] = 0
    weak_indices = assign_rays(weak_gains, weak_boxes.view_indices)
    weak_members = _list_members(weak_boxes, weak_indices, len(points))
    pixels, scales, is_visible = _project_into_views(views, cameras, points)
    radii = scales * np.exp(clusters.log_size_sums / clusters.counts)[:, None] / 2
    rects = np.concatenate([pixels - radii[..., None], pixels + radii[..., None]], axis=2).round(1)
    merge_candidates = _find_merge_candidates(clusters, has_view)
    defects = []
    for index, members in enumerate(_list_members(boxes, cluster_indices, len(points))):
        is_triangulated = _has_parallax(points[index], cameras, members + weak_members[index])
        string_index = _find_string(points[index], strings)
        is_on_string = string_index is not None and strings[string_index].is_triangulated
        is_certain = np.trace(covariances[index]) < _MAX_POSITION_DEVIATION**2
        has_point = is_certain and (is_triangulated or is_on_string)
        facing_views = np.flatnonzero(is_visible[index]).tolist() if has_point else []
        defects.append(
            LocatedDefect(
                members,
                weak_members[index],
                _round_point(points[index]) if has_point else None,
                bool(has_point and is_triangulated),
                string_index,
                [(view, tuple(rects[index, view].tolist())) for view in facing_views],
                merge_candidates[index],
            )
        )
    return defects


def _find_merge_candidates(clusters: Gaussians, has_view: Mask) -> list[list[int]]:
    scores = compute_score_matrix(clusters, clusters)
    # Two groups that share a few views may still be one defect that was boxed twice in those.
    shared_counts = has_view.astype(float) @ has_view.T
    is_apart = shared_counts >= 0.5 * np.minimum(clusters.counts, clusters.counts[:, None])
    scores[is_apart] = -np.inf
    return [
        [int(x) for x in np.argsort(-row)[:_MAX_SUGGESTION_COUNT] if row[x] > _MIN_SUGGESTION_SCORE]
        for row in scores
    ]


def _find_string(point: Array, strings: list[LocatedString]) -> int | None:
    """Return the string whose axis is nearest to `point`, if it is near enough."""
    if not strings:
        return None
    starts, ends = np.array([string.ends for string in strings]).transpose(1, 0, 2)
    axes = ends - starts
    fractions = ((point - starts) * axes).sum(axis=1) / ((axes**2).sum(axis=1) + 1e-9)
    distances = np.linalg.norm(starts + fractions.clip(0, 1)[:, None] * axes - point, axis=1)
    return int(distances.argmin()) if distances.min() < _MAX_STRING_DISTANCE else None
