import math

import numpy as np
import pytest

from benchmarks.simulated_flights import build_simulated_flight, count_pairs
from benchmarks.tower_simulation import simulate_tower
from insulens.inspection.geometry.camera import CameraView
from insulens.inspection.geometry.reconstruction import reconstruct_tower
from insulens.inspection.geometry.string_axes import find_tower_end
from tests.inspection.aggregation.factories import aggregate_flight


def test_noisy_orbits_are_grouped_with_high_precision_and_recall():
    counts = np.zeros(4)
    for seed in range(8):
        tower = simulate_tower(seed, photo_count=14)
        counts += count_pairs(
            tower, aggregate_flight(build_simulated_flight([tower])).findings.values()
        )
    assert counts[0] / counts[1] > 0.97
    assert counts[2] / counts[3] > 0.85


@pytest.mark.parametrize("seed", range(12))
def test_arbitrary_boxes_and_poses_keep_every_defect_and_never_join_one_photo(seed):
    rng = np.random.default_rng(seed)

    def generate_boxes():
        corners = rng.uniform(0, 900, (rng.integers(0, 4), 2))
        return np.hstack([corners, corners + rng.choice([0, 5, 90], corners.shape)])

    views = []
    for _ in range(rng.integers(2, 6)):
        pose = rng.uniform((-9, -9, 0, 0, -math.pi / 2), (9, 9, 9, 1, 0)) * (seed % 3 > 0)
        strings, defects, weak = generate_boxes(), generate_boxes(), generate_boxes()
        labels = ("breakage",) * (len(defects) + len(weak))
        views.append(
            CameraView(np.array([*pose, 0, 7]), 1000, 1000, None, strings, defects, weak, labels)
        )
    with np.errstate(invalid="raise", divide="raise"):
        defects = reconstruct_tower(views, None).defects
    expected = [(i, j) for i, view in enumerate(views) for j in range(len(view.defect_boxes))]
    assert sorted(member for defect in defects for member in defect.members) == expected
    for defect in defects:
        members = defect.members + defect.weak_members
        assert len({view for view, _ in members}) == len(members)
        assert seed % 3 or defect.point is None  # One camera position fixes no distance.


def test_tension_string_has_tower_end_only_if_opposite_side_is_located():
    centers, half_axis = np.array([[2.0, 3, 20], [2, -3, 20], [-2, 3, 20]]), np.array([1, 0, 0.1])
    assert find_tower_end(centers[0], half_axis, centers) == -1
    assert find_tower_end(centers[2], half_axis, centers) == 1
    assert find_tower_end(centers[0], half_axis, centers[:2]) == 0
