import random
from datetime import datetime, timedelta

import pytest

from insulens.inspection.towers.assignment import locate_photos
from insulens.inspection.towers.register import Tower
from insulens.media.cameras import CameraInfo
from insulens.media.captures import FrameInfo
from insulens.media.pose import Pose
from tests.inspection.factories import build_position

SPAN = 300
POSITIONS = [build_position(SPAN * index, 0) for index in range(6)]
TOWERS = [Tower(f"T{i}", "", point.latitude, point.longitude) for i, point in enumerate(POSITIONS)]


def build_frame(name, tower_index=None, seconds=None, distance=20, device="DJI", **fields):
    """Return a frame taken `distance` meters south of a tower, or without a position."""
    pose = captured = None
    if tower_index is not None:
        pose = Pose(build_position(SPAN * tower_index, -distance), "exif", heading=0)
    if seconds is not None:
        captured = (datetime(2026, 6, 1) + timedelta(seconds=seconds)).isoformat()
    return FrameInfo(name, None, pose, captured, CameraInfo(device))._replace(**fields)


def locate_last_frame(frames, towers=TOWERS):
    site, _, candidates = locate_photos(frames, towers, 100)[0][-1]
    return site and site.name, sorted(tower.name for tower in candidates)


FLIGHT = [
    build_frame("card/DJI_0010.JPG", 0, 0),
    build_frame("card/DJI_0020.JPG", 0, 20),
    build_frame("card/DJI_0030.JPG", 2, 80),
    build_frame("card/DJI_0040.JPG", 2, 700),
    build_frame("other/DJI_0010.JPG", 5, 1000),
]
ALL_NAMES = [tower.name for tower in TOWERS]


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (build_frame("renamed.jpg", None, 10), ("T0", [])),
        (build_frame("renamed.jpg", None, 10, device=""), ("T0", [])),
        (build_frame("a.jpg", None, 50), (None, ["T0", "T1", "T2"])),
        (build_frame("a.jpg", None, -5), (None, ["T0"])),
        (build_frame("a.jpg", None, 400), (None, ALL_NAMES)),
        (build_frame("handheld.jpg", None, 10, device="Canon"), (None, ALL_NAMES)),
        (build_frame("card/DJI_0015.JPG"), (None, ["T0"])),
        (build_frame("card/DJI_0025.JPG"), (None, ["T0", "T1", "T2"])),
        (build_frame("card/clip.ts"), (None, ["T0", "T2"])),
        (build_frame("clip.ts"), (None, ALL_NAMES)),
        (build_frame("zoom.jpg", 0, None, distance=115), (None, ["T0"])),
        (build_frame("zoom.jpg", 0, 10, distance=115), ("T0", [])),
        (build_frame("office.jpg", 0, 10, distance=5000), (None, [])),
    ],
)
def test_locate_photos_assigns_tower_or_lists_candidates(frame, expected):
    assert locate_last_frame([*FLIGHT, frame]) == expected


def test_locate_photos_without_register_uses_sites():
    assert locate_last_frame([*FLIGHT, build_frame("a.jpg", None, 10)], None) == ("Site 1", [])


def test_locate_photos_orders_video_frames_by_time():
    frames = [build_frame("v.mp4", index, time=time) for index, time in ((1, 0), (1, 2), (None, 1))]
    assert locate_last_frame([*FLIGHT, *frames]) == ("T1", [])


def test_locate_photos_uses_pose_of_same_capture():
    zoom = build_frame("DJI_0001_Z.JPG", 3, camera=CameraInfo(lens="zoom"))
    thermal = build_frame("DJI_0001_T.JPG", camera=CameraInfo(lens="thermal"))
    assert locate_last_frame([zoom, thermal]) == ("T3", [])


@pytest.mark.parametrize(("north", "expected"), [(22, "T0"), (35, "parallel")])
def test_capture_order_decides_only_ambiguous_poses(north, expected):
    position = build_position(0, 40)
    towers = [*TOWERS, Tower("parallel", "", position.latitude, position.longitude)]
    frame = build_frame("a.jpg", None, 10, pose=Pose(build_position(0, north), "exif"))
    assert locate_last_frame([*FLIGHT, frame], towers) == (expected, [])


@pytest.mark.parametrize("seed", range(20))
def test_true_tower_is_site_or_candidate_after_position_loss(seed):
    rng, frames, true_towers, seconds = random.Random(seed), [], [], 0
    for tower_index, tower in enumerate(TOWERS):
        seconds += rng.uniform(30, 90)
        for _ in range(rng.randint(1, 6)):
            seconds += rng.uniform(2, 15)
            known_index = tower_index if rng.random() < 0.6 else None
            frames.append(build_frame(f"{rng.random()}.jpg", known_index, seconds))
            true_towers.append(tower)
    for tower, location in zip(true_towers, locate_photos(frames, TOWERS, 100)[0], strict=True):
        assert location.site == tower or (location.site is None and tower in location.candidates)
