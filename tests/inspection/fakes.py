"""Fake backends that detect the colored rectangles of `factories.render_scene`."""

import os
import signal

import cv2
import numpy as np

from insulens.core.model_card import InferenceSizes, ModelCard, OodReference, assign_roles
from insulens.runtime.backends.protocol import NetworkOutput
from insulens.runtime.detector import Detector

CLASSES = ("insulator", "breakage", "flashover")
GREEN_REFERENCE = OodReference(embeddings=[[0.2, 0.96, 0.2, 0, 0, 0]], min_similarity=0.7)


class ColorBackend:
    """Detects green as class 0, red as class 1, blue as class 2, and magenta as a weak class 1."""

    canvas, stretch = None, False

    def __init__(self, classes=CLASSES, box_offset=0, ignored_classes=(), **card_fields):
        self.box_offset, self.ignored_classes, self.call_count = box_offset, ignored_classes, 0
        sizes = InferenceSizes(whole=320, overview=320)
        card_fields = {"ood_reference": GREEN_REFERENCE, "sizes": sizes, **card_fields}
        roles = assign_roles(classes)
        self.card = ModelCard(name="colors", classes=classes, roles=roles, **card_fields)
        self.fingerprint = f"{box_offset} {ignored_classes} {self.card.to_json()}"

    def __call__(self, canvas):
        self.call_count += 1
        red, green, blue = canvas.astype(np.int16).transpose(2, 0, 1)
        color_rules = [
            (0, 0.9, green - np.maximum(red, blue) > 8),
            (1, 0.9, red - np.maximum(green, blue) > 90),
            (2, 0.6, blue - np.maximum(red, green) > 90),
            (1, 0.2, np.minimum(red, blue) - green > 90),
        ]
        boxes, scores = [], []
        for class_index, score, mask in color_rules:
            stats = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:]
            for x, y, width, height, _ in stats[stats[:, 2:4].min(axis=1) > 6]:
                if self.card.classes[class_index] not in self.ignored_classes:
                    boxes.append(np.array([x, y, x + width, y + height]) + self.box_offset)
                    scores.append(np.eye(3)[class_index] * score)
        features = canvas[::8, ::8].transpose(2, 0, 1).astype(np.float32)
        return NetworkOutput(
            np.reshape(boxes, (-1, 4)).astype(float), np.reshape(scores, (-1, 3)), features
        )


class CrashingBackend(ColorBackend):
    """On its second call, writes `pid_file` and kills its process, unless that file exists."""

    def __init__(self, pid_file):
        super().__init__()
        self.pid_file = pid_file

    def __call__(self, canvas):
        if self.call_count == 1 and not self.pid_file.exists():
            self.pid_file.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(canvas)


def build_detector(mode=None, **backend_options):
    return Detector(ColorBackend(**backend_options), mode)
