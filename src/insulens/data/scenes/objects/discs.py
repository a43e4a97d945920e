"""One link of a string: a cap, a shell of glass or porcelain and a pin, or a pair of sheds."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.random import Generator

from insulens.core.boxes import Floats
from insulens.data.scenes.objects import damage
from insulens.data.scenes.rendering import shading
from insulens.data.scenes.rendering.revolution import (
    Mask,
    Pose,
    Profile,
    Surface,
    rasterize_revolved_surface,
)
from insulens.data.scenes.rendering.shading import Light, sample_color
from insulens.data.scenes.rendering.sprites import build_pixel_mask, merge_layers

Material = Literal["glass", "porcelain", "composite"]
BROWNS = [(0.42, 0.17, 0.11), (0.62, 0.24, 0.1), (0.27, 0.13, 0.14), (0.36, 0.24, 0.23)]
WHITES = [(0.88, 0.89, 0.9), (0.72, 0.78, 0.86), (0.42, 0.49, 0.58), (0.62, 0.63, 0.64)]
_COLORS = {
    "glass": [
        (0.55, 0.76, 0.77),
        (0.62, 0.78, 0.76),
        (0.45, 0.68, 0.74),
        (0.68, 0.81, 0.8),
        (0.42, 0.58, 0.58),
        (0.42, 0.7, 0.62),
    ],
    "porcelain": BROWNS + WHITES,
    "composite": [
        *[(0.55, 0.22, 0.2), (0.42, 0.27, 0.28), (0.7, 0.25, 0.14), (0.8, 0.48, 0.42)],
        *[(0.55, 0.57, 0.62), (0.85, 0.85, 0.84), (0.6, 0.55, 0.52), (0.22, 0.21, 0.22)],
    ],
}
ZINC = [(0.52, 0.66, 0.8), (0.58, 0.7, 0.8), (0.4, 0.53, 0.66), (0.62, 0.65, 0.69)]
_WORN = [(0.42, 0.28, 0.2), (0.25, 0.25, 0.28), (0.82, 0.8, 0.76), (0.55, 0.55, 0.55)]
_TOP = [(0.15, 0), (0.3, 0.012), (0.43, 0.04), (0.495, 0.09), (0.505, 0.17), (0.49, 0.22)]
_RIB = [(0, 0.1), (-0.05, 0.08), (-0.06, 0.21), (-0.095, 0.21)]
_STUMP = [(0.17, 0.02), (0.175, 0.08), (0.12, 0.12), (0.05, 0.11)]
"""The glass that stays in a cap when the shell shatters."""


@dataclass(frozen=True, slots=True, eq=False)
class Disc:
    """The design shared by the links of one string. Lengths are in disc diameters."""

    material: Material
    pitch: float
    shell: Profile
    fittings: Profile
    color: Floats
    metal: Floats
    glow: float
    light: Light

    @classmethod
    def sample_design(
        cls, rng: Generator, material: Material, light: Light, bold: bool = False
    ) -> Self:
        """Sample a design. `bold` selects dark glaze, on which every defect has high contrast."""
        color = sample_color(rng, BROWNS if bold else _COLORS[material])
        metal = sample_color(
            rng, ZINC if rng.random() < (0.75 if material == "glass" else 0.3) else _WORN
        )
        if material == "composite":
            return cls._sample_composite(rng, color, light)
        pitch, deep = rng.uniform(0.54, 0.7), rng.uniform(0.65, 1.2)
        ribs = [(start + r, z) for start in (0.46, 0.35, 0.24) for r, z in _RIB]
        shell = [(r, z * deep) for r, z in [*_TOP, (0.465, 0.21), *ribs, (0.1, 0.08), (0, 0.08)]]
        top, wide = 0.22 * deep - pitch + rng.uniform(-0.02, 0.05), rng.uniform(0.85, 1.08)
        cap = [(0, top), (0.1, top), (0.12, top + 0.03), (0.12, top * 0.65), (0.16, top * 0.45)]
        cap += [(0.17, -0.04), (0.19, -0.02), (0.19, 0.03), (0.15, 0.04), (0.035, 0.04)]
        pin = [(0.035, 0.08), (0.035, top + pitch + 0.03), (0, top + pitch + 0.03)]
        fittings = [(r * wide, z) for r, z in cap] + pin
        return cls(material, pitch, shell, fittings, color, metal, rng.random() ** 1.6, light)

    @classmethod
    def _sample_composite(cls, rng: Generator, color: Floats, light: Light) -> Self:
        """One link is a large shed (`shell`), and the core with up to two small sheds."""
        small_count, spacing = int(rng.integers(3)), rng.uniform(0.2, 0.34)
        core, slope, rim = rng.uniform((0.09, 0.03, 0.02), (0.2, 0.11, 0.05))
        pitch, small_radius = spacing * (1 + small_count), rng.uniform(0.33, 0.45)

        def build_shed(radius: float, height: float) -> list[tuple[float, float]]:
            corners = [(core, -slope - 0.03), (core + 0.03, -slope), (radius - 0.03, -0.01)]
            corners += [(radius, 0), (radius, rim), (radius - 0.03, rim), (core, rim - slope / 3)]
            return [(r, z + height) for r, z in corners]

        fittings = [(0, -spacing), (core, -spacing), (core, -spacing + 0.01)]
        for index in range(small_count):
            fittings += build_shed(small_radius, spacing * (index + 1))
        fittings += [(core, pitch - spacing + 0.06), (core, pitch - 0.1), (0, pitch - 0.1)]
        return cls("composite", pitch, build_shed(0.5, 0), fittings, color, color, 0, light)

    def render_intact(self, pose: Pose, rng: Generator) -> Floats:
        shell = rasterize_revolved_surface(self.shell, pose)
        if self.material == "glass":
            rgba = shading.shade_glass(shell, self.light, self.color, self.glow, rng)
        elif self.material == "porcelain":
            rgba = shading.shade_opaque(shell, self.light, self.color, 1)
        else:
            rgba = shading.shade_rubber(shell, self.light, self.color)
        return merge_layers(pose, [self._render_fittings(pose, rng), (shell, rgba)])

    def render_bare(self, pose: Pose, rng: Generator) -> Floats:
        """Render the cap and pin that remain when the shell is missing."""
        stump_scale = rng.uniform(0.4, 1.1)
        stump = rasterize_revolved_surface([(r, z * stump_scale) for r, z in _STUMP], pose)
        pale = self.color if self.material == "glass" else np.full(3, 0.8)
        color = (self.metal + pale) / 2 * rng.uniform(0.4, 1.1)
        rgba = shading.shade_opaque(stump, self.light, color, 0.4)
        return merge_layers(pose, [self._render_fittings(pose, rng), (stump, rgba)])

    def render_damaged(
        self, pose: Pose, rng: Generator, defect: str, bold: bool
    ) -> tuple[Floats, Mask]:
        """Render a porcelain link with `breakage` or `flashover`; also return its defect mask."""
        cut = damage.sample_fracture(rng, bold) if defect == "breakage" else None
        shell = rasterize_revolved_surface(self.shell, pose, cut)
        rgba = shading.shade_opaque(shell, self.light, self.color, 1)
        if cut:
            width = 0.12 if bold else rng.uniform(0.02, 0.08)
            rgba, mask = damage.shade_fracture(rgba, shell, cut, width)
        else:
            rgba, mask = damage.shade_flashover(rgba, shell, rng, bold)
        cap, metal = self._render_fittings(pose, rng)
        cap_depth = np.full(pose.shape, -np.inf)
        cap_depth.flat[cap.pixel_indices] = cap.depth
        mask &= shell.depth > cap_depth.flat[shell.pixel_indices]
        return merge_layers(pose, [(cap, metal), (shell, rgba)]), build_pixel_mask(
            pose, shell, mask
        )

    def render_torn(self, pose: Pose, rng: Generator) -> tuple[Floats, Mask]:
        """Render a composite link with a torn shed; also return the mask of the intact shed."""
        cut = damage.sample_tear(rng)
        shed = rasterize_revolved_surface(self.shell, pose, cut)
        rgba = shading.shade_rubber(shed, self.light, self.color)
        is_edge = cut(shed.radius, shed.bearing) > -rng.uniform(0.01, 0.04)
        rgba[is_edge, :3] = self.color * rng.uniform(0.8, 1.3)
        intact_shed = rasterize_revolved_surface(self.shell, pose)
        mask = build_pixel_mask(pose, intact_shed, intact_shed.radius > 0)
        return merge_layers(pose, [self._render_fittings(pose, rng), (shed, rgba)]), mask

    def _render_fittings(self, pose: Pose, rng: Generator) -> tuple[Surface, Floats]:
        surface = rasterize_revolved_surface(self.fittings, pose)
        if self.material == "composite":
            return surface, shading.shade_rubber(surface, self.light, self.color)
        return surface, shading.shade_steel(surface, self.light, self.metal, rng)
