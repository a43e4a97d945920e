"""Canvases that are tiled with the views of `zoom` inference: overviews and string close-ups.

Most of a photo is background, so a step sees many times more defects than with whole photos.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

import msgspec
import numpy as np
from numpy.random import Generator

from insulens.config.recipe import AugmentationConfig
from insulens.core.boxes import (
    Floats,
    Image,
    build_boxes_from_centers,
    compute_centers,
    compute_ioa,
    compute_sizes,
    convert_to_rect,
)
from insulens.core.levels import normalize_local_contrast
from insulens.core.model_card import Role
from insulens.core.view import View, compute_zoom_scale
from insulens.data.augmentation.color import (
    apply_camera_variation,
    apply_photometric_augmentation,
    compute_crop_geometry,
    draw_occluder,
)
from insulens.data.augmentation.copy_paste import CopyPaste
from insulens.data.augmentation.image_cache import AnnotatedImage, ImageCache, build_targets
from insulens.data.augmentation.scene_cache import REQUIRED_CLASSES, SceneCache, Shard
from insulens.data.augmentation.targets import Targets
from insulens.data.sample import Sample

type Cell = tuple[int, int, int, int]

_DEFECT_PROBABILITY = 0.66
"""The probability that a close-up is centered on a defect. The others supply negatives."""
_SCALE_JITTER = 1.55
_MAGNIFIED_DEFECT_SIZE = 0.45
"""The size to which a small defect is magnified, as a fraction of `string_thickness`."""
_MAX_MAGNIFICATION = 3
_MIN_DEFECT_PIXELS = 6
_DISTANT_PROBABILITY = 0.14
"""The probability that a cell shows a whole string at the scale of the search pass."""
_ALWAYS_IGNORED = 2
"""A minimum visibility that no box reaches."""


class CloseupSampler:
    def __init__(
        self,
        samples: Sequence[Sample],
        roles: Mapping[str, Role],
        config: AugmentationConfig,
        cache: ImageCache,
        seed: int,
    ) -> None:
        self.samples, self.config, self.cache = samples, config, cache
        # On a string that is already small, these would remove all detail.
        self._distant_config = msgspec.structs.replace(
            config,
            defocus_probability=0,
            copy_paste_probability=0,
            camera_probability=0,
            occlusion_probability=0,
        )
        self.string_classes = {name for name, role in roles.items() if role == "string"}
        self.scenes = None
        if config.synthetic_probability and set(roles) >= REQUIRED_CLASSES:
            self.scenes = SceneCache(samples, list(roles), self.load_image, seed)
        self.copy_paste = CopyPaste(
            samples if config.copy_paste_probability else (), self.string_classes, self.load_image
        )

        # Square-root sampling: rare classes are oversampled, but less than to equal frequency.
        counts = Counter(name for sample in samples for name in sample.labels[~sample.crowd])
        self._class_weights = {
            name: config.class_weights.get(name, 1) / math.sqrt(counts[name] or 1)
            for name in roles
            if name not in self.string_classes
        }
        weights = np.array([self._get_box_weights(build_targets(s)).sum() for s in samples])
        self._defect_cdf = np.cumsum(weights)
        # The healthy parts of damaged strings are the hard negatives.
        self._photo_cdf = np.cumsum(np.where(weights > 0, 2.5, 1))

    def load_image(self, sample: Sample) -> AnnotatedImage:
        """Decode `sample` at the highest resolution that a close-up of it needs."""
        size = (sample.width, sample.height)
        string_boxes = sample.boxes[np.isin(sample.labels, list(self.string_classes))]
        scale = max(self._compute_scale(box, size) for box in (None, *string_boxes))
        scale *= _MAX_MAGNIFICATION if self.config.magnification_probability else _SCALE_JITTER
        return self.cache.load_image(sample, math.ceil(max(size) * scale))

    def sample_canvas(self, index: int, rng: Generator, shard: Shard) -> tuple[Image, Targets]:
        """Return the canvas with this `index`, and its targets."""

        def sample_image(cdf: Floats, synthetic_factor: float = 1) -> AnnotatedImage:
            if self.scenes and rng.random() < synthetic_factor * self.config.synthetic_probability:
                return self.scenes.sample_scene(index, shard, rng)
            return self.load_image(self.samples[_sample_index(cdf, rng)])

        side, crops, top = self.config.size, [], 0
        if rng.random() < self.config.overview_probability:
            image = sample_image(self._photo_cdf)
            crops.append((image, self._sample_overview(image, rng), False))
            top = crops[0][1].target[3]
        for cell in sample_cells(side, top, rng):
            if rng.random() < _DISTANT_PROBABILITY:
                # Small strings among lattice steel are rare in photos, so more scenes are used.
                image = sample_image(self._photo_cdf, 2.5)
                if view := self._sample_distant_view(image, cell, rng):
                    crops.append((image, view, False))
                    continue
            on_defect = rng.random() < _DEFECT_PROBABILITY and self._defect_cdf[-1] > 0
            image = sample_image(self._defect_cdf if on_defect else self._photo_cdf)
            crops.append((image, self._sample_closeup(image, cell, on_defect, rng), True))

        canvas, parts = np.empty((side, side, 3), np.uint8), []
        for image, view, is_closeup in crops:
            x1, y1, x2, y2 = view.target
            config = self.config if is_closeup else self._distant_config
            patch = view.render_patch(image.frame)
            if rng.random() < config.copy_paste_probability:
                patch, pasted = self.copy_paste.paste_patches(patch, image.targets, view, rng)
                parts.append(pasted)
            if rng.random() < config.occlusion_probability:
                draw_occluder(patch, config.string_thickness, rng)
            patch = apply_camera_variation(patch, config.camera_probability, rng)
            geometry = compute_crop_geometry(view, image.frame)
            patch = apply_photometric_augmentation(patch, config, rng, geometry)
            if is_closeup and rng.random() < config.contrast_normalization_probability:
                patch = normalize_local_contrast(patch)
            canvas[y1:y2, x1:x2] = patch
            parts.append(self._project_targets(image.targets, view))
        return canvas, Targets.concatenate(parts)

    def _project_targets(self, targets: Targets, view: View) -> Targets:
        """Return the targets in `view`, ignoring those whose projected box is unreliable."""
        sides = np.sort(compute_sizes(targets.boxes), axis=1)
        is_string, is_upright = targets.get_label_mask(self.string_classes), view.angle % 90 == 0
        # Clipping or rotating the box of a diagonal string may leave little of the string in it.
        is_aligned = is_string & (sides[:, 1] > 3 * sides[:, 0]) & is_upright
        # A defect of a few pixels is indistinguishable from noise.
        is_tiny = compute_sizes(view.to_canvas(targets.boxes)).max(axis=1) < _MIN_DEFECT_PIXELS
        min_visibility = np.select(
            [is_aligned, is_string & (not is_upright), ~is_string & is_tiny],
            [0.25, _ALWAYS_IGNORED, _ALWAYS_IGNORED],
            0.7,
        )
        return targets.project_to_canvas(view, min_visibility)

    def _sample_overview(self, image: AnnotatedImage, rng: Generator) -> View:
        """Sample a view of most or all of `image`, across the top of the canvas."""
        side, size = self.config.size, np.array(image.frame.rect[2:], float)
        scale = side / size.max() * math.exp(rng.uniform(-0.15, 0.5))
        angle = int(rng.choice([0, 180, 90, 270], p=[0.6, 0.2, 0.1, 0.1]))
        height = max(round(size[0 if angle % 180 else 1] * scale), side // 4)
        cell = (0, 0, side, height if height <= 0.72 * side else min(height, round(0.7 * side)))
        if angle % 180 or height > 0.9 * side:
            cell = (0, 0, side, side)
        boxes = image.targets.boxes
        center = compute_centers(boxes[rng.integers(len(boxes))]) if len(boxes) else size / 2
        return self._sample_view(image, cell, center, np.zeros(2), scale, angle, rng)

    def _sample_distant_view(
        self, image: AnnotatedImage, cell: Cell, rng: Generator
    ) -> View | None:
        """Sample a view of one whole string with its surroundings; None if there is no string."""
        string_boxes = image.targets.boxes[image.targets.get_label_mask(self.string_classes)]
        if not len(string_boxes):
            return None
        box, shape = string_boxes[rng.integers(len(string_boxes))], np.subtract(cell[2:], cell[:2])
        scale = shape.max() * rng.uniform(0.2, 0.9) / compute_sizes(box).max()
        jitter = np.maximum(shape / scale - compute_sizes(box), 0) * 0.4
        angle = 90 * int(rng.integers(4)) if rng.random() < 0.3 else 0
        return self._sample_view(image, cell, compute_centers(box), jitter, scale, angle, rng)

    def _sample_closeup(
        self, image: AnnotatedImage, cell: Cell, on_defect: bool, rng: Generator
    ) -> View:
        targets, weights = image.targets, self._get_box_weights(image.targets)
        string_boxes = targets.boxes[targets.get_label_mask(self.string_classes)]
        if not len(string_boxes):  # An ignored string still indicates the scale.
            string_boxes = targets.boxes[np.isin(targets.labels, list(self.string_classes))]
        on_defect = on_defect and bool(weights.any())
        if on_defect:
            focus = targets.boxes[_sample_index(np.cumsum(weights), rng)]
        else:
            region = np.array(image.frame.rect, float)
            if len(string_boxes) and rng.random() < 0.93:
                region = string_boxes[rng.integers(len(string_boxes))]
            size = compute_sizes(region)
            offset = rng.uniform(-1, 1, 2) * np.where(size == size.max(), 0.5, 0.25) * size
            focus = build_boxes_from_centers(compute_centers(region) + offset, np.full(2, 2.0))
        parents = string_boxes[compute_ioa(focus[None], string_boxes)[0] > 0.5]
        parent = parents[rng.integers(len(parents))] if len(parents) else None
        shape, focus_size = np.subtract(cell[2:], cell[:2]), compute_sizes(focus)
        scale = self._compute_scale(parent, image.frame.rect)
        if rng.random() < self.config.magnification_probability:
            # Negatives are magnified too, so that the scale does not reveal the label.
            target_size = _MAGNIFIED_DEFECT_SIZE * self.config.string_thickness
            factor = target_size / (scale * focus_size.max()) if on_defect else rng.uniform(1, 2.2)
            scale *= float(np.clip(factor, 1, _MAX_MAGNIFICATION))
        scale = min(
            scale * _SCALE_JITTER ** rng.uniform(-1, 1), 0.95 * shape.min() / focus_size.max()
        )
        # The string is aligned with the long side of the cell, as in a zoom crop.
        if parent is None:
            is_transposed = rng.random() < 0.5
        else:
            is_transposed = compute_sizes(parent).argmax() != shape.argmax()
        angle: float = 90 * int(is_transposed) + 180 * int(rng.integers(2))
        angle += rng.uniform(-30, 30) if rng.random() < 0.45 else 0
        jitter = np.maximum((shape[::-1] if is_transposed else shape) / scale - focus_size, 0) * 0.4
        if parent is not None:
            jitter[compute_sizes(parent).argmin()] /= 2  # A zoom crop spans the string's width.
        return self._sample_view(image, cell, compute_centers(focus), jitter, scale, angle, rng)

    def _sample_view(
        self,
        image: AnnotatedImage,
        cell: Cell,
        center: Floats,
        jitter: Floats,
        scale: float,
        angle: float,
        rng: Generator,
    ) -> View:
        """Sample a view into `cell`, within ±`jitter` of `center` and shifted onto the photo."""
        stretch = math.exp(rng.uniform(-0.16, 0.16))
        size = np.subtract(cell[2:], cell[:2]) / scale * (stretch, 1 / stretch)
        low = (size[::-1] if round(angle / 90) % 2 else size) / 2
        high = np.array(image.frame.rect[2:]) - low
        center = center + rng.uniform(-1, 1, 2) * jitter
        center = center.clip(np.minimum(low, high), np.maximum(low, high))
        source = convert_to_rect(build_boxes_from_centers(center, size))
        return View(source, cell, (self.config.size, self.config.size), rng.random() < 0.5, angle)

    def _compute_scale(self, string_box: Floats | None, photo_rect: Sequence[float]) -> float:
        """Return the inference scale of `string_box` or, if it is None, of the whole photo."""
        if string_box is None:
            return self.config.inference_sizes.whole / max(photo_rect)
        return compute_zoom_scale(string_box, self.config.string_thickness)

    def _get_box_weights(self, targets: Targets) -> Floats:
        weights = [self._class_weights.get(name, 0.0) for name in targets.labels.tolist()]
        return np.array(weights) * ~targets.is_ignored


def sample_cells(side: int, top: int, rng: Generator) -> list[Cell]:
    """Partition the canvas below `top` into rows of three portrait or two landscape cells."""
    if top == side:
        return []

    def sample_edges(count: int) -> list[int]:
        fractions = (np.arange(1, count) + rng.uniform(-0.17, 0.17, count - 1)) / count
        return [0, *np.rint(side * fractions).astype(int).tolist(), side]

    rows = [top, side] if top else sample_edges(2 + int(rng.integers(2)))
    return [
        (x1, y1, x2, y2)
        for y1, y2 in pairwise(rows)
        for x1, x2 in pairwise(sample_edges(3 if len(rows) < 4 and y2 - y1 > 0.4 * side else 2))
    ]


def _sample_index(cdf: Floats, rng: Generator) -> int:
    """Sample an index by the weights whose cumulative sum is `cdf`."""
    return int(np.searchsorted(cdf, rng.random() * cdf[-1], side="right"))
