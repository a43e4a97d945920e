"""Porcelain defects: fractures, flashover marks and pollution."""

import numpy as np
from numpy.random import Generator

from insulens.core.boxes import Floats
from insulens.data.scenes.rendering.revolution import CutFunction, Mask, Surface
from insulens.data.scenes.rendering.shading import blend_colors, sample_color, sample_value_noise

_BODY = (0.95, 0.93, 0.88)
"""The color of unglazed porcelain."""


def sample_fracture(rng: Generator, bold: bool) -> CutFunction:
    """Sample a jagged cut through the side of a disc that faces the camera."""
    direction = rng.uniform(-0.6, 0.6) if bold else rng.uniform(-1.4, 1.4)
    distance = rng.uniform(0.18, 0.24 if bold else 0.38)
    bend = rng.uniform(0, 0.3 if bold else 1.6)
    knots, jags = np.linspace(-0.5, 0.5, 8), rng.uniform(-0.06, 0.06, 8)

    def compute_distance(radius: Floats, bearing: Floats) -> Floats:
        radial, lateral = radius * np.cos(bearing - direction), radius * np.sin(bearing - direction)
        return radial - distance - bend * lateral**2 + np.interp(lateral, knots, jags)

    return compute_distance


def sample_tear(rng: Generator) -> CutFunction:
    """Sample a ragged sector that is torn from the rim of a composite shed."""
    direction, half_width = rng.uniform(-1.9, 1.9), rng.uniform(0.35, 1.5)
    inner_radius, taper = rng.uniform(0.14, 0.33), rng.uniform(1, 5)
    knots, jags = np.linspace(-1, 1, 9), rng.uniform(-0.05, 0.05, 9)

    def compute_distance(radius: Floats, bearing: Floats) -> Floats:
        offset = ((bearing - direction + np.pi) % (2 * np.pi) - np.pi) / half_width
        edge = inner_radius + (0.55 - inner_radius) * abs(offset) ** taper
        return radius - edge + np.interp(offset, knots, jags)

    return compute_distance


def shade_fracture(
    rgba: Floats, surface: Surface, cut: CutFunction, width: float
) -> tuple[Floats, Mask]:
    """Return `rgba` with a white fracture face along `cut`, and the mask of that face."""
    distance = cut(surface.radius, surface.bearing)
    face = (distance > -width) | ((surface.normal[:, 2] < -0.25) & (distance > -2.5 * width))
    tone = 0.92 + 0.08 * np.sin(surface.bearing * 17)
    rgba = rgba.copy()
    rgba[face, :3] = np.outer(tone[face], _BODY)
    return rgba, face


def shade_flashover(
    rgba: Floats, surface: Surface, rng: Generator, bold: bool
) -> tuple[Floats, Mask]:
    """Return `rgba` with a pale patch in a scorched halo, and the mask of that patch."""
    size = rng.uniform(0.2, 0.26) if bold else rng.uniform(0.07, 0.18)
    radial = surface.radius - rng.uniform(0.3, 0.42)
    lateral = (surface.bearing - rng.uniform(-1, 1) * (0.4 if bold else 1.1)) * surface.radius
    ragged = 1 + 0.25 * sample_value_noise(rng, np.arctan2(radial, lateral) / 6.3 + 0.5, 12)
    distance = np.hypot(radial * rng.uniform(0.7, 1.2), lateral) * ragged / size
    halo = sample_color(rng, [(0.75, 0.42, 0.12), (0.2, 0.13, 0.1), (0.55, 0.35, 0.2)])
    pale = (
        np.array([1, 0.85, 0.2])
        if bold
        else sample_color(rng, [_BODY, _BODY, (0.88, 0.6, 0.2)], 0.08)
    )
    color = blend_colors(rgba[:, :3], halo, 0.8 * np.clip((1.25 - distance) * 3, 0, 1))
    color = blend_colors(color, pale, (0.9 - distance) * rng.uniform(2.5, 8))
    if not bold and rng.random() < 0.5:
        soot = rng.uniform(0.3, 0.6) - distance + rng.normal(0, 0.12, len(distance))
        color = blend_colors(color, (0.35, 0.28, 0.22), soot * 4)
    return np.column_stack([color, rgba[:, 3]]), distance < 1.15


def shade_pollution(rgba: Floats, surface: Surface, rng: Generator) -> Floats:
    """Return `rgba` with streaks of dirt."""
    streaks = sample_value_noise(rng, surface.bearing / 6.3 + 0.5, 30) + sample_value_noise(
        rng, surface.along, 12
    )
    grime = sample_color(rng, [(0.16, 0.14, 0.1), (0.25, 0.24, 0.12)])
    return np.column_stack([blend_colors(rgba[:, :3], grime, 0.7 + 0.3 * streaks), rgba[:, 3]])
