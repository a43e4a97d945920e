"""Lattice towers, conductors and the fittings between them and a string."""

import math

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from insulens.core.boxes import Floats, Image
from insulens.data.scenes.rendering.shading import sample_color

_SUBPIXEL_BITS = 3
DARK = [(42, 36, 44), (66, 54, 60), (28, 26, 34), (88, 66, 62)]
GALVANIZED = [(150, 156, 168), (190, 196, 205), (105, 112, 128)]
WIRES = [(190, 190, 195), (70, 74, 92), (120, 130, 155), (215, 205, 200), (45, 42, 50)]


def compute_direction(angle: float | Floats) -> Floats:
    """Return the unit vector at `angle`, clockwise from the x axis; N×2 for N angles."""
    return np.array([np.cos(angle), np.sin(angle)]).T


def _convert_to_fixed_point(points: ArrayLike) -> cv2.typing.MatLike:
    return (np.asarray(points) * 2**_SUBPIXEL_BITS).astype(np.int32)


def draw_polyline(image: Image, points: ArrayLike, color: Floats, width: float) -> None:
    thickness = max(round(width), 1)
    cv2.polylines(
        image,
        [_convert_to_fixed_point(points)],
        False,
        color.tolist(),
        thickness,
        cv2.LINE_AA,
        _SUBPIXEL_BITS,
    )


def fill_polygon(image: Image, corners: ArrayLike, color: Floats) -> None:
    """Fill a convex polygon."""
    cv2.fillConvexPoly(
        image, _convert_to_fixed_point(corners), color.tolist(), cv2.LINE_AA, _SUBPIXEL_BITS
    )


def draw_beam(
    image: Image, rng: Generator, start: Floats, end: Floats, color: Floats, width: float
) -> None:
    """Draw an angle bar: one flange in shade and one that may be sunlit."""
    x, y = end - start
    side = np.array([-y, x]) * (width / 2 / max(math.hypot(x, y), 1e-6))
    fill_polygon(
        image, [start - side, end - side, end + side, start + side], color * rng.uniform(0.4, 1)
    )
    if width > 2.5:
        fold = side * rng.uniform(-0.5, 0.6)
        lit = color * rng.uniform(0.9, 1.4) + (rng.random() < 0.15) * np.array([75, 60, 55])
        fill_polygon(image, [start + fold, end + fold, end + side, start + side], lit)


def draw_lattice(
    image: Image, rng: Generator, through: Floats, color: Floats, width: float
) -> None:
    """Draw a tower's body or cross-arm at the point `through`, with braces `width` pixels wide."""
    angle = rng.normal(math.pi / 2, 0.12) if rng.random() < 0.5 else rng.uniform(0, 2 * math.pi)
    along, lateral = compute_direction(angle), compute_direction(angle + math.pi / 2)
    span, bays = width * rng.uniform(12, 26), int(rng.integers(3, 7))
    steps = np.linspace(-0.5, 0.5, bays + 1)[:, None]
    half = span / 2 * (1 + steps * rng.uniform(0.2, 1.8))
    for _ in range(rng.integers(1, 3)):
        axis = through + rng.normal(0, span / 5, 2) + steps * along * span * bays * 0.9
        left, right = axis - lateral * half, axis + lateral * half
        for bay in range(bays):
            braces = (left[bay], right[bay + 1]), (right[bay], left[bay + 1])
            for start, end in (*braces, (left[bay], right[bay])):
                if rng.random() < 0.8:
                    draw_beam(image, rng, start, end, color, width * rng.uniform(0.6, 1.1))
        for leg in (left, right):
            draw_beam(image, rng, leg[0], leg[-1], color, width * rng.uniform(1.3, 2.1))


def draw_wire(image: Image, rng: Generator, start: Floats, angle: float, width: float) -> None:
    """Draw a sagging conductor to the image border, sometimes with a damper."""
    steps = np.linspace(0, 1, 16)[:, None]
    extent = 1.3 * max(image.shape)
    droop = np.array([0, extent * rng.uniform(-0.05, 0.25)])
    points = start + steps * extent * compute_direction(angle) + steps**2 * droop
    draw_polyline(image, points, sample_color(rng, WIRES), width)
    if rng.random() < 0.5:
        under = points[rng.integers(1, 4)] + (0, 3 * width)
        weight = sample_color(rng, DARK + GALVANIZED)
        for ends in ((-9, -4), (4, 9)):
            draw_polyline(
                image, under + np.outer(ends, compute_direction(angle)) * width, weight, 2.6 * width
            )


def draw_shackles(
    image: Image, rng: Generator, start: Floats, angle: float, diameter: float
) -> Floats:
    """Draw the end fittings of a string of discs `diameter` wide; return their end point."""
    color = sample_color(rng, DARK + GALVANIZED)
    for link in range(rng.integers(3, 6)):
        end = start + compute_direction(angle + rng.normal(0, 0.12)) * diameter * rng.uniform(
            0.2, 0.4
        )
        width = diameter * (rng.uniform(0.12, 0.3) if link % 2 else 0.09)
        draw_beam(image, rng, start, end, color, width)
        start = end
    return start
