"""A string of discs in perspective, rendered from its far end to its near end."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from insulens.core.boxes import Floats, Image, build_boxes_from_centers, compute_enclosing_box
from insulens.core.detections import Detections
from insulens.data.scenes.objects.discs import Disc
from insulens.data.scenes.objects.structures import compute_direction
from insulens.data.scenes.rendering.revolution import Mask, Pose
from insulens.data.scenes.rendering.sprites import (
    build_placement_matrix,
    compute_convex_hull,
    compute_transformed_box,
    draw_sprite,
)

SHATTERED = "shattered"
"""A porcelain shell that is wholly gone, which the benchmark's labels count as breakage."""
_MIN_DEFECT_AREA, _MIN_TEAR_AREA = 0.012, 0.014
"""In squared diameters. A disc with less visible damage is rendered intact."""


@dataclass(frozen=True, slots=True)
class Layout:
    """A string's pose. It extends from its first cap toward `angle`, clockwise from the x axis."""

    center: tuple[float, float]
    diameter: float
    count: int
    angle: float
    tilt: float
    """Zero is side-on; see `Pose`."""
    sag: float = 0
    """The change of angle from end to end."""
    perspective: float = 0
    """The diameter over the distance from the camera, which sets the perspective."""

    def compute_links(self, pitch: float) -> tuple[Floats, Floats, Floats]:
        """Return each link's center (N×2), diameter and angle."""
        steps = np.arange(self.count) - (self.count - 1) / 2
        diameters = self.diameter / (1 - steps * pitch * math.sin(self.tilt) * self.perspective)
        angles = self.angle + self.sag * steps / self.count
        strides = compute_direction(angles) * (diameters * pitch * math.cos(self.tilt))[:, None]
        centers = strides.cumsum(0)
        return centers - centers.mean(0) + self.center, diameters, angles


def draw_string(
    image: Image, rng: Generator, disc: Disc, layout: Layout, defects: dict[int, str], bold: bool
) -> Detections:
    """Draw a string with `defects` by link index. The first box returned is the string's."""
    centers, diameters, angles = layout.compute_links(disc.pitch)
    pixels = round(np.clip(layout.diameter * 1.25, 36, 240))
    # Perspective changes the viewing angle from end to end.
    tilt_step = layout.count * disc.pitch * math.cos(layout.tilt) * layout.perspective / 3
    poses = [Pose(layout.tilt - tilt_step * side, pixels, disc.pitch) for side in (-1, 0, 1)]
    seed = rng.integers(1 << 62)
    intact_sprites = [disc.render_intact(pose, np.random.default_rng(seed)) for pose in poses]
    hulls = [compute_convex_hull(sprite[..., 3] > 0.2) for sprite in intact_sprites]
    extents, defect_boxes = [], []
    for link in range(layout.count)[:: 1 if layout.tilt > 0 else -1]:
        third = 3 * link // layout.count
        pose, sprite, defect = poses[third], intact_sprites[third], defects.get(link)
        matrix = build_placement_matrix(
            pose, centers[link], diameters[link], angles[link] + rng.normal(0, 0.02)
        )
        extents.append(compute_transformed_box(hulls[third], matrix))
        if defect == "string_drop":
            sprite = disc.render_bare(pose, rng)
            box = _compute_gap_box(
                centers[link], diameters[link], angles[link], disc.pitch, pose.tilt
            )
            defect_boxes.append(Detections.from_columns(box, [defect]))
        elif defect == SHATTERED:
            sprite = disc.render_bare(pose, rng)
            margin = np.array([-1, -1, 1, 1]) * 0.08 * diameters[link]
            box = (
                compute_transformed_box(compute_convex_hull(sprite[..., 3] > 0.5), matrix) + margin
            )
            defect_boxes.append(Detections.from_columns(box, ["breakage"]))
        elif defect and disc.material == "composite":
            torn, shed_mask = disc.render_torn(pose, rng)
            defect_mask = abs(torn - sprite).max(axis=2) > 0.12
            defect_mask &= ~_compute_occlusion_mask(sprite, pose, disc.pitch, layout.tilt)
            if defect_mask.sum() > _MIN_TEAR_AREA * pixels**2:
                # The benchmark boxes the whole shed of a composite insulator.
                sprite, margin = torn, np.array([-1, -1, 1, 1]) * 0.07 * diameters[link]
                box = compute_transformed_box(compute_convex_hull(shed_mask), matrix) + margin
                defect_boxes.append(Detections.from_columns(box, [defect]))
        elif defect:
            damaged, defect_mask = disc.render_damaged(pose, rng, defect, bold)
            defect_mask &= ~_compute_occlusion_mask(sprite, pose, disc.pitch, layout.tilt)
            if defect_mask.sum() > _MIN_DEFECT_AREA * pixels**2:
                sprite = damaged
                margin = np.array([-1, -1, 1, 1]) * 0.06 * diameters[link]
                defect_boxes.append(
                    Detections.from_columns(
                        compute_transformed_box(compute_convex_hull(defect_mask), matrix) + margin,
                        [defect],
                    )
                )
        draw_sprite(image, sprite, matrix, rng.uniform(0.94, 1.06))
    return Detections.concatenate(
        [
            Detections.from_columns(compute_enclosing_box(np.array(extents)), ["insulator"]),
            *defect_boxes,
        ]
    )


def _compute_gap_box(
    center: Floats, diameter: float, angle: float, pitch: float, tilt: float
) -> Floats:
    """Box a missing disc from one neighbor to the other, slightly wider than the caps."""
    along, lateral = max(2 * pitch * math.cos(tilt), 1), 0.54
    direction = compute_direction(angle)
    size = np.hypot(along * direction, lateral * direction[::-1]) * diameter
    return build_boxes_from_centers(center + direction * 0.08 * math.cos(tilt) * diameter, size)


def _compute_occlusion_mask(sprite: Floats, pose: Pose, pitch: float, tilt: float) -> Mask:
    """Return the pixels of a link that its neighbor toward the camera occludes."""
    shift = round(math.copysign(pitch * math.cos(tilt) * pose.pixels, tilt))
    columns = sprite.shape[1]
    padded = np.pad(sprite[..., 3] > 0.5, ((0, 0), (columns, columns)))
    return padded[:, columns - shift : 2 * columns - shift]
