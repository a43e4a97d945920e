import math

import numpy as np
import pytest

from benchmarks.tower_simulation import HEIGHT, WIDTH, build_projection
from insulens.inspection.geometry.camera import cast_rays, compute_residuals, project_points


def generate_camera_and_point(seed):
    rng = np.random.default_rng(seed)
    camera = rng.uniform((-9, -9, 0, 0, -1.5, -0.2, 7), (9, 9, 30, 6.2, 0.5, 0.2, 9))
    offset = rng.uniform(-900, 900, 2)
    return camera, offset, camera[:3] + 12 * cast_rays(camera, offset).directions


@pytest.mark.parametrize("seed", range(5))
def test_rays_and_projection_match_independent_rotation_matrices(seed):
    camera, offset, point = generate_camera_and_point(seed)
    project_point = build_projection(camera[:3], *np.degrees(camera[3:6]), math.exp(camera[6]))
    assert project_point(point)[0] - (WIDTH / 2, HEIGHT / 2) == pytest.approx(offset)
    assert project_points(camera, point)[0] == pytest.approx(offset)


@pytest.mark.parametrize("seed", range(5))
def test_jacobians_match_finite_differences(seed):
    camera, offset, point = generate_camera_and_point(seed)
    states = np.concatenate([camera, point]) + 1e-6 * np.vstack([np.zeros(10), np.eye(10)])
    rays = cast_rays(states[:, :7], offset)
    residuals, jacobians, _ = compute_residuals(states[:, :7], rays, states[:, 7:])
    assert pytest.approx(jacobians[0], abs=1e-4) == (residuals[1:] - residuals[0]).T / 1e-6
