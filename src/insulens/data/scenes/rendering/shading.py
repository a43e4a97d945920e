"""Shaders for glass, glaze and steel. Each returns N×4 RGBA values from 0 to 1."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from insulens.core.boxes import Floats
from insulens.data.scenes.rendering.revolution import Surface


def sample_color(rng: Generator, colors: ArrayLike, variation: float = 0.15) -> Floats:
    """Sample one of `colors`, with its brightness scaled by up to ±`variation`."""
    color = rng.choice(np.asarray(colors)) * rng.uniform(1 - variation, 1 + variation)
    return color * rng.uniform(0.97, 1.03, 3)


def sample_value_noise(rng: Generator, position: Floats, knot_count: int) -> Floats:
    """Interpolate `knot_count` uniform values in [-1, 1] at `position`, from 0 to 1."""
    return np.interp(
        position * (knot_count - 1), np.arange(knot_count), rng.uniform(-1, 1, knot_count)
    )


def blend_colors(color: Floats, other: ArrayLike, fraction: Floats) -> Floats:
    return color + (np.asarray(other) - color) * np.clip(fraction, 0, 1)[:, None]


@dataclass(frozen=True, slots=True, eq=False)
class Light:
    """Directions in a sprite's own axes."""

    sun: Floats
    sky: Floats
    strength: float
    """The sun's intensity: zero if overcast."""

    @classmethod
    def sample_daylight(cls, rng: Generator, angle: float) -> Self:
        """Sample light from above for a sprite that will be rotated by `angle` radians."""
        bearing, rise = rng.normal(-math.pi / 2, 0.9) - angle, rng.uniform(0.05, 1.1)
        flat = math.cos(rise)
        sun = np.array([math.cos(bearing) * flat, math.sin(bearing) * flat, math.sin(rise)])
        sky = np.array([-math.sin(angle) * 0.9, -math.cos(angle) * 0.9, 0.43])
        return cls(sun, sky, rng.uniform(0.1, 1))

    def compute_diffuse(self, normal: Floats) -> Floats:
        direct = np.maximum(normal @ self.sun, 0)
        return 0.72 + 0.24 * (normal @ self.sky) + self.strength * (0.65 * direct - 0.2)

    def compute_specular(self, normal: Floats, sharpness: float) -> Floats:
        halfway = self.sun + np.array([0, 0, 1])
        return np.exp(sharpness * (normal @ (halfway / np.linalg.norm(halfway)) - 1))


def shade_opaque(surface: Surface, light: Light, color: Floats, gloss: float) -> Floats:
    """Shade glaze, rubber or metal. `color` is one RGB value or one per pixel."""
    normal = surface.normal
    # Little light reaches the grooves under a disc, or its middle.
    groove = np.where((surface.along > 0.4) & (surface.radius > 0.2), 0.78, 1)
    sheltered = np.where(surface.radius.max() > 0.3, 0.55 + surface.radius, 1)
    shaded: Floats = color * (light.compute_diffuse(normal) * groove * sheltered)[:, None]
    grazing = (1 - abs(normal[:, 2])) ** 2 * np.clip(normal @ light.sky + 0.4, 0, 1)
    shaded = blend_colors(shaded, (0.75, 0.82, 0.95), gloss * 0.55 * grazing)
    shine = 1.2 * light.strength * light.compute_specular(
        normal, 160
    ) + 0.15 * light.compute_specular(normal, 10)
    return np.column_stack([blend_colors(shaded, 1, gloss * shine), np.ones(len(normal))])


def shade_rubber(surface: Surface, light: Light, color: Floats) -> Floats:
    """Shade composite sheds, which are so close together that only their rims are fully lit."""
    ambient_occlusion = np.clip(0.2 + 3.6 * surface.radius**2, 0.45, 1.15)
    return shade_opaque(surface, light, color * ambient_occlusion[:, None], 0.3)


def shade_steel(surface: Surface, light: Light, color: Floats, rng: Generator) -> Floats:
    """Shade a cap with its socket's dark opening, and a darker pin."""
    mottle = sample_value_noise(rng, surface.along, 14) + sample_value_noise(
        rng, surface.bearing / 6.3 + 0.5, 12
    )
    socket = (abs(surface.bearing - rng.uniform(-2.5, 2.5)) < 0.4) & (
        abs(surface.along - 0.15) < 0.045
    )
    dark = socket | (surface.radius < 0.05)
    tone = np.where(dark, rng.uniform(0.15, 0.6), 1 + 0.07 * mottle)
    return shade_opaque(surface, light, color * tone[:, None], 0.25)


def shade_glass(
    surface: Surface, light: Light, tint: Floats, glow: float, rng: Generator
) -> Floats:
    """Shade toughened glass. `glow` ranges from 0, in shade, to 1, when backlit.

    Refraction is approximated: ribs appear as rings, and the sun as a bright sector.
    """
    normal, radius, bearing = surface.normal, surface.radius, surface.bearing
    rings = 0.6 * sample_value_noise(rng, radius * 2, 22) + 0.6 * sample_value_noise(
        rng, surface.along, 46
    )
    streaks = sample_value_noise(rng, (bearing / 6.3 + radius * rng.uniform(3, 9)) % 1, 14)
    skyward = normal @ light.sky
    upper = np.sin(bearing) * light.sky[1]
    edge = (1 - abs(normal[:, 2])) ** 2
    rim = np.exp(-(((radius - 0.5) / 0.022) ** 2))
    tone = rng.uniform(0.5, 0.72) + 0.35 * glow + rng.uniform(0.15, 0.5) * rings
    tone += rng.uniform(0.08, 0.25) * streaks + rng.uniform(0.1, 0.4) * upper
    # Where the light's path through the glass is long, it is both darker and greener.
    tone = np.clip(tone, 0.12, 1.2)[:, None]
    color = tint * tone ** np.array([1.15, 0.95, 1])
    sky = np.clip(skyward, 0, 1) * (0.25 + 0.5 * edge + 0.4 * rim) * rng.uniform(0.4, 1.1)
    color = blend_colors(color, (0.8, 0.89, 0.97), sky + rim * rng.uniform(0.1, 0.65))
    towards = math.atan2(light.sun[1], light.sun[0])
    fan = np.exp(rng.uniform(2, 9) * (np.cos(2 * (bearing - towards)) - 1))
    flare = 1.2 * glow * fan * np.clip(0.9 + 1.1 * rings, 0, 2)
    flare += 2.6 * light.strength * light.compute_specular(normal, rng.uniform(30, 120))
    opacity = rng.uniform(0.45, 0.8) + 0.25 * glow + 0.2 * edge + 0.15 * rings + 0.15 * rim
    opacity += 0.4 * sky + flare
    return np.column_stack([blend_colors(color, 1, flare), np.clip(opacity, 0.2, 1)])
