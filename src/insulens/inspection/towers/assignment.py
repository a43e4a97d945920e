"""The tower of every photo of a flight, from its pose and from its neighbors in capture order."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from insulens.inspection.towers.matching import TowerMatch, TowerMatcher, assign_sites
from insulens.inspection.towers.tower import Tower
from insulens.media.captures import FrameInfo, group_captures
from insulens.media.geodesy import compute_distance
from insulens.media.pose import Pose

_MAX_SEQUENCE_GAP_SECONDS = 180.0
"""In a longer gap between two photos of a tower, the drone may have visited another tower."""
_FLIGHT_SPEED = 10.0
"""Meters per second, which bounds the distance from the adjacent photos."""
_MAX_DETOUR_FACTOR = 1.2
"""A tower lies between two others if the path through it is at most this much longer."""


class PhotoLocation(NamedTuple):
    """Where a photo or video frame was taken."""

    site: Tower | None = None
    match: TowerMatch | None = None
    """None without a register, or if no tower matches."""
    candidates: tuple[Tower, ...] = ()
    """The towers other than `site` that it may show, and that therefore cannot be `clear`."""


class _Anchor(NamedTuple):
    """An adjacent frame whose pose gives its tower."""

    tower: Tower
    pose: Pose
    gap_seconds: float | None
    """None if only the order of the file names is known."""


def locate_photos(
    frames: Sequence[FrameInfo], towers: Sequence[Tower] | None, max_distance: float
) -> tuple[list[PhotoLocation], list[Tower]]:
    """Assign each of `frames` to a tower, or list the towers that it may show.

    Args:
        frames: Every photo and video frame of the flight, including the unreadable ones.
        towers: The register. If None, the camera positions are clustered into sites.
        max_distance: The maximum meters from a camera to its tower.

    Returns:
        The location of each frame, and all towers or sites.
    """
    poses = [frame.pose for frame in frames]
    for group in group_captures(frames):
        capture_pose = next(filter(None, (poses[index] for index in group)), None)
        for index in group:
            poses[index] = poses[index] or capture_pose
    has_register = towers is not None
    if towers is None:
        locations = [PhotoLocation(site) for site in assign_sites(poses)]
        towers = list(dict.fromkeys(location.site for location in locations if location.site))
    matcher = TowerMatcher(towers, max_distance)
    if has_register:
        locations = [_match_pose(matcher, pose) if pose else PhotoLocation() for pose in poses]
    sequences = _SequenceIndex(frames, poses, locations)
    all_towers = tuple(towers)
    for index, pose in enumerate(poses):
        anchors = sequences.find_anchors(index)
        sequence_tower = _get_common_tower(anchors)
        if pose is None and sequence_tower:
            match = TowerMatch(sequence_tower, None, "sequence") if has_register else None
            locations[index] = PhotoLocation(sequence_tower, match)
        elif pose is None:
            candidates = _list_candidates(matcher, anchors) or sequences.list_directory_towers(
                index
            )
            locations[index] = PhotoLocation(candidates=candidates or all_towers)
        elif has_register and sequence_tower not in (None, locations[index].site):
            locations[index] = _match_pose(matcher, pose, sequence_tower)
    return locations, list(towers)


def _match_pose(
    matcher: TowerMatcher, pose: Pose, sequence_tower: Tower | None = None
) -> PhotoLocation:
    match = matcher.match_pose(pose, sequence_tower)
    if match and match.method != "out of view":
        return PhotoLocation(match.tower, match)
    return PhotoLocation(
        match.tower if match else None, match, (*matcher.find_distant_towers(pose),)
    )


def _get_common_tower(anchors: list[_Anchor]) -> Tower | None:
    """Return the tower of the frames just before and after in capture time, if they agree."""
    gaps = [anchor.gap_seconds for anchor in anchors]
    is_close = all(gap is not None and gap <= _MAX_SEQUENCE_GAP_SECONDS for gap in gaps)
    is_same_tower = len(anchors) == 2 and anchors[0].tower == anchors[1].tower
    return anchors[0].tower if is_close and is_same_tower else None


def _list_candidates(matcher: TowerMatcher, anchors: list[_Anchor]) -> tuple[Tower, ...]:
    """Return the towers of `anchors`, and those that the drone can have visited between them."""
    reachable_towers = [
        [
            neighbor.tower
            for neighbor in matcher.find_neighbors(
                anchor.pose.position, matcher.max_distance + _FLIGHT_SPEED * anchor.gap_seconds
            )
        ]
        for anchor in anchors
        if anchor.gap_seconds is not None
    ]
    other_towers: list[Tower] = []
    if reachable_towers:
        other_towers = list(filter(set(reachable_towers[-1]).__contains__, reachable_towers[0]))
    elif len(anchors) == 2:
        start, end = (anchor.tower.position for anchor in anchors)
        max_length = _MAX_DETOUR_FACTOR * compute_distance(start, end)
        other_towers = [
            tower
            for distance, tower in matcher.find_neighbors(start, max_length)
            if distance + compute_distance(tower.position, end) <= max_length
        ]
    return tuple(dict.fromkeys(chain((anchor.tower for anchor in anchors), other_towers)))


class _SequenceIndex:
    """The frames that have a tower, sorted in each sequence that a frame can belong to."""

    def __init__(
        self,
        frames: Sequence[FrameInfo],
        poses: Sequence[Pose | None],
        locations: Sequence[PhotoLocation],
    ) -> None:
        self._frames = frames
        self._sort_keys = [_compute_sort_keys(frame) for frame in frames]
        self._sequences: dict[Hashable, list[tuple[Any, int]]] = defaultdict(list)
        self._anchors: dict[int, _Anchor] = {}
        self._directory_towers: dict[str, dict[Tower, None]] = defaultdict(dict)
        for index, (pose, (site, match, _)) in enumerate(zip(poses, locations, strict=True)):
            if pose and site and not (match and match.method == "out of view"):
                self._anchors[index] = _Anchor(site, pose, None)
                self._directory_towers[_get_directory(frames[index])][site] = None
                for sequence_key, sort_key in self._sort_keys[index].items():
                    self._sequences[sequence_key].append((sort_key, index))
        for sequence in self._sequences.values():
            sequence.sort()

    def find_anchors(self, index: int) -> list[_Anchor]:
        """Return the located frames just before and after frame `index`, in its best sequence."""
        for sequence_key, sort_key in self._sort_keys[index].items():
            # The clocks of two different devices may disagree.
            is_foreign_clock = sequence_key == "clock" and self._frames[index].camera.device
            if is_foreign_clock or not (sequence := self._sequences.get(sequence_key)):
                continue
            position = bisect_left(sequence, (sort_key, index))
            next_position = position + (sequence[position : position + 1] == [(sort_key, index)])
            adjacent = sequence[max(position - 1, 0) : position]
            adjacent += sequence[next_position : next_position + 1]
            return [
                self._anchors[other_index]._replace(
                    gap_seconds=abs(other_key - sort_key) if isinstance(sort_key, float) else None
                )
                for other_key, other_index in adjacent
            ]
        return []

    def list_directory_towers(self, index: int) -> tuple[Tower, ...]:
        """Return the towers of the located frames in the directory of frame `index`."""
        return tuple(self._directory_towers.get(_get_directory(self._frames[index]), ()))


def _compute_sort_keys(frame: FrameInfo) -> dict[Hashable, Any]:
    """Return the sort key of `frame` in each sequence, the most reliable sequence first.

    A float is a time in seconds, and a tuple has the numbers in the file name.
    """
    sort_keys: dict[Hashable, Any] = {}
    if frame.time is not None:
        # A video's clock may be in another time zone than the photos' clock.
        sort_keys["video", frame.name] = float(frame.time)
    elif (timestamp := frame.compute_timestamp()) is not None:
        if frame.camera.device:
            sort_keys["device", frame.camera.device] = timestamp
        sort_keys["clock"] = timestamp
    if match := re.match(r"(\D*)(\d[\d_]*)", PurePosixPath(frame.name).stem):
        numbers = tuple(map(int, re.findall(r"\d+", match[2])))
        sort_keys["name", _get_directory(frame), match[1].casefold()] = numbers
    return sort_keys


def _get_directory(frame: FrameInfo) -> str:
    return frame.name.rpartition("/")[0]
