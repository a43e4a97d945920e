"""Pin insulators with tie wires, in the first paper's five states."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from insulens.core.boxes import Floats, Image
from insulens.core.detections import Detections
from insulens.data.scenes.objects import damage, structures
from insulens.data.scenes.objects.discs import WHITES
from insulens.data.scenes.rendering.revolution import Pose, rasterize_revolved_surface
from insulens.data.scenes.rendering.shading import Light, sample_color, shade_opaque
from insulens.data.scenes.rendering.sprites import (
    build_placement_matrix,
    compute_convex_hull,
    compute_transformed_box,
    draw_sprite,
    merge_layers,
)

_BODY = [(0, -0.52), (0.22, -0.52), (0.25, -0.42), (0.16, -0.34), (0.18, -0.26), (0.36, -0.18)]
_BODY += [(0.52, 0), (0.48, 0.06), (0.22, 0), (0.24, 0.12), (0.42, 0.3), (0.38, 0.36)]
_BODY += [(0.2, 0.32), (0.2, 0.5), (0, 0.5)]
_TIE = np.array([225.0, 130, 50])


def draw_pins(image: Image, rng: Generator, states: Sequence[str]) -> Detections:
    """Draw one to three insulators on a cross-arm, each labelled as one of `states`."""
    height, width = image.shape[:2]
    count = int(rng.integers(1, 4))
    diameter = min(height, width / count) * rng.uniform(0.26, 0.36)
    level = height * rng.uniform(0.4, 0.6)
    arm = np.array([(0, level + 0.9 * diameter), (width, level + 0.9 * diameter)])
    color = sample_color(rng, structures.GALVANIZED)
    structures.draw_beam(image, rng, arm[0], arm[1], color, 0.25 * diameter)
    parts = []
    for index in range(count):
        center = np.array([width * (index + rng.uniform(0.4, 0.6)) / count, level])
        structures.draw_polyline(
            image, [(center[0], level), (center[0], arm[0, 1])], color * 0.6, 0.12 * diameter
        )
        state = str(rng.choice(states))
        parts.append(
            Detections.from_columns(_draw_pin(image, rng, center, diameter, state), [state])
        )
    return Detections.concatenate(parts)


def _draw_pin(image: Image, rng: Generator, center: Floats, diameter: float, state: str) -> Floats:
    angle = rng.normal(math.pi / 2, 0.05)
    pose = Pose(rng.uniform(-0.5, -0.15), round(np.clip(diameter * 1.25, 36, 240)), 0.55)
    cut = damage.sample_fracture(rng, bold=True) if state == "ps" else None
    body = rasterize_revolved_surface(_BODY, pose, cut)
    rgba = shade_opaque(body, Light.sample_daylight(rng, angle), sample_color(rng, WHITES[1:]), 1)
    if cut:
        rgba, _ = damage.shade_fracture(rgba, body, cut, 0.06)
    if state == "wh":
        rgba = damage.shade_pollution(rgba, body, rng)
    sprite, matrix = (
        merge_layers(pose, [(body, rgba)]),
        build_placement_matrix(pose, center, diameter, angle),
    )
    draw_sprite(image, sprite, matrix)
    box = compute_transformed_box(compute_convex_hull(sprite[..., 3] > 0.2), matrix)
    top = np.array([center[0], box[1] + 0.05 * diameter])
    axis = structures.compute_direction(rng.normal(0, 0.12)) * diameter
    extent = max(image.shape) / diameter
    structures.draw_polyline(
        image,
        [top - axis * extent, top + axis * extent],
        sample_color(rng, structures.DARK),
        diameter / 14,
    )
    if state != "zxqs":
        _draw_tie_wire(image, rng, top, axis, loose=state == "zxst")
    return box + np.array([-0.1, -0.35, 0.1, 0]) * diameter


def _draw_tie_wire(image: Image, rng: Generator, top: Floats, axis: Floats, loose: bool) -> None:
    """Draw a tie wire whose ends are wound on the conductor or, if `loose`, stand off it."""
    normal_direction, width = np.array([-axis[1], axis[0]]), math.hypot(*axis) / 25
    neck = [(-0.3, 0), (-0.17, 0.2), (0, 0.24), (0.17, 0.2), (0.3, 0)]
    structures.draw_polyline(image, top + np.array(neck) @ (axis, normal_direction), _TIE, width)
    steps = np.linspace(0, 1, 9)
    for side in (-1, 1):
        lift = 0.05 * (-1) ** np.arange(9)
        if loose:
            lift = -rng.uniform(0.25, 0.36) * np.sin(steps * rng.uniform(1.6, 3.6))
        end = np.column_stack([side * (0.3 + 0.28 * steps), lift])
        structures.draw_polyline(image, top + end @ (axis, normal_direction), _TIE, width)
