"""A fake backend that detects colored rectangles, and a factory for its input images."""

import cv2
import numpy as np

from insulens.core.model_card import ModelCard, assign_roles
from insulens.runtime.backends.protocol import NetworkOutput
from insulens.runtime.detector import Detector

COLORS = {"insulator": (0, 0, 255), "breakage": (255, 0, 0), "flashover": (255, 255, 0)}
SCORES = {"insulator": 0.9, "breakage": 0.8, "flashover": 0.5}
STRING_BOX = (80, 160, 560, 288)
BREAKAGE_BOX, FLASHOVER_BOX = (160, 192, 208, 240), (400, 192, 464, 240)


class RectangleBackend:
    card = ModelCard(name="rectangles", classes=tuple(COLORS), roles=assign_roles(list(COLORS)))
    fingerprint, canvas, stretch = "rectangles", None, False

    def __call__(self, canvas):
        boxes, scores = [], []
        for index, (label, color) in enumerate(COLORS.items()):
            mask = cv2.inRange(canvas, np.subtract(color, 60), np.add(color, 60))
            for x, y, width, height, area in cv2.connectedComponentsWithStats(mask)[2][1:]:
                if area > 20:
                    boxes.append((x, y, x + width, y + height))
                    scores.append(np.eye(len(COLORS))[index] * SCORES[label])
        return NetworkOutput(
            np.reshape(boxes, (-1, 4)).astype(float), np.reshape(scores, (-1, len(COLORS)))
        )


def build_detector(*_, **__):
    """Return the fake detector. The arguments are ignored so that it can replace a loader."""
    return Detector(RectangleBackend())


def render_scene(**defect_boxes):
    """Render a 640×480 image of a string on gray noise, with a rectangle for each defect."""
    image = np.random.default_rng(0).integers(90, 170, (480, 640, 1), np.uint8).repeat(3, 2)
    for label, (x1, y1, x2, y2) in {"insulator": STRING_BOX, **defect_boxes}.items():
        image[y1:y2, x1:x2] = COLORS[label]
    return image
