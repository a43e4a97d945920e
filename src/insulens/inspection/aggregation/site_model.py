"""The reconstruction of one site, with lookups from its photos. Independent of review verdicts."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from insulens.core.records import Position
from insulens.inspection.aggregation.disc_positions import count_discs, group_by_disc
from insulens.inspection.aggregation.flight import Flight, LocatedPhoto
from insulens.inspection.geometry.baseline import Point3
from insulens.inspection.geometry.camera import CameraView
from insulens.inspection.geometry.reconstruction import (
    RECONSTRUCTION_VERSION,
    Reconstruction,
    reconstruct_tower,
)
from insulens.inspection.storage.records import Observation
from insulens.inspection.towers.register import Tower
from insulens.media.geodesy import apply_offset, compute_offset
from insulens.system.parallel import map_processes

_MIN_WEAK_SCORE = 0.05
_MAX_VIEW_COUNT = 200
"""Bounds the memory for one tower. Video tracks join the defects of the omitted frames."""
_MIN_VIEWS_PER_PROCESS = 100
"""Starting a process takes as long as reconstructing about 30 views."""
_COMPASS_POINTS = (
    *("north", "north-east", "east", "south-east"),
    *("south", "south-west", "west", "north-west"),
)
_MIN_SIDE_OFFSET = 1.0
"""Meters from the tower's axis. A point that is closer is on no side."""


@dataclass(slots=True, eq=False)
class SiteModel:
    """The strings and defects of `site`. View indices refer to `photos`."""

    site: Tower
    photos: list[LocatedPhoto]
    """One for each image with a complete pose, in capture order."""
    reconstruction: Reconstruction
    cache_key: str = ""
    defect_indices: dict[tuple[str, int], int] = field(default_factory=dict)
    """By image id and index in the observation's `defects`."""
    string_indices: dict[tuple[str, int], int] = field(default_factory=dict)
    """By image id and index in the observation's `strings`."""
    disc_counts: list[int | None] = field(default_factory=list)
    """For each string."""

    def get_string_id(self, string_index: int) -> str:
        return f"{self.site.name}/{string_index + 1}"

    def get_camera(self, photo: LocatedPhoto) -> list[float]:
        """Return the corrected parameters of `photo`, which has the image of one of `photos`."""
        image_ids = [other.observation.image_id for other in self.photos]
        return self.reconstruction.cameras[image_ids.index(photo.observation.image_id)]

    def convert_to_position(self, point: Point3) -> Position:
        return apply_offset(self.site.position, point[0], point[1])

    def describe_point(self, point: Point3) -> str:
        """Return a text such as "21 m up, north side"."""
        east, north, up = point
        text = f"{up:.0f} m up" if up >= 0 else f"{-up:.0f} m below take-off"
        # The register's position is not used, as the GPS error is as long as a cross-arm.
        axis = self.reconstruction.tower_axis
        if axis is None or math.dist(axis, (east, north)) < _MIN_SIDE_OFFSET:
            return text
        bearing = math.degrees(math.atan2(east - axis[0], north - axis[1]))
        return f"{text}, {_COMPASS_POINTS[round(bearing / 45) % 8]} side"


class _SiteInputs(NamedTuple):
    """The views of a site that can be reconstructed, and the key of the result in the cache."""

    photos: list[LocatedPhoto]
    cache_key: str


def fill_geometry_cache(flight: Flight, photos_by_site: Mapping[Tower, list[LocatedPhoto]]) -> None:
    """Reconstruct the sites that `flight.geometry_cache` lacks, in parallel if they are many."""
    views_by_key = {}
    for site, photos in photos_by_site.items():
        inputs = _select_inputs(flight, site, photos)
        if inputs and inputs.cache_key not in flight.geometry_cache:
            views_by_key[inputs.cache_key] = [_build_view(site, photo) for photo in inputs.photos]
    center = None if flight.run.towers is None else np.zeros(2)
    reconstruct_views = partial(reconstruct_tower, tower_center=center)
    process_count = sum(map(len, views_by_key.values())) // _MIN_VIEWS_PER_PROCESS
    results = map_processes(reconstruct_views, views_by_key.values(), process_count)
    for key, reconstruction in zip(views_by_key, results, strict=True):
        flight.geometry_cache[key] = msgspec.msgpack.encode(reconstruction)


def _select_inputs(flight: Flight, site: Tower, photos: list[LocatedPhoto]) -> _SiteInputs | None:
    return flight.memoize_value(
        ("geometry inputs", site.name), photos, partial(_compute_inputs, flight, site, photos)
    )


def _compute_inputs(flight: Flight, site: Tower, photos: list[LocatedPhoto]) -> _SiteInputs | None:
    photos_by_image: dict[str, LocatedPhoto] = {}
    for photo in photos:
        if _has_camera(photo):
            photos_by_image.setdefault(photo.observation.image_id, photo)
    photos = list(photos_by_image.values())
    if all(photo.observation.captured for photo in photos):
        photos.sort(key=lambda photo: photo.frame_info.compute_timestamp() or 0)
    photos = _select_views(photos)
    observations = [photo.observation for photo in photos]
    if len(photos) < 2 or not any(observation.strings for observation in observations):
        return None
    inputs = [
        (x.pose, x.width, x.captured, x.defects, x.weak_detections, [y.box for y in x.strings])
        for x in observations
    ]
    encoded_inputs = msgspec.msgpack.encode(
        [RECONSTRUCTION_VERSION, site.position, flight.run.towers is not None, inputs]
    )
    return _SiteInputs(photos, hashlib.sha256(encoded_inputs).hexdigest()[:24])


def build_site_model(flight: Flight, site: Tower, photos: list[LocatedPhoto]) -> SiteModel:
    """Decode the reconstruction of `site`, which `fill_geometry_cache` has computed."""
    inputs = _select_inputs(flight, site, photos)
    if inputs is None:
        return SiteModel(site, [], Reconstruction())
    photos, key = inputs
    observations = [photo.observation for photo in photos]
    disc_groups = [group_by_disc(observation) for observation in observations]
    reconstruction = msgspec.msgpack.decode(flight.geometry_cache[key], type=Reconstruction)
    model = SiteModel(site, photos, reconstruction, key)
    for index, defect in enumerate(reconstruction.defects):
        for view, box in defect.members:
            for defect_index in disc_groups[view][box]:
                model.defect_indices[observations[view].image_id, defect_index] = index
    for index, string in enumerate(reconstruction.strings):
        for view, box in string.members:
            model.string_indices[observations[view].image_id, box] = index
        layouts = (observations[view].strings[box].discs for view, box in string.members)
        model.disc_counts.append(count_discs(layouts))
    return model


def list_weak_indices(observation: Observation) -> list[int]:
    """Return the indices of the `weak_detections` that can support a finding of other photos."""
    centers = [
        ((x1 + x2) / 2, (y1 + y2) / 2) for x1, y1, x2, y2 in (x.box for x in observation.defects)
    ]
    return [
        index
        for index, weak in enumerate(observation.weak_detections)
        if weak.score >= _MIN_WEAK_SCORE
        and not any(
            weak.box[0] < x < weak.box[2] and weak.box[1] < y < weak.box[3] for x, y in centers
        )
    ]


def _select_views(photos: list[LocatedPhoto]) -> list[LocatedPhoto]:
    """Return at most `_MAX_VIEW_COUNT` evenly spaced `photos`, stills before video frames."""
    stills = [photo for photo in photos if photo.observation.time is None]
    frames = [photo for photo in photos if photo.observation.time is not None]
    selection: set[LocatedPhoto] = set()
    for group in (stills, frames):
        count = min(len(group), _MAX_VIEW_COUNT - len(selection))
        selection.update(group[index * len(group) // count] for index in range(count))
    return [photo for photo in photos if photo in selection]


def _has_camera(photo: LocatedPhoto) -> bool:
    pose = photo.observation.pose
    if pose is None or photo.observation.error is not None or photo.is_thermal:
        return False
    return None not in (pose.heading, pose.pitch, pose.altitude) and bool(pose.field_of_view)


def _build_view(site: Tower, photo: LocatedPhoto) -> CameraView:
    observation, pose = photo.observation, photo.observation.pose
    assert pose and observation.width and observation.height
    angles = np.radians(np.array([pose.heading, pose.pitch, pose.roll or 0]))
    focal_length = pose.compute_focal_length(observation.width, observation.height) or 1
    east, north = compute_offset(site.position, pose.position)
    defects = [observation.defects[group[0]] for group in group_by_disc(observation)]
    weak_defects = [observation.weak_detections[index] for index in list_weak_indices(observation)]
    timestamp = photo.frame_info.compute_timestamp()
    return CameraView(
        parameters=np.array([east, north, pose.altitude, *angles, math.log(focal_length)]),
        width=observation.width,
        height=observation.height,
        time=observation.time if timestamp is None else timestamp,
        string_boxes=np.reshape([string.box for string in observation.strings], (-1, 4)),
        defect_boxes=np.reshape([defect.box for defect in defects], (-1, 4)),
        weak_boxes=np.reshape([defect.box for defect in weak_defects], (-1, 4)),
        labels=tuple(defect.label for defect in (*defects, *weak_defects)),
    )
