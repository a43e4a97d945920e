"""A fake detector of colored rectangles, its input images, and a server on a free port."""

import threading
import time
from contextlib import closing, contextmanager

import cv2
import httpx
import numpy as np

from insulens.core.model_card import ModelCard, OodReference, assign_roles
from insulens.runtime.backends.protocol import NetworkOutput
from insulens.runtime.detector import Detector
from insulens.server.access import AccessPolicy
from insulens.server.app import create_listener, create_server, get_base_url
from insulens.server.review.routes import create_review_app
from insulens.server.review.service import ReviewService
from insulens.server.workspace.routes import create_workspace_app
from insulens.server.workspace.workspace import Workspace

COLORS = {"insulator": (0, 110, 255), "breakage": (255, 0, 0), "flashover": (255, 255, 0)}
SCORES = {"insulator": 0.9, "breakage": 0.8, "flashover": 0.5}
STRING_BOX, BREAKAGE_BOX, FLASHOVER_BOX = (
    (80, 160, 560, 288),
    (160, 192, 208, 240),
    (400, 192, 464, 240),
)


class RectangleBackend:
    card = ModelCard(
        name="rectangles",
        classes=tuple(COLORS),
        roles=assign_roles(list(COLORS)),
        ood_reference=OodReference(embeddings=[[1, 0, 0, 0, 0, 0]], min_similarity=-1),
    )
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
            np.reshape(boxes, (-1, 4)).astype(float),
            np.reshape(scores, (-1, len(COLORS))),
            canvas[::8, ::8].transpose(2, 0, 1).astype(np.float32),
        )


class GatedBackend(RectangleBackend):
    """Blocks on each photo that has a flashover mark, until `release_event` is set."""

    def __init__(self):
        self.blocked_event, self.release_event = threading.Event(), threading.Event()

    def __call__(self, canvas):
        output = super().__call__(canvas)
        if output.scores[:, 2].any():
            self.blocked_event.set()
            self.release_event.wait(90)
        return output


def build_detector():
    return Detector(RectangleBackend())


def render_scene(seed=0, **defects):
    """Return a 640×480 image of a string on gray noise, with a box for each of `defects`."""
    image = np.random.default_rng(seed).integers(90, 170, (480, 640, 1), np.uint8).repeat(3, 2)
    for label, (x1, y1, x2, y2) in {"insulator": STRING_BOX, **defects}.items():
        image[y1:y2, x1:x2] = COLORS[label]
    return image


@contextmanager
def run_app(app):
    """Serve `app` in a thread and yield its base URL."""
    with create_listener(AccessPolicy(), 0) as listener:
        server = create_server(app)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            while thread.is_alive() and not server.started:
                time.sleep(0.01)
            yield get_base_url(listener)
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_review(session, policy=None):
    with (
        closing(ReviewService(session)) as service,
        run_app(create_review_app(service, policy or AccessPolicy())) as url,
    ):
        yield url


@contextmanager
def serve_workspace(directory, backend=None):
    with (
        closing(Workspace(directory, Detector(backend or RectangleBackend()))) as workspace,
        run_app(create_workspace_app(workspace, AccessPolicy())) as url,
    ):
        yield url


def wait_until(get_value, timeout_seconds=30):
    """Return the first true result of `get_value`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := get_value()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def create_client(url):
    return httpx.Client(base_url=url, trust_env=False, timeout=60)
