"""Grouping of the wide, zoom and thermal frames that one shutter press records."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from insulens.media.cameras import DJI_FILENAME_PATTERN, CameraInfo
from insulens.media.geodesy import compute_angle_difference, compute_distance
from insulens.media.pose import Pose

_MAX_TIME_DIFFERENCE_SECONDS = 1.0
"""The sensors of a payload trigger within a second, which is also the resolution of EXIF times."""
_MAX_NAMED_TIME_DIFFERENCE_SECONDS = 3.0
"""For frames that have the same file number."""
_MAX_DISTANCE_METERS = 3.0
_MAX_ANGLE_DEGREES = 5.0
_MAX_FRAME_COUNT = 5


class FrameInfo(NamedTuple):
    """The metadata of a photo or a video frame."""

    name: str
    """The POSIX path of its file, relative to the inputs."""
    time: float | None = None
    """Seconds from the start of the video; None for a photo."""
    pose: Pose | None = None
    captured: str | None = None
    camera: CameraInfo = CameraInfo()

    def compute_timestamp(self) -> float | None:
        """Return `captured` in seconds of the camera's clock, ignoring any UTC offset."""
        if self.captured is None:
            return None
        local_time = datetime.fromisoformat(self.captured).replace(tzinfo=None)
        return (local_time - datetime(1970, 1, 1)).total_seconds()


def group_captures(frames: Sequence[FrameInfo]) -> list[list[int]]:
    """Return the indices in `frames` of each shutter press that recorded two or more frames.

    The frames of a capture have different lenses and the same pose, and either the same file
    number or the same capture time. Two exposures of one lens are never one capture.
    """
    if len({frame.camera.lens for frame in frames}) < 2:
        return []
    timestamps = [frame.compute_timestamp() for frame in frames]
    groups = [[index] for index in range(len(frames))]
    for first, second in _iterate_candidate_pairs(frames, timestamps):
        members = groups[first] + groups[second]
        lenses = {frames[index].camera.lens for index in members}
        # An unidentified visible lens may be the wide or the zoom lens.
        has_distinct_lenses = len(lenses) == len(members) and (
            "" not in lenses or lenses <= {"", "thermal", "screen"}
        )
        if has_distinct_lenses and _is_same_pose(frames[first].pose, frames[second].pose):
            for index in members:
                groups[index] = members
    return sorted(
        sorted(group) for index, group in enumerate(groups) if len(group) > 1 and group[0] == index
    )


def _iterate_candidate_pairs(
    frames: Sequence[FrameInfo], timestamps: list[float | None]
) -> Iterator[tuple[int, int]]:
    """Yield pairs of frame indices, in descending order of the evidence for a common capture."""
    indices_by_key: dict[tuple[str, str, float | None], list[int]] = defaultdict(list)
    for index, frame in enumerate(frames):
        path = PurePosixPath(frame.name)
        indices_by_key[str(path.parent), _get_file_number(path.stem), frame.time].append(index)
    for indices in indices_by_key.values():
        # A payload restarts its file numbers in each flight.
        indices.sort(key=lambda index: timestamps[index] or 0)
        for first, second in _iterate_nearby_pairs(indices):
            start, end = timestamps[first], timestamps[second]
            if start is None or end is None or end - start <= _MAX_NAMED_TIME_DIFFERENCE_SECONDS:
                yield first, second

    # The remaining evidence requires a pose, because two cameras may have the same clock time.
    photos = [index for index, frame in enumerate(frames) if frame.time is None and frame.pose]
    times = {index: time for index in photos if (time := timestamps[index]) is not None}
    timed_pairs = [
        (times[second] - times[first], first, second)
        for first, second in _iterate_nearby_pairs(sorted(times, key=times.__getitem__))
    ]
    for difference, first, second in sorted(timed_pairs):
        if difference <= _MAX_TIME_DIFFERENCE_SECONDS:
            yield first, second
    untimed = sorted(set(photos) - times.keys(), key=lambda index: frames[index].name)
    for first, second in pairwise(untimed):
        if frames[first].camera.is_thermal or frames[second].camera.is_thermal:
            yield first, second


def _iterate_nearby_pairs(indices: list[int]) -> Iterator[tuple[int, int]]:
    for start, first in enumerate(indices):
        for second in indices[start + 1 : start + _MAX_FRAME_COUNT]:
            yield first, second


def _get_file_number(stem: str) -> str:
    """Return the part of `stem` that the frames of one capture have in common."""
    if match := DJI_FILENAME_PATTERN.fullmatch(stem):
        return match["number"]
    return re.sub(r"^(MAX|IRX)_|[_-]([TWZV]|IR|RGB|THERMAL|VISIBLE|WIDE|ZOOM)$", "", stem.upper())


def _is_same_pose(first: Pose | None, second: Pose | None) -> bool:
    if first is None or second is None:
        return True
    angle_pairs = (first.heading, second.heading), (first.pitch, second.pitch)
    return compute_distance(first.position, second.position) <= _MAX_DISTANCE_METERS and all(
        start is None or end is None or compute_angle_difference(start, end) <= _MAX_ANGLE_DEGREES
        for start, end in angle_pairs
    )
