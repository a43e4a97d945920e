"""Training data for a second-stage detector: one native-resolution crop per insulator string."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from insulens.core.boxes import Floats, clip_boxes, compute_ioa, compute_sizes
from insulens.core.view import Frame
from insulens.data.dataset import Dataset
from insulens.data.duplicates.leakage import remove_leaked_samples
from insulens.data.io.derivation import DerivationResult, Variants, build_variant, derive_dataset
from insulens.data.io.writer import prepare_dataset_output
from insulens.data.roles import resolve_roles
from insulens.data.sample import Sample
from insulens.system.errors import InsulensError

logger = logging.getLogger(__name__)
MARGIN_RANGE = (0.05, 0.25)
"""The margin on each side, as a fraction of the string's width or height."""


def write_crops(
    dataset: Dataset, out: Path, roles: Mapping[str, str] | None = None, seed: int = 0
) -> DerivationResult:
    """Write crops of the train and val photos in YOLO format.

    Test photos are not cropped, so that their score includes the misses of the first stage.

    Args:
        dataset: The source dataset.
        out: The output directory.
        roles: Overrides of the class roles: class name to string, defect or healthy.
        seed: The random seed for the margins.
    """
    region_classes = _select_region_classes(dataset, roles)

    def get_regions(sample: Sample) -> Floats:
        return sample.boxes[np.isin(sample.labels, region_classes) & ~sample.crowd]

    if not any(len(get_regions(sample)) for sample in dataset.get_split("train")):
        raise InsulensError(
            f"no training photo has a box of {' or '.join(region_classes)}: label some"
        )
    prepare_dataset_output(out, "data crops", [dataset])
    # Duplicates of training photos are undetectable after cropping.
    splits = {split: remove_leaked_samples(dataset, split) for split in dataset.splits}
    uncovered_counts: list[int] = []

    def generate_crops(sample: Sample, frame: Frame, rng: Generator) -> Variants:
        is_covered = sample.crowd.copy()
        for number, region in enumerate(get_regions(sample), 1):
            margins = rng.uniform(*MARGIN_RANGE, (2, 2)) * compute_sizes(region)
            corners = [np.floor(region[:2] - margins[0]), np.ceil(region[2:] + margins[1])]
            rect = clip_boxes(np.concatenate(corners), frame.rect)
            x1, y1, x2, y2 = rect.astype(int).tolist()
            visibility = compute_ioa(sample.boxes, rect[None])[:, 0]
            keep_mask = np.where(sample.crowd, visibility > 0, visibility >= 0.5)
            boxes = clip_boxes(sample.boxes, (x1, y1, x2, y2)) - (x1, y1, x1, y1)
            is_covered |= keep_mask
            pixels = frame.pixels[y1:y2, x1:x2].copy()
            yield build_variant(sample, f"crop{number}", pixels, boxes, keep_mask)
        uncovered_counts.append(int((~is_covered).sum()))

    result = derive_dataset(
        replace(dataset, splits=splits),
        out,
        seed,
        lambda split, _: split != "test",
        generate_crops,
        keep_sources=False,
    )
    if uncovered_count := sum(uncovered_counts):
        logger.warning(
            "%d boxes are in no crop, because no labelled string contains them", uncovered_count
        )
    return result


def _select_region_classes(dataset: Dataset, overrides: Mapping[str, str] | None) -> list[str]:
    roles = resolve_roles(dataset, overrides, "--role {}=ROLE")
    if "string" in roles.values():
        return [name for name, role in roles.items() if role == "string"]
    # If one class is a healthy state, every box is a whole insulator in some state.
    if "healthy" in roles.values():
        return list(roles)
    raise InsulensError(
        f"none of {', '.join(roles)} has the role string: set it with --role CLASS=string"
    )
