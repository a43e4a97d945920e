"""The placement of strings on a tower, and the easy strings that tests train on."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from insulens.core.boxes import (
    Floats,
    Image,
    clip_boxes,
    compute_areas,
    compute_enclosing_box,
    compute_intersection_areas,
)
from insulens.core.detections import Detections
from insulens.data.scenes.objects import structures
from insulens.data.scenes.objects.discs import Disc, Material
from insulens.data.scenes.objects.strings import SHATTERED, Layout, draw_string
from insulens.data.scenes.rendering.shading import Light, sample_color

MATERIALS: dict[Material, float] = {"glass": 0.53, "porcelain": 0.22, "composite": 0.25}
_MAX_MISSING_DISC_TILT = math.radians(59)
"""At a greater tilt, the adjacent discs occlude a missing one."""
_MIN_VISIBILITY = {"insulator": 0.2, "string_drop": 0.4}
_END_DEFECT_PROBABILITY = 0.35
"""A missing disc at the end of a string leaves a bare cap and no gap, so it is oversampled."""
_MIN_DAMAGED_DIAMETER = 28
"""On a disc with fewer pixels, a chip or a burn is indistinguishable from a highlight."""


def draw_tower(
    image: Image, rng: Generator, unit: float, defects: Collection[str], materials: Collection[str]
) -> Detections:
    """Draw one to four strings among lattice steel and wires, and return their ground truth."""
    size = np.array(image.shape[1::-1])
    color = sample_color(rng, structures.DARK if rng.random() < 0.65 else structures.GALVANIZED)
    strings = _sample_strings(rng, size, unit, materials)
    for _ in range(rng.integers(0, 3)):
        structures.draw_lattice(
            image, rng, rng.random(2) * size, color, rng.uniform(2.5, 12) * unit
        )
    for _ in range(rng.integers(0, 3)):
        start = np.array([0, rng.random() * size[1]])
        structures.draw_wire(image, rng, start, rng.normal(0, 0.4), rng.uniform(1, 3) * unit)
    parts = []
    for disc, layouts in strings:
        for layout in layouts:
            _draw_attachments(image, rng, disc, layout, color)
    for disc, layouts in strings:
        string_boxes = Detections.concatenate(
            draw_string(
                image, rng, disc, layout, _sample_defects(rng, disc, layout, defects), False
            )
            for layout in layouts
        )
        # The benchmark boxes a double string as one.
        is_string = string_boxes.labels == "insulator"
        parts += [
            Detections.from_columns(
                compute_enclosing_box(string_boxes.boxes[is_string]), ["insulator"]
            ),
            string_boxes[~is_string],
        ]
    ground_truth = Detections.concatenate(parts)
    before = image.copy()
    for _, (layout, *_) in strings:
        if rng.random() < 0.4:
            through = layout.center + rng.normal(0, 2 * layout.diameter, 2)
            structures.draw_lattice(
                image, rng, through, color, layout.diameter * rng.uniform(0.14, 0.36)
            )
    visibility = np.array([_compute_visibility(image, before, box) for box in ground_truth.boxes])
    min_visibility = [_MIN_VISIBILITY.get(label, 0.7) for label in ground_truth.labels.tolist()]
    return ground_truth[visibility > min_visibility]


def draw_easy_string(image: Image, rng: Generator, defects: Collection[str]) -> Detections:
    """Draw one short, thick, axis-aligned porcelain string, usually with one bold defect."""
    height, width = image.shape[:2]
    angle = rng.integers(2) * math.pi / 2 + rng.normal(0, 0.06)
    disc = Disc.sample_design(rng, "porcelain", Light.sample_daylight(rng, angle), bold=True)
    x, y = rng.uniform(0.44, 0.56, 2) * (width, height)
    layout = Layout((x, y), min(width, height) * rng.uniform(0.22, 0.27), 5, angle, -0.55)
    link_defects = {}
    if defects and rng.random() < 0.8:
        link_defects[int(rng.integers(1, 4))] = str(rng.choice(sorted(defects)))
    return draw_string(image, rng, disc, layout, link_defects, True)


def _sample_strings(
    rng: Generator, size: Floats, unit: float, materials: Collection[str]
) -> list[tuple[Disc, list[Layout]]]:
    """Sample single or double strings that overlap by at most 10%."""
    names = [name for name in MATERIALS if name in materials]
    probabilities = np.array([MATERIALS[name] for name in names])
    strings: list[tuple[Disc, list[Layout]]] = []
    occupied_boxes, string_count = np.empty((0, 4)), rng.integers(1, 5)
    for _ in range(12):
        material = names[rng.choice(len(names), p=probabilities / probabilities.sum())]
        angle = rng.uniform(0, 2 * math.pi)
        if rng.random() < 0.5:  # Most strings are horizontal or vertical.
            angle = rng.choice([0, math.pi, 0, math.pi, math.pi / 2]) + rng.normal(0, 0.25)
        disc = Disc.sample_design(rng, material, Light.sample_daylight(rng, angle))
        layouts = [_sample_layout(rng, size, unit, disc, angle)]
        if rng.random() < 0.12:
            apart = structures.compute_direction(angle + math.pi / 2) * layouts[0].diameter
            x, y = layouts[0].center + apart * rng.uniform(1.1, 1.7)
            layouts.append(replace(layouts[0], center=(x, y)))
        link_positions = np.concatenate([layout.compute_links(disc.pitch)[0] for layout in layouts])
        margin = layouts[0].diameter / 2
        box = compute_enclosing_box(np.hstack([link_positions - margin, link_positions + margin]))[
            None
        ]
        if (
            compute_intersection_areas(box, occupied_boxes)
            <= 0.1 * np.minimum(compute_areas(box), compute_areas(occupied_boxes))
        ).all():
            strings.append((disc, layouts))
            occupied_boxes = np.vstack([occupied_boxes, box])
        if len(strings) == string_count:
            break
    return strings


def _sample_layout(rng: Generator, size: Floats, unit: float, disc: Disc, angle: float) -> Layout:
    diameter = 18 * (4 if disc.material == "composite" else 5) ** rng.random() * unit
    steep = rng.uniform(0, 35) if rng.random() < 0.6 else rng.uniform(30, 76)
    if disc.material != "glass":
        steep = rng.uniform(3, 52 if disc.material == "porcelain" else 26)
    from_below = rng.random() < (0.5 if disc.material == "glass" else 0.2)
    tilt = math.radians(steep if from_below else -steep)
    stride = diameter * disc.pitch * math.cos(tilt)
    count: float = int(rng.integers(7, 23))
    if disc.material == "composite":
        count *= 0.6 / disc.pitch
    count = np.clip(max(count, min(110 * unit / stride, 22)), 7, max(700 * unit / stride, 7))
    margin = np.minimum(
        abs(structures.compute_direction(angle)) * stride * count * 0.42 + diameter / 2, size / 2
    )
    x, y = rng.uniform(margin, size - margin)
    sag = -math.cos(angle) * rng.uniform(0, 0.2)
    return Layout((x, y), diameter, int(count), angle, tilt, sag, rng.uniform(0.005, 0.035))


def _sample_defects(
    rng: Generator, disc: Disc, layout: Layout, allowed: Collection[str]
) -> dict[int, str]:
    kinds = []
    if (
        disc.material == "glass"
        and abs(layout.tilt) < _MAX_MISSING_DISC_TILT
        and rng.random() < 0.62
    ):
        kinds += ["string_drop"] * (1 + (rng.random() < 0.3))
    if disc.material == "porcelain" and layout.diameter > _MIN_DAMAGED_DIAMETER:
        kinds += [kind for kind in ("breakage", "flashover") * 2 if rng.random() < 0.3]
    if disc.material == "composite" and layout.diameter > 1.3 * _MIN_DAMAGED_DIAMETER:
        kinds += ["breakage"] * int(rng.choice([0, 1, 1, 2]))
    kinds = [kind for kind in kinds if kind in allowed]
    if disc.material == "porcelain" and "breakage" in kinds and rng.random() < 0.35:
        kinds[kinds.index("breakage")] = SHATTERED
    link_positions = rng.permutation(np.arange(1, layout.count - 1)).tolist()
    if "string_drop" in kinds and rng.random() < _END_DEFECT_PROBABILITY:
        is_line_end = rng.random() < 0.6
        link_positions = [layout.count - 1, layout.count - 2] if is_line_end else [0, 1]
    return dict(zip(link_positions, kinds, strict=False))


def _draw_attachments(
    image: Image, rng: Generator, disc: Disc, layout: Layout, color: Floats
) -> None:
    """Draw steel behind a string, a cross-arm at its first cap and a conductor at its last pin."""
    link_positions, diameters, angles = layout.compute_links(disc.pitch)
    width = layout.diameter * rng.uniform(0.14, 0.3)
    if rng.random() < 0.3:
        structures.draw_lattice(
            image, rng, link_positions[rng.integers(len(link_positions))], color, width
        )
    tip = structures.draw_shackles(image, rng, link_positions[0], angles[0] + math.pi, diameters[0])
    arm = angles[0] + math.pi + rng.normal(0, 0.7)
    for variation in (-0.25, 0.2):
        root = tip + structures.compute_direction(arm + variation) * layout.diameter * rng.uniform(
            5, 14
        )
        structures.draw_beam(image, rng, tip, root, color, width * 1.3)
    clamp = structures.draw_shackles(image, rng, link_positions[-1], angles[-1], diameters[-1])
    for rotation in (rng.normal(0, 0.1), rng.normal(0, 2)):
        structures.draw_wire(
            image, rng, clamp, angles[-1] + rotation, max(layout.diameter * 0.06, 1)
        )


def _compute_visibility(image: Image, before: Image, box: Floats) -> float:
    """Return the fraction of `box` that is in `image` and unchanged since `before`."""
    within = clip_boxes(box, (0, 0, image.shape[1], image.shape[0]))
    x1, y1, x2, y2 = np.rint(within).astype(int).tolist()
    is_unchanged = image[y1:y2, x1:x2, 1] == before[y1:y2, x1:x2, 1]
    return float(is_unchanged.sum() / compute_areas(box))
