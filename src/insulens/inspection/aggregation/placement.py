"""Where a finding is: its position, its string and disc, and the photos that should show it."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from insulens.core.records import Position
from insulens.inspection.aggregation.disc_positions import (
    count_discs,
    find_parent_strings,
    select_majority,
)
from insulens.inspection.aggregation.flight import Flight, LocatedPhoto
from insulens.inspection.aggregation.occurrences import DefectKey
from insulens.inspection.aggregation.site_model import SiteModel
from insulens.inspection.aggregation.summaries import Occurrence, ProjectedView
from insulens.inspection.geometry.baseline import Point3
from insulens.inspection.geometry.camera import project_points
from insulens.inspection.geometry.discs import DiscLayout
from insulens.inspection.geometry.reconstruction import LocatedDefect
from insulens.inspection.towers.register import Tower

_POSITION_SOURCE_NAMES = {"exif": "drone (EXIF)", "xmp": "drone (XMP)", "srt": "drone (SRT)"}
_MIN_AXIS_COSINE = 0.9
"""Between a string's direction in a photo and the direction that it is expected to have there."""
_MAX_LEVEL_PITCH = 30.0
"""Degrees. In a steeper view, a tension string can look like a hanging one."""


@dataclass(slots=True)
class Placement:
    """See the fields of `Finding` with the same names."""

    position: Position | None = None
    position_source: str | None = None
    point: Point3 | None = None
    string_id: str | None = None
    string_key: object = None
    """Equal for the findings on one string, even if that string is not located."""
    disc: int | None = None
    disc_count: int | None = None
    location: str = ""
    missed_views: list[ProjectedView] = field(default_factory=list)
    has_expected_views: bool = False


def compute_placement(
    flight: Flight,
    model: SiteModel | None,
    occurrences: list[Occurrence],
    defect_keys: list[DefectKey],
) -> Placement:
    """Locate a finding.

    Args:
        flight: Contains the photos of `occurrences`.
        model: The finding's site; None if it has none.
        occurrences: The best one first.
        defect_keys: The reconstructed defect of each occurrence that has one.
    """
    photos = [flight.photos[occurrence.photo_id] for occurrence in occurrences]
    parents = [
        (photo, occurrence, index)
        for photo, occurrence in zip(photos, occurrences, strict=True)
        for index in find_parent_strings(photo.observation, occurrence.box)
    ]
    placement, string_index = Placement(), None
    if model:
        defect = _select_defect(model, defect_keys)
        parent_strings = [model.string_indices.get((x.image_id, index)) for _, x, index in parents]
        string_index = defect.string_index if defect else None
        if string_index is None:
            string_index = select_majority([x for x in parent_strings if x is not None])
        _apply_reconstruction(placement, model, defect, string_index, occurrences)
    if model and string_index is not None:
        parents = [
            x for x, index in zip(parents, parent_strings, strict=True) if index == string_index
        ]
        placement.disc_count = model.disc_counts[string_index]
    elif parents:
        placement.string_key = parents[0][1].image_id, parents[0][2]
        is_ambiguous = len({occurrence for _, occurrence, _ in parents}) < len(parents)
        parents = [] if is_ambiguous else parents
        placement.disc_count = count_discs(x.observation.strings[i].discs for x, _, i in parents)
    # A box that covers a part of its string counts too few. A tower's strings have similar counts.
    site_counts = sorted(filter(None, model.disc_counts)) if model else []
    if site_counts and (placement.disc_count or 0) < 0.7 * site_counts[len(site_counts) // 2]:
        placement.disc_count = None
    disc_indices = []
    for photo, occurrence, index in parents:
        layout = photo.observation.strings[index].discs
        if layout is None or layout.count != placement.disc_count:
            continue
        if sign := _find_layout_direction(photo, layout, model, string_index):
            disc_index = min(max(round(layout.find_disc(occurrence.box)), 0), layout.count - 1)
            disc_indices.append(disc_index + 1 if sign > 0 else layout.count - disc_index)
    placement.disc = select_majority(disc_indices)
    if placement.position is None:
        estimates = (
            _estimate_position(photo, model.site if model else None, flight) for photo in photos
        )
        placement.position, placement.position_source = next(filter(None, estimates), (None, None))
    disc_text = f"disc {placement.disc} of {placement.disc_count}" if placement.disc else ""
    if placement.disc_count and not placement.disc:
        disc_text = f"string of {placement.disc_count} discs"
    placement.location = ": ".join(filter(None, [placement.location, disc_text]))
    return placement


def _select_defect(model: SiteModel, defect_keys: list[DefectKey]) -> LocatedDefect | None:
    """Return the reconstructed defect that has most of its boxes in the finding."""
    for index, count in Counter(
        index for other, index in defect_keys if other is model
    ).most_common():
        defect = model.reconstruction.defects[index]
        if 2 * count > len(defect.members):
            return defect
    return None


def _apply_reconstruction(
    placement: Placement,
    model: SiteModel,
    defect: LocatedDefect | None,
    string_index: int | None,
    occurrences: list[Occurrence],
) -> None:
    if string_index is not None:
        string = model.reconstruction.strings[string_index]
        placement.string_key = placement.string_id = model.get_string_id(string_index)
        placement.point = string.center if string.is_triangulated else None
    if defect and defect.point:
        image_ids = {occurrence.image_id for occurrence in occurrences}
        placement.point, placement.has_expected_views = defect.point, True
        placement.missed_views = [
            ProjectedView(model.photos[view].id, box)
            for view, box in defect.projections
            if model.photos[view].observation.image_id not in image_ids
        ]
    if placement.point:
        placement.position = model.convert_to_position(placement.point)
        placement.position_source = "triangulated"
        placement.location = model.describe_point(placement.point)


def _find_layout_direction(
    photo: LocatedPhoto, layout: DiscLayout, model: SiteModel | None, string_index: int | None
) -> int:
    """Return 1 if `layout` starts at the tower end, -1 if it ends there, and 0 if unknown."""
    pose, direction = photo.observation.pose, (0.0, 1.0)
    string = (
        model.reconstruction.strings[string_index] if model and string_index is not None else None
    )
    if model and string and string.has_tower_end:
        camera = model.get_camera(photo)
        direction = tuple(np.diff(project_points(camera, string.ends)[0], axis=0)[0].tolist())
    elif pose is None or pose.pitch is None or abs(pose.pitch) > _MAX_LEVEL_PITCH:
        return 0
    axis = layout.end[0] - layout.start[0], layout.end[1] - layout.start[1]
    product = axis[0] * direction[0] + axis[1] * direction[1]
    if abs(product) <= _MIN_AXIS_COSINE * math.hypot(*axis) * math.hypot(*direction):
        return 0
    return 1 if product > 0 else -1


def _estimate_position(
    photo: LocatedPhoto, site: Tower | None, flight: Flight
) -> tuple[Position, str] | None:
    """Return the laser's target, else the registered tower's position, else the camera's."""
    pose, method = photo.observation.pose, photo.match.method if photo.match else None
    is_reassigned = site is not None and (photo.site is None or photo.site.name != site.name)
    if pose and pose.target and method in (None, "laser") and not is_reassigned:
        return pose.target, "laser"
    if site and flight.run.towers is not None and (is_reassigned or method != "out of view"):
        return site.position, "tower"
    return (pose.position, _POSITION_SOURCE_NAMES[pose.source]) if pose else None
