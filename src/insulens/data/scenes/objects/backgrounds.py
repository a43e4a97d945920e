"""Backgrounds (ground, forest, sky) and distractors that resemble insulator strings."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from insulens.core.boxes import Floats, Image
from insulens.data.scenes.objects.structures import compute_direction, draw_polyline, fill_polygon
from insulens.data.scenes.rendering.shading import sample_color
from insulens.data.weather import add_noise

_GROUNDS = [(122, 110, 88), (112, 112, 84), (170, 150, 132), (108, 86, 72), (84, 112, 62)]
_GROUNDS += [(165, 142, 138), (140, 134, 104), (62, 74, 50)]
_SKIES = [(205, 220, 242), (232, 238, 248), (150, 185, 230), (200, 203, 210)]
_ROOFS = [(100, 110, 145), (125, 160, 200), (120, 70, 75), (205, 208, 220), (85, 140, 135)]
_LITTER = [(240, 240, 245), (170, 205, 225), (130, 190, 185), (35, 35, 45), (200, 195, 190)]


def render_gradient(rng: Generator, size: tuple[int, int]) -> Image:
    """Render a vertical gradient from a sky color to a ground color."""
    corners = np.array(
        [[sample_color(rng, _SKIES[2:], 0.1)], [sample_color(rng, _GROUNDS[:2], 0.1) + 30]]
    )
    return np.asarray(cv2.resize(corners.clip(0, 255).astype(np.uint8), size), np.uint8)


def render_landscape(rng: Generator, size: tuple[int, int], unit: float) -> Image:
    """Render textured ground, sometimes below a forest horizon. `unit` scales every feature."""
    width, height = size
    blend = rng.random((7, 5, 1))
    tones = sample_color(rng, _GROUNDS) * blend + sample_color(rng, _GROUNDS) * (1 - blend)
    ground = tones.clip(0, 255).astype(np.uint8)
    rough, flat = rng.uniform(4, 13), rng.uniform(1, 2.2)
    for cell in (40, 14, 5, 2):
        cells = math.ceil(width / unit / cell / flat), math.ceil(height / unit / cell)
        ground = np.asarray(cv2.resize(ground, cells), np.uint8)
        grain = add_noise(np.full(ground.shape[:2], 128, np.uint8), rng, rough)
        gray = cv2.cvtColor(grain, cv2.COLOR_GRAY2RGB)
        ground = add_noise(np.asarray(cv2.addWeighted(ground, 1, gray, 1, -128), np.uint8), rng, 2)
    image = np.asarray(cv2.resize(ground, size), np.uint8)
    if rng.random() < 0.3:
        horizon = round(height * rng.uniform(0.1, 1))
        sky = np.array([[sample_color(rng, _SKIES, 0.05)], [sample_color(rng, _SKIES[:2], 0.04)]])
        image[:horizon] = cv2.resize(sky.clip(0, 255).astype(np.uint8), (width, horizon))
        woods = np.array([(105, 92, 105), (60, 70, 62), (140, 122, 128)])[rng.integers(3)]
        for x, tall in rng.uniform((0, 8 * unit), (width, 40 * unit), (220, 2)):
            trunk = [(x, horizon + 12 * unit), (x, horizon - tall)]
            draw_polyline(image, trunk, woods * rng.uniform(0.7, 1.3), rng.uniform(1, 7) * unit)
    return image


def draw_distractors(image: Image, rng: Generator, unit: float) -> None:
    """Draw hard negatives: periodic, bright or blue-green objects that are not strings."""
    draw_functions = (_draw_road, _draw_roof, _draw_fence, _draw_birches, _draw_litter)
    for choice in sorted(rng.integers(len(draw_functions), size=rng.integers(0, 5))):
        draw_functions[choice](
            image, rng, rng.random(2) * image.shape[1::-1], unit * rng.uniform(0.5, 1.6)
        )


def _draw_road(image: Image, rng: Generator, position: Floats, unit: float) -> None:
    along = compute_direction(rng.normal(0, 0.5)) * 2 * max(image.shape)
    wide = np.array([0, rng.uniform(10, 50) * unit])
    color = sample_color(rng, [(185, 182, 195), (150, 135, 125), (70, 66, 72)])
    fill_polygon(
        image,
        [position - along, position + along, position + along + wide, position - along + wide],
        color,
    )


def _draw_roof(image: Image, rng: Generator, position: Floats, unit: float) -> None:
    ridge = compute_direction(rng.normal(0, 0.3)) * rng.uniform(70, 220) * unit
    slope = compute_direction(rng.normal(math.pi / 2, 0.35)) * rng.uniform(30, 100) * unit
    eave, wall = position + slope, np.array([0, 55 * unit])
    fill_polygon(
        image, [eave, eave + ridge, eave + ridge + wall, eave + wall], sample_color(rng, _ROOFS)
    )
    for fraction in (0.15, 0.45, 0.75):
        corner, pane = eave + ridge * fraction + wall * 0.25, (ridge * 0.1, wall * 0.45)
        window = [corner, corner + pane[0], corner + sum(pane), corner + pane[1]]
        fill_polygon(image, window, sample_color(rng, _LITTER))
    color = sample_color(rng, _ROOFS)
    fill_polygon(image, [position, position + ridge, eave + ridge, eave], color)
    for fraction in np.linspace(0, 1, rng.integers(8, 26)):
        draw_polyline(
            image, [position + ridge * fraction, eave + ridge * fraction], color * 0.7, unit
        )


def _draw_fence(image: Image, rng: Generator, position: Floats, unit: float) -> None:
    run = compute_direction(rng.normal(0, 0.3)) * rng.uniform(150, 450) * unit
    up = np.array([0, -rng.uniform(14, 40) * unit])
    if rng.random() < 0.7:
        fill_polygon(
            image,
            [position, position + run, position + run + up, position + up],
            sample_color(rng, _ROOFS + _GROUNDS) * 0.8,
        )
    color, width = sample_color(rng, _LITTER), rng.uniform(1.5, 5) * unit
    for fraction in np.linspace(0, 1, rng.integers(7, 24)):
        draw_polyline(
            image, [position + run * fraction, position + run * fraction + up], color, width
        )


def _draw_birches(image: Image, rng: Generator, position: Floats, unit: float) -> None:
    color = sample_color(rng, [(225, 210, 210), (200, 180, 175), (70, 58, 58)], 0.1)
    for foot in position + rng.normal(0, (60 * unit, 25 * unit), (rng.integers(1, 7), 2)):
        trunk = compute_direction(rng.normal(-math.pi / 2, 0.1)) * rng.uniform(100, 280) * unit
        draw_polyline(image, [foot, foot + trunk], color, rng.uniform(1, 3) * unit)
        for fraction, lean in rng.uniform((0.3, -0.8), (1, 0.8), (8, 2)):
            fork = foot + trunk * fraction
            draw_polyline(
                image,
                [fork, fork + compute_direction(lean - math.pi / 2) * 40 * unit],
                color * 0.85,
                1,
            )


def _draw_litter(image: Image, rng: Generator, position: Floats, unit: float) -> None:
    count = rng.integers(1, 30)
    for point in position + rng.normal(0, (35 * unit, 12 * unit), (count, 2)):
        size = rng.uniform(8, 26) * unit / math.sqrt(count)
        draw_polyline(
            image,
            [point, point + rng.normal(0, (size * 1.5, size / 3))],
            sample_color(rng, _LITTER),
            size,
        )
