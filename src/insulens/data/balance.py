"""LID-YOLO's class balancing: add flipped, rotated and scaled copies of training photos."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from insulens.core.boxes import (
    Floats,
    build_boxes_from_centers,
    clip_boxes,
    compute_areas,
    compute_sizes,
    convert_to_rect,
)
from insulens.core.view import Frame, View
from insulens.data.dataset import Dataset
from insulens.data.io.derivation import DerivationResult, Variants, build_variant, derive_dataset
from insulens.data.io.writer import prepare_dataset_output
from insulens.data.sample import Sample
from insulens.system.errors import InsulensError

_MAX_ATTEMPTS = 20
"""A random transform is resampled if it moves every oversampled object out of the image."""


def write_balanced(
    dataset: Dataset,
    out: Path,
    classes: Collection[str] = ("breakage",),
    copies: int = 1,
    seed: int = 0,
) -> DerivationResult:
    """Write `dataset` in YOLO format, with some training photos oversampled.

    Args:
        dataset: The source dataset.
        out: The output directory.
        classes: A training photo is oversampled if it contains one of these classes.
        copies: The number of augmented copies of each such photo.
        seed: The random seed.
    """
    labels = {label for sample in dataset.get_split("train") for label in sample.labels.tolist()}
    label_lookup = {label.casefold(): label for label in labels}
    for name in classes:
        if name.casefold() not in label_lookup:
            raise InsulensError(
                f"no training photo contains {name!r}: set --class to one of "
                f"{', '.join(sorted(labels)) or 'the classes that you have labelled'}"
            )
    target_classes = [label_lookup[name.casefold()] for name in classes]

    def is_selected(split: str, sample: Sample) -> bool:
        return split == "train" and bool(np.isin(sample.labels, target_classes).any())

    def generate_variants(sample: Sample, frame: Frame, rng: Generator) -> Variants:
        for number in range(1, copies + 1):
            for _ in range(_MAX_ATTEMPTS):
                view = _sample_view(frame, rng)
                boxes, keep_mask = _transform_boxes(sample.boxes, view)
                if np.isin(sample.labels[keep_mask], target_classes).any():
                    pixels = view.render(frame)
                    yield build_variant(sample, f"copy{number}", pixels, boxes, keep_mask)
                    break

    prepare_dataset_output(out, "data balance", [dataset])
    return derive_dataset(dataset, out, seed, is_selected, generate_variants, keep_sources=True)


def _sample_view(frame: Frame, rng: Generator) -> View:
    size = frame.width, frame.height
    source = build_boxes_from_centers(np.array(size) / 2, np.array(size) / rng.uniform(0.8, 1.2))
    flip, angle = rng.random() < 0.5, rng.uniform(-10, 10)
    return View(convert_to_rect(source), (0, 0, *size), size, flip, angle)


def _transform_boxes(boxes: Floats, view: View) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the bounds of the transformed corners, and a mask of the boxes that remain usable."""
    matrix = view.matrix
    corners = boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:2, :2].T + matrix[:2, 2]
    clipped = clip_boxes(np.hstack([corners.min(1), corners.max(1)]), view.target)
    short_sides, long_sides = compute_sizes(clipped).min(1), compute_sizes(clipped).max(1)
    is_visible = compute_areas(clipped) > 0.1 * compute_areas(boxes) * abs(np.linalg.det(matrix))
    return clipped, (short_sides > 2) & (long_sides < 100 * short_sides) & is_visible
