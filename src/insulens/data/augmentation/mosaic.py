"""The papers' mosaic augmentation: four photos that meet at a corner, scaled and flipped."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from insulens.config.recipe import AugmentationConfig
from insulens.core.boxes import Floats, Image, clip_boxes, convert_to_rect
from insulens.core.view import PADDING_GRAY, View
from insulens.data.augmentation.color import apply_photometric_augmentation
from insulens.data.augmentation.image_cache import AnnotatedImage, ImageCache
from insulens.data.augmentation.targets import Targets
from insulens.data.sample import Sample

_QUADRANTS = np.array([[-1, -1, 0, 0], [0, -1, 1, 0], [-1, 0, 0, 1], [0, 0, 1, 1]])


class MosaicSampler:
    def __init__(
        self, samples: Sequence[Sample], config: AugmentationConfig, cache: ImageCache, seed: int
    ) -> None:
        self.samples, self.config, self.cache, self.seed = samples, config, cache, seed
        weights = [
            max((config.class_weights.get(name, 1) for name in sample.labels), default=1)
            for sample in samples
        ]
        self._cumulative_weights = np.cumsum(weights) / sum(weights)
        self._epoch, self._epoch_order = -1, np.zeros(0, np.intp)

    def load_image(self, sample: Sample) -> AnnotatedImage:
        return self.cache.load_image(sample, self.config.size)

    def sample_canvas(
        self, canvas_index: int, rng: np.random.Generator, mosaic_disabled: bool
    ) -> tuple[Image, Targets]:
        """Return a canvas of four photos, or of one if `mosaic_disabled`, and its targets."""
        side = self.config.size
        extra_count = 0 if mosaic_disabled else 3
        extra_indices = np.searchsorted(self._cumulative_weights, rng.random(extra_count))
        indices = rng.permutation([self._get_primary_index(canvas_index), *extra_indices])
        junction = np.tile(rng.uniform(-side / 2, side / 2, 2), 2)
        scale, center = rng.uniform(0.5, 1.5), np.tile(rng.uniform(0.4, 0.6, 2) * side, 2)

        canvas, parts = np.full((side, side, 3), PADDING_GRAY, np.uint8), []
        for index, quadrant in zip(indices, _QUADRANTS, strict=False):
            frame, targets = self.load_image(self.samples[index])
            size = np.tile([frame.width, frame.height], 2)
            extent = size * side / size.max()
            if mosaic_disabled:
                rect = extent * [-0.5, -0.5, 0.5, 0.5]
            else:
                rect = junction + quadrant * extent
            window = clip_boxes(rect, (-side, -side, side, side))
            if view := _build_view(size, rect * scale + center, window * scale + center, side):
                x1, y1, x2, y2 = view.target
                canvas[y1:y2, x1:x2] = view.render_patch(frame)
                projected = targets.project_to_canvas(view)
                parts.append(projected[(projected.visibility > 0.1) | projected.is_ignored])
        targets = Targets.concatenate(parts)
        if rng.random() < 0.5:
            canvas = np.asarray(cv2.flip(canvas, 1), np.uint8)
            flipped_boxes = targets.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [side, 0, side, 0]
            targets = replace(targets, boxes=flipped_boxes)
        return apply_photometric_augmentation(canvas, self.config, rng), targets

    def _get_primary_index(self, canvas_index: int) -> int:
        """Sample systematically: without class weights, an epoch uses every photo once."""
        count = len(self.samples)
        epoch, offset = divmod(canvas_index, count)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.seed, epoch, 1])
            quantiles = (rng.permutation(count) + rng.uniform(0.01, 0.99)) / count
            self._epoch = epoch
            self._epoch_order = np.searchsorted(self._cumulative_weights, quantiles)
        return int(self._epoch_order[offset])


def _build_view(size: Floats, rect: Floats, window: Floats, side: int) -> View | None:
    """Return the view of a photo of `size` that spans `rect` and is clipped to `window`."""
    target = clip_boxes(window, (0, 0, side, side)).round()
    x1, y1, x2, y2 = target.astype(int).tolist()
    if x2 <= x1 or y2 <= y1:
        return None
    source = (target - np.tile(rect[:2], 2)) * size / np.tile(rect[2:] - rect[:2], 2)
    return View(convert_to_rect(source), (x1, y1, x2, y2), (side, side))
