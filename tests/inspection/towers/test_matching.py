import math
import random

import pytest

from insulens.core.records import Position
from insulens.inspection.pipeline import inspect
from insulens.inspection.towers.matching import TowerMatcher, assign_sites
from insulens.inspection.towers.register import Tower
from insulens.media.pose import Pose
from tests.inspection.factories import build_position, render_scene, write_photo, write_register
from tests.inspection.fakes import build_detector

LASER_TARGET = build_position(2, 148)


def build_towers(**tower_offsets):
    positions = {name: build_position(*offset) for name, offset in tower_offsets.items()}
    return [Tower(name, "", point.latitude, point.longitude) for name, point in positions.items()]


@pytest.mark.parametrize(
    ("tower_offsets", "pose_fields", "expected"),
    [
        ({"behind": (0, -15), "ahead": (0, 60)}, {"heading": 0}, ("ahead", "in view")),
        ({"behind": (0, -15), "ahead": (-5, 60)}, {"heading": 359}, ("ahead", "in view")),
        ({"near": (0, 20), "far": (0, 90)}, {"heading": 0}, ("near", "in view")),
        ({"beside": (8, 3), "far": (0, 90)}, {"heading": 0}, ("beside", "in view")),
        ({"edge": (20, 14), "center": (0, 35)}, {"heading": 0}, ("center", "in view")),
        ({"behind": (0, -15), "ahead": (0, 60)}, {}, ("behind", "nearest")),
        ({"under": (0, -9), "ahead": (0, 60)}, {"heading": 0, "pitch": -88}, ("under", "nearest")),
        ({"behind": (0, -15), "ahead": (0, 101)}, {"heading": 0}, ("behind", "out of view")),
        # The laser: on a tower, through a lattice, on the ground, and far from every tower.
        ({"near": (0, -20), "hit": (0, 150)}, {"target": LASER_TARGET}, ("hit", "laser")),
        ({"near": (0, 20), "hit": (0, 150)}, {"target": LASER_TARGET}, ("near", "in view")),
        (
            {"beside": (15, 20), "hit": (0, 150)},
            {"target": LASER_TARGET, "field_of_view": 5},
            ("hit", "laser"),
        ),
        (
            {"beside": (25, 60), "hit": (0, 150)},
            {"target": LASER_TARGET, "target_distance": 150, "pitch": -5, "altitude": 35},
            ("hit", "laser"),
        ),
        (
            {"beside": (25, 60), "hit": (0, 150)},
            {"target": LASER_TARGET, "target_distance": 152, "pitch": -13, "altitude": 35},
            ("beside", "in view"),
        ),
        ({"near": (0, 20), "far": (0, 250)}, {"target": LASER_TARGET}, ("near", "in view")),
        # Without a pitch, the camera may point down. With a steep one, it cannot see far.
        ({"below": (0, -4), "next": (0, 86)}, {"heading": 0}, ("below", "in view")),
        ({"behind": (0, -9), "next": (0, 86)}, {"heading": 0, "pitch": 0}, ("next", "in view")),
        (
            {"below": (0, -9), "next": (0, 95)},
            {"heading": 0, "pitch": -65, "altitude": 40, "field_of_view": 30},
            ("below", "out of view"),
        ),
        ({"far": (0, 101)}, {"heading": 0}, None),
    ],
)
def test_match_pose_selects_expected_tower_and_method(tower_offsets, pose_fields, expected):
    match = TowerMatcher(build_towers(**tower_offsets), 100).match_pose(
        Pose(build_position(0, 0), "exif", **pose_fields)
    )
    assert (match and (match.tower.name, match.method)) == expected


def test_match_pose_agrees_with_brute_force_search():
    rng = random.Random(0)
    tower_offsets = {
        f"T{index}": (rng.uniform(0, 3000), rng.uniform(0, 3000)) for index in range(300)
    }
    matcher = TowerMatcher(build_towers(**tower_offsets), 100)
    for _ in range(200):
        camera_offset = rng.uniform(0, 3000), rng.uniform(0, 3000)
        distance, name = min(
            (math.dist(camera_offset, offset), name) for name, offset in tower_offsets.items()
        )
        match = matcher.match_pose(Pose(build_position(*camera_offset), "exif"))
        assert (match and match.tower.name) == (name if distance <= 100 else None)


def test_match_pose_across_antimeridian_finds_tower():
    pose = Pose(Position(-17, 179.9999), "exif", heading=90)
    assert TowerMatcher([Tower("T", "", -17, -179.9998)], 100).match_pose(pose).method == "in view"


def test_assign_sites_along_line_does_not_chain_sites():
    sites = assign_sites(
        [None, *(Pose(build_position(east, 0), "srt") for east in range(0, 400, 7))]
    )
    assert sites[0] is None
    assert len(set(sites[1:])) == 7


def test_tower_out_of_every_view_is_incomplete(tmp_path):
    photo = write_photo(tmp_path / "a.jpg", render_scene(), build_position(0, 40), heading=0)
    register_path = write_register(tmp_path / "towers.csv", {"T": build_position(0, 0)})
    (site,) = inspect(
        photo, tmp_path / "output", towers=register_path, model=build_detector()
    ).sites
    assert (site.status, site.reason) == ("incomplete", "no photo faces it")
