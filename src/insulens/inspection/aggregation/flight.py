"""The photos of a run, assigned to towers or sites. Independent of review decisions."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from insulens.inspection.storage.database import InspectionDatabase
from insulens.inspection.storage.records import Observation, RunRecord
from insulens.inspection.towers.assignment import locate_photos
from insulens.inspection.towers.matching import TowerMatch
from insulens.inspection.towers.register import Tower
from insulens.media.cameras import CameraInfo
from insulens.media.captures import FrameInfo, group_captures


@dataclass(slots=True, eq=False)
class LocatedPhoto:
    """A photo or video frame, with the tower or site that its metadata assigns it to."""

    id: str
    name: str
    """The input's name, as the outputs show it."""
    absolute_path: str
    observation: Observation
    site: Tower | None = None
    match: TowerMatch | None = None
    """None without a register, or if no tower matches."""
    candidate_sites: tuple[Tower, ...] = ()
    """The towers other than `site` that it may show."""
    companion_ids: tuple[str, ...] = ()
    """The other frames of its shutter press."""

    @property
    def source_path(self) -> Path:
        return Path(self.absolute_path)

    @property
    def is_thermal(self) -> bool:
        return self.observation.camera.is_thermal or "thermal" in self.observation.reasons

    @property
    def frame_info(self) -> FrameInfo:
        observation, camera = self.observation, self.observation.camera
        if self.is_thermal:  # Format 1 stored only the reason.
            camera = CameraInfo(device=camera.device, lens="thermal")
        return FrameInfo(
            self.name, observation.time, observation.pose, observation.captured, camera
        )


@dataclass(frozen=True, slots=True, eq=False)
class Flight:
    """A run with its photos, keyed by id."""

    run: RunRecord
    photos: dict[str, LocatedPhoto]
    sites: list[Tower]
    """All registered towers or, without a register, the inferred sites."""
    geometry_cache: dict[str, bytes] = field(default_factory=dict)
    """Encoded reconstructions by a hash of their inputs. They are valid for any flight."""
    _memo: dict[Hashable, tuple[object, Any]] = field(default_factory=dict)

    def memoize_value[Value](
        self, key: Hashable, inputs: object, compute: Callable[[], Value]
    ) -> Value:
        """Return the last value for `key` if its `inputs` were equal, and `compute()` otherwise."""
        entry = self._memo.get(key)
        if entry is None or entry[0] != inputs:
            entry = self._memo[key] = inputs, compute()
        return cast(Value, entry[1])


def load_flight(database: InspectionDatabase) -> Flight:
    """Read the run from `database` and assign each photo to a tower or site."""
    run, files = database.read_results()
    photos = [
        LocatedPhoto(
            _compute_photo_id(file.id, observation.time), file.name, file.path, observation
        )
        for file in files
        for observation in file.observations
    ]
    flight = build_flight(run, photos)
    flight.geometry_cache.update(database.read_cache())
    return flight


def build_flight(run: RunRecord, photos: list[LocatedPhoto]) -> Flight:
    """Set the site and the companions of each of `photos`."""
    frames = [photo.frame_info for photo in photos]
    locations, sites = locate_photos(frames, run.towers, run.max_distance)
    for photo, location in zip(photos, locations, strict=True):
        photo.site, photo.match, photo.candidate_sites = location
    for group in group_captures(frames):
        for index in group:
            photos[index].companion_ids = tuple(photos[x].id for x in group if x != index)
    return Flight(run, {photo.id: photo for photo in photos}, sites)


def _compute_photo_id(file_id: int, time: float | None) -> str:
    return hashlib.sha256(f"{file_id}\0{time}".encode()).hexdigest()[:16]
