"""Synthetic scenes on real backgrounds, which supply cases that are rare in the photos."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from insulens.core.boxes import Image, compute_sizes
from insulens.core.view import Frame, View
from insulens.data.augmentation.image_cache import AnnotatedImage
from insulens.data.augmentation.targets import Targets
from insulens.data.sample import Sample
from insulens.data.scenes import DEFECTS, draw_scene

REQUIRED_CLASSES = {"insulator", "string_drop"}
_SCENE_SIZE = (768, 576)
_CANVASES_PER_SCENE = 20
"""Rendering a scene costs much more than cropping it, so each scene is reused."""
_WINDOW_SIZE = 128
"""The number of scenes in use at one time, over all shards."""
_MIN_SHARD_WINDOW_SIZE = 24


class Shard(NamedTuple):
    """One of several data loader workers. Shards use disjoint scenes, so none is rendered twice."""

    shard_index: int = 0
    shard_count: int = 1


class SceneCache:
    """A sliding window over a deterministic sequence of scenes."""

    def __init__(
        self,
        samples: Sequence[Sample],
        classes: Sequence[str],
        load_image: Callable[[Sample], AnnotatedImage],
        seed: int,
    ) -> None:
        self.samples, self.load_image, self.seed = samples, load_image, seed
        self.defects = [name for name in DEFECTS if name in classes]
        self._slots: dict[int, tuple[list[int], AnnotatedImage]] = {}

    def sample_scene(
        self, canvas_index: int, shard: Shard, rng: np.random.Generator
    ) -> AnnotatedImage:
        """Return a random scene from the window at `canvas_index`."""
        window_size = max(_WINDOW_SIZE // shard.shard_count, _MIN_SHARD_WINDOW_SIZE)
        window_start = canvas_index // (_CANVASES_PER_SCENE * shard.shard_count)
        scene_index = window_start + int(rng.integers(window_size))
        slot, key = scene_index % window_size, [self.seed, scene_index, 2, shard.shard_index]
        if slot not in self._slots or self._slots[slot][0] != key:
            self._slots[slot] = key, self._render_scene(np.random.default_rng(key))
        return self._slots[slot][1]

    def _render_scene(self, rng: np.random.Generator) -> AnnotatedImage:
        image = self.load_image(self.samples[int(rng.integers(len(self.samples)))])
        background = _extract_background(image) if rng.random() < 0.85 else None
        scene = draw_scene(rng, _SCENE_SIZE, background, defects=self.defects)
        targets = Targets.from_columns(scene.truth.boxes, scene.truth.labels)
        return AnnotatedImage(Frame.from_pixels(scene.image), targets)


def _extract_background(image: AnnotatedImage) -> Image | None:
    """Return the widest band of `image` outside all its boxes, reflected to the scene size."""
    frame, boxes = image.frame, image.targets.boxes
    bands = np.tile(np.array(frame.rect, float), (4, 1))
    if len(boxes):
        bands[[0, 1], [2, 3]] = boxes[:, :2].min(axis=0)
        bands[[2, 3], [0, 1]] = boxes[:, 2:].max(axis=0)
    x1, y1, x2, y2 = bands[compute_sizes(bands).min(axis=1).argmax()]
    width, height = _SCENE_SIZE
    scale = width / max(frame.width, frame.height)
    if min(x2 - x1, y2 - y1) * scale < 128:
        return None
    band = View.fit((x1, y1, x2, y2), scale).render_patch(frame)[:height]
    padding = 0, height - band.shape[0], 0, width - band.shape[1]
    return np.asarray(cv2.copyMakeBorder(band, *padding, cv2.BORDER_REFLECT), np.uint8)
