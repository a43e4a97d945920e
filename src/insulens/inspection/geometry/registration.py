"""A first match of a tower's boxes across its views, which tolerates large pose errors.

This is simultaneous localization and mapping with multiple-hypothesis data association. If one
pass over the views matches too few boxes, a backward pass supplies the initial objects of another.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from insulens.core.boxes import compute_ioa
from insulens.inspection.geometry.camera import (
    PARAMETER_COUNT,
    Array,
    CameraView,
    Indices,
    cast_rays,
)
from insulens.inspection.geometry.hypotheses import BoxMeasurement, Hypotheses, create_hypotheses
from insulens.inspection.geometry.pose_noise import compute_transition

STRING_KIND, DEFECT_KIND, WEAK_KIND = range(3)
MIN_STRING_OVERLAP = 0.5
"""The fraction of a defect's box that is in the box of its string."""
DENSE_VIEW_COUNT = 16
_MAX_STRING_COUNT, _MAX_DEFECT_COUNT = 24, 6
"""Only this many of the largest boxes of a view are matched in the first match."""
_FIRST_ATTEMPT_STRING_COUNT = 12
_NEW_LOG_DENSITIES = (-5.5, -7.5)
"""See `Hypotheses.assign_box`. The first suits dense views, and the last sparse ones."""
_SIZE_EXPONENT = 0.7
"""Less than 1, because occlusion and foreshortening also change the size of a box."""
_KNOWN_OBJECT_VARIANCE = 0.4**2
_CENTER_DEVIATION = 0.17
"""Meters between a string and the center of its slot, which a twin string shares."""
_DECISION_DELAY = 4
"""A view's assignments are final after this many further views."""
_DEFAULT_RANGE = 15.0
_DUPLICATE_DISTANCE = 0.9


class Registration(NamedTuple):
    """The match of V views and P objects. Twin strings are one object."""

    cameras: Array
    """V×7 corrected camera parameters."""
    points: Array
    """P×3."""
    kinds: Indices
    """The kind of each object."""
    point_indices: Indices
    """The object of each box of `CameraView.boxes`, over all views, or -1."""
    expected_ranges: Array
    """The distance of each box in meters, as the tower's position and the box's size suggest."""


def generate_registrations(
    views: Sequence[CameraView], tower_center: Array | None
) -> Iterator[Registration]:
    """Yield alternative registrations of `views`, the cheapest first. It suffices for most towers.

    Args:
        views: The photos of one tower, in capture order.
        tower_center: Its east and north coordinates, if a register gives them.
    """
    ranges = list(map(_estimate_box_ranges, views, _estimate_ranges(views, tower_center)))
    log_densities = _NEW_LOG_DENSITIES[:: 1 if len(views) >= DENSE_VIEW_COUNT else -1]
    yield _run_pass(views, ranges, None, log_densities[0], _FIRST_ATTEMPT_STRING_COUNT)
    for log_density in log_densities:
        backward_pass = _run_pass(views[::-1], ranges[::-1], None, log_density)
        yield _run_pass(views, ranges, backward_pass, log_density)


def _estimate_ranges(views: Sequence[CameraView], tower_center: Array | None) -> Array:
    """Return each camera's distance to the vertical axis that is nearest to all views' rays."""
    information, weighted_sum = np.zeros((2, 2)), np.zeros(2)
    directions = []
    for view in views:
        boxes = np.concatenate([view.string_boxes, view.defect_boxes])
        offset = view.compute_center_offsets(boxes).mean(axis=0) if len(boxes) else np.zeros(2)
        direction = cast_rays(view.parameters, offset).directions
        directions.append(direction)
        normal = np.array([-direction[1], direction[0]])
        ray_information = np.outer(normal, normal) / 3**2
        prior_center = view.parameters[:2] + _DEFAULT_RANGE * direction[:2]
        information += ray_information + np.eye(2) / 30**2
        weighted_sum += ray_information @ view.parameters[:2] + prior_center / 30**2
    if tower_center is not None:
        information += np.eye(2) / 4**2
        weighted_sum += tower_center / 4**2
    center = np.linalg.solve(information, weighted_sum)
    distances = np.linalg.norm([view.parameters[:2] - center for view in views], axis=1)
    cosines = np.linalg.norm(np.array(directions)[:, :2], axis=1)
    return np.where(cosines > 0.35, np.maximum(distances / cosines.clip(0.35), 5), _DEFAULT_RANGE)


def _estimate_box_ranges(view: CameraView, tower_range: float) -> Array:
    """A tower's strings have about one length, so a smaller box in one view is farther away."""
    ranges = np.full(len(view.boxes), tower_range)
    if len(view.string_boxes):
        lengths = np.linalg.norm(view.compute_angular_sizes(view.string_boxes), axis=1)
        string_ranges = tower_range * (np.percentile(lengths, 60) / lengths) ** _SIZE_EXPONENT
        overlaps = compute_ioa(view.boxes, view.string_boxes)
        is_on_string = overlaps.max(axis=1) >= MIN_STRING_OVERLAP
        ranges[is_on_string] = string_ranges[overlaps.argmax(axis=1)[is_on_string]]
        ranges[: len(lengths)] = string_ranges
    return ranges


def _run_pass(
    views: Sequence[CameraView],
    ranges: list[Array],
    previous: Registration | None,
    new_log_density: float,
    max_string_count: int = _MAX_STRING_COUNT,
) -> Registration:
    """Filter `views` in order. `previous` is a pass that ended at the first of them."""
    starts = [0, *accumulate(map(len, ranges))]
    boxes = [
        _list_measurements(view, index, starts[index], ranges[index], max_string_count)
        for index, view in enumerate(views)
    ]
    known_indices = _select_distinct_objects(previous) if previous else []
    hypotheses = create_hypotheses(max(len(known_indices), *map(len, boxes)) + 6, starts[-1])
    if previous:
        indices = np.arange(len(known_indices))
        objects = (
            starts[-1] + indices,
            previous.kinds[known_indices],
            previous.points[known_indices],
        )
        hypotheses.reset_slots(np.zeros_like(indices), indices, *objects, _KNOWN_OBJECT_VARIANCE)
        hypotheses.box_counts[0, indices] = 4
        hypotheses.means[0, :PARAMETER_COUNT] = previous.cameras[-1] - views[0].parameters
        hypotheses.covariances[0, :PARAMETER_COUNT, :PARAMETER_COUNT] /= 4
    cameras = []
    for index, view in enumerate(views):
        if index:
            hypotheses.predict_camera(compute_transition(views[index - 1], view))
        for box in boxes[index]:
            hypotheses.assign_box(view.parameters, box, new_log_density)
        cameras.append(view.parameters + hypotheses.means[0, :PARAMETER_COUNT])
        if (oldest := index - _DECISION_DELAY) >= 0:
            final_assignments = hypotheses.assignments[:, starts[oldest] : starts[oldest + 1]]
            hypotheses.select_rows(
                np.flatnonzero((final_assignments == final_assignments[0]).all(axis=1))
            )
    point_indices, slots = _collect_objects(
        hypotheses, np.repeat(range(len(views)), np.diff(starts))
    )
    points, kinds = hypotheses.centers[0, slots], hypotheses.kinds[0, slots]
    return Registration(np.array(cameras), points, kinds, point_indices, np.concatenate(ranges))


def _list_measurements(
    view: CameraView, view_index: int, start: int, ranges: Array, max_string_count: int
) -> list[BoxMeasurement]:
    boxes, string_count = view.boxes, len(view.string_boxes)
    deviations = np.hypot(view.compute_deviations(boxes), _CENTER_DEVIATION / ranges[:, None])
    offsets = view.compute_center_offsets(boxes)
    strings = np.argsort(ranges[:string_count])[:max_string_count].tolist()
    defects = range(string_count, string_count + min(len(view.defect_boxes), _MAX_DEFECT_COUNT))
    return [
        BoxMeasurement(start + i, view_index, kind, offsets[i], deviations[i], float(ranges[i]))
        for kind, indices in ((STRING_KIND, strings), (DEFECT_KIND, defects))
        for i in indices
    ]


def _collect_objects(hypotheses: Hypotheses, view_indices: Indices) -> tuple[Indices, list[int]]:
    """Return each box's object, and the best hypothesis' slots with boxes in two or more views."""
    point_indices, slots = np.full(len(view_indices), -1), list[int]()
    for slot, object_id in enumerate(hypotheses.object_ids[0]):
        is_member = hypotheses.assignments[0] == object_id
        if object_id >= 0 and len(set(view_indices[is_member].tolist())) >= 2:
            point_indices[is_member] = len(slots)
            slots.append(slot)
    return point_indices, slots


def _select_distinct_objects(registration: Registration) -> list[int]:
    """Return the objects, without those that are close to one of their kind with more boxes."""
    _, points, kinds, point_indices, _ = registration
    is_duplicate = np.linalg.norm(points[:, None] - points, axis=2) < _DUPLICATE_DISTANCE
    is_duplicate &= kinds[:, None] == kinds
    indices: list[int] = []
    for index in np.argsort(-np.bincount(point_indices[point_indices >= 0])).tolist():
        if not is_duplicate[index, indices].any():
            indices.append(index)
    return indices
