"""Copy-paste augmentation: real flashover marks, blended onto the glaze of other strings."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from insulens.core.boxes import (
    Floats,
    Image,
    compute_centers,
    compute_intersection_areas,
    compute_ioa,
    compute_sizes,
    convert_to_rect,
    estimate_thickness,
)
from insulens.core.view import View
from insulens.data.augmentation.image_cache import AnnotatedImage
from insulens.data.augmentation.targets import Targets
from insulens.data.sample import Sample

_PASTED_CLASS = "flashover"
_PORCELAIN_CLASSES = (_PASTED_CLASS, "breakage")
"""Only a string with one of these defects is known to be porcelain."""
_MAX_SOURCE_PHOTOS = 300
_SIDE = 48
_RADII = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, _SIDE)] * 2))[..., None]
_RIM = ((_RADII > 0.75) & (_RADII < 1)).astype(np.float32)
_FEATHER = np.clip((1 - _RADII) / 0.3, 0, 1)
_MAX_RIM_DEVIATION, _MAX_REGION_DEVIATION = 17, 24
"""In gray levels. A greater deviation indicates ribs or a cap instead of smooth glaze."""
_MIN_CONTRAST = 16
_PASTE_ATTEMPTS, _REGION_CANDIDATES, _SOURCE_CANDIDATES = 2, 40, 5
"""The first is per close-up, and the others are per attempt."""


class DefectPatch(NamedTuple):
    residual: Floats
    """The difference between the mark and its glaze."""
    glaze_color: Floats
    size: Floats
    """As a fraction of its string's thickness."""


class CopyPaste:
    def __init__(
        self,
        samples: Sequence[Sample],
        string_classes: Collection[str],
        load_image: Callable[[Sample], AnnotatedImage],
    ) -> None:
        self.string_classes = string_classes
        with_marks = [s for s in samples if _PASTED_CLASS in s.labels]
        subset = with_marks[:: math.ceil(len(with_marks) / _MAX_SOURCE_PHOTOS) or 1]
        self.source_patches = [
            source
            for sample in subset
            for source in _extract_patches(load_image(sample), string_classes)
        ]

    def paste_patches(
        self, patch: Image, targets: Targets, view: View, rng: Generator
    ) -> tuple[Image, Targets]:
        """Return a copy of `patch` with pasted marks, and their targets in canvas pixels."""
        corner, pasted = np.tile(view.target[:2], 2), Targets.from_columns()
        boxes, is_string = (
            view.to_canvas(targets.boxes) - corner,
            targets.get_label_mask(self.string_classes),
        )
        # Only the box of an axis-aligned string locates its discs.
        is_aligned = compute_sizes(targets.boxes).max(axis=1) > 1.8 * compute_sizes(
            targets.boxes
        ).min(axis=1)
        is_visible = compute_ioa(np.array([view.target - corner], float), boxes)[0] > 0.25
        is_porcelain = (
            compute_ioa(boxes[targets.get_label_mask(_PORCELAIN_CLASSES)], boxes) > 0.5
        ).any(axis=0)
        string_boxes = boxes[is_string & is_aligned & is_visible & is_porcelain]
        if not (self.source_patches and len(string_boxes) and view.angle % 90 == 0):
            return patch, pasted
        patch = patch.copy()
        for _ in range(_PASTE_ATTEMPTS):
            occupied_boxes = np.vstack([boxes[~is_string], pasted.boxes])
            pasted = Targets.concatenate(
                [pasted, self._paste_patch(patch, string_boxes[0], occupied_boxes, rng)]
            )
        return patch, replace(pasted, boxes=pasted.boxes + corner)

    def _paste_patch(
        self, patch: Image, string_box: Floats, occupied_boxes: Floats, rng: Generator
    ) -> Targets:
        candidates = [
            self.source_patches[index]
            for index in rng.integers(len(self.source_patches), size=_SOURCE_CANDIDATES)
        ]
        size = rng.permutation(candidates[0].size) * np.exp(rng.uniform(-0.3, 0.2, 2))
        region = _find_paste_region(
            patch,
            string_box,
            np.rint(size * estimate_thickness(string_box)).astype(int),
            occupied_boxes,
            rng,
        )
        if region is None:
            return Targets.from_columns()
        (x1, y1, x2, y2), glaze_color, deviation = region
        source = min(candidates, key=lambda source: np.abs(source.glaze_color - glaze_color).sum())
        rotation = cv2.getRotationMatrix2D([(_SIDE - 1) / 2] * 2, rng.uniform(0, 360), 1)
        residual = cv2.resize(
            cv2.warpAffine(source.residual, rotation, (_SIDE, _SIDE)), (x2 - x1, y2 - y1)
        )
        destination = patch[y1:y2, x1:x2]
        blended = (destination + rng.uniform(0.5, 1.2) * residual).clip(0, 255)
        if np.percentile(np.abs(blended - destination).max(axis=2), 95) < max(
            _MIN_CONTRAST, deviation
        ):
            return Targets.from_columns()
        destination[:] = blended
        return Targets.from_columns([[x1, y1, x2, y2]], [_PASTED_CLASS])


def _extract_patches(
    image: AnnotatedImage, string_classes: Collection[str]
) -> Iterator[DefectPatch]:
    string_targets, defects = (
        image.targets[image.targets.get_label_mask(names)]
        for names in (string_classes, [_PASTED_CLASS])
    )
    for box in defects.boxes:
        for string_box in string_targets.boxes[
            compute_ioa(box[None], string_targets.boxes)[0] > 0.5
        ][:1]:
            patch = View(convert_to_rect(box), (0, 0, _SIDE, _SIDE), (_SIDE, _SIDE)).render_patch(
                image.frame
            )
            # The glaze under a mark is interpolated from the surrounding rim.
            near, weight = (cv2.GaussianBlur(x, (0, 0), 8) for x in (patch * _RIM, _RIM))
            residual, rim = patch - near / weight[..., None], _RIM[..., 0] > 0
            if np.abs(residual[rim]).mean() <= _MAX_RIM_DEVIATION:
                yield DefectPatch(
                    residual * _FEATHER,
                    patch[rim].mean(axis=0),
                    compute_sizes(box) / estimate_thickness(string_box),
                )


def _find_paste_region(
    patch: Image, string_box: Floats, size: Floats, occupied_boxes: Floats, rng: Generator
) -> tuple[list[int], Floats, float] | None:
    """Return a box of `size` on smooth glaze, with its mean color and standard deviation."""
    extent = compute_sizes(string_box) / 2 - 0.18 * estimate_thickness(string_box)
    low = np.maximum(compute_centers(string_box) - extent - size / 2, 0)
    high = np.minimum(compute_centers(string_box) + extent - size / 2, patch.shape[1::-1] - size)
    if size.min() < 10 or (high <= low).any():
        return None
    corners = rng.uniform(low, high, (_REGION_CANDIDATES, 2)).astype(int)
    boxes = np.hstack([corners, corners + size])
    cores = boxes + np.concatenate([size, -size]) // 6
    statistics = np.array([cv2.meanStdDev(patch[y1:y2, x1:x2]) for x1, y1, x2, y2 in cores])[..., 0]
    colors, deviation = statistics[:, 0], statistics[:, 1].mean(axis=1)
    cost = deviation + 0.3 * np.abs(colors - np.median(colors, axis=0)).mean(axis=1)
    # Sky between the discs is smooth too, but has the colour of what lies beside the string.
    y, x = np.mgrid[: patch.shape[0] : 8, : patch.shape[1] : 8]
    is_background = (
        (x < string_box[0]) | (x > string_box[2]) | (y < string_box[1]) | (y > string_box[3])
    )
    is_similar = np.abs(colors[:, None] - patch[::8, ::8][is_background]).sum(axis=2) < 50
    cost[is_similar.sum(axis=1) > 0.04 * is_background.sum()] = math.inf
    cost[compute_intersection_areas(boxes, occupied_boxes).any(axis=1)] = math.inf
    best = cost.argmin()
    if cost[best] > _MAX_REGION_DEVIATION:
        return None
    return boxes[best].tolist(), colors[best], deviation[best]
