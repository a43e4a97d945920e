"""A synthetic scene: a background, insulators and camera effects."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator

from insulens.core.boxes import Image, clip_boxes
from insulens.core.detections import Detections
from insulens.data.scenes.objects import backgrounds
from insulens.data.scenes.objects.pins import draw_pins
from insulens.data.scenes.objects.placement import MATERIALS, draw_easy_string, draw_tower
from insulens.data.scenes.rendering.camera import simulate_camera

Style = Literal["flight", "easy", "pins", "pins_and_strings"]
"""`flight` imitates a drone photo of a tower. `easy` is one large string with a bold defect
on a gradient. `pins` has the five `STATES`; `pins_and_strings` also boxes each as `insulator`."""

DEFECTS = ("breakage", "flashover", "string_drop")
STATES = ("zc", "ps", "wh", "zxqs", "zxst")
"""Normal, broken, polluted, tie wire missing and tie wire loose."""
CLASSES: dict[Style, tuple[str, ...]] = {
    "flight": ("insulator", *DEFECTS),
    "easy": ("insulator", *DEFECTS),
    "pins": STATES,
    "pins_and_strings": ("insulator", *STATES),
}
SIZE = (768, 576)


@dataclass(frozen=True, slots=True, eq=False)
class Scene:
    image: Image
    truth: Detections


def draw_scene(
    rng: Generator,
    size: tuple[int, int] = SIZE,
    background: Image | None = None,
    *,
    style: Style = "flight",
    defects: Collection[str] | None = None,
    materials: Collection[str] = tuple(MATERIALS),
) -> Scene:
    """Render a scene and its ground truth.

    Args:
        rng: Determines the whole scene.
        size: Width and height, in pixels.
        background: An RGB image, resized to `size`. It must contain no insulator.
        style: See `Style`.
        defects: The defect classes that may appear; by default, all.
        materials: The string materials that may appear in a `flight` scene.
    """
    unit = math.sqrt(size[0] * size[1] / (SIZE[0] * SIZE[1]))
    allowed = [name for name in (*DEFECTS, *STATES) if defects is None or name in defects]
    if background is not None:
        image = np.asarray(cv2.resize(background, size), np.uint8)
    elif style == "flight":
        image = backgrounds.render_landscape(rng, size, unit)
    else:
        image = backgrounds.render_gradient(rng, size)
    if style == "flight":
        backgrounds.draw_distractors(image, rng, unit)
        ground_truth = draw_tower(image, rng, unit, allowed, materials)
        image = simulate_camera(image, rng)
    elif style == "easy":
        ground_truth = draw_easy_string(image, rng, [name for name in DEFECTS if name in allowed])
    else:
        ground_truth = draw_pins(image, rng, [name for name in STATES if name in ("zc", *allowed)])
        if style == "pins_and_strings":
            ground_truth = Detections.concatenate(
                [
                    Detections.from_columns(ground_truth.boxes, ["insulator"] * len(ground_truth)),
                    ground_truth,
                ]
            )
    return Scene(image, ground_truth.with_boxes(clip_boxes(ground_truth.boxes, (0, 0, *size))))
