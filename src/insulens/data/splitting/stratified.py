"""Splits that are stratified by class and never separate duplicates or a group."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from insulens.core.disjoint_set import DisjointSet
from insulens.data.dataset import SPLITS, Dataset
from insulens.data.duplicates.leakage import filter_leaked_samples
from insulens.data.duplicates.search import find_duplicates
from insulens.data.sample import Sample
from insulens.data.splitting.gps_groups import group_by_distance
from insulens.media.metadata import read_pose
from insulens.system.errors import InsulensError
from insulens.system.parallel import map_parallel

logger = logging.getLogger(__name__)
_HOLDOUT_FRACTIONS = {"train": 0.8, "val": 0.2}
_FRACTION_TOLERANCE = 0.05
"""A warning is logged if a split's fraction differs from the requested one by more than this."""


def parse_split_ratio(text: str) -> dict[str, float]:
    """Return the fraction of each non-empty split, from a ratio such as `7:2:1` or `80:20`."""
    try:
        parts = [float(part) for part in re.split(r"[:/]", text.replace("%", ""))]
    except ValueError:
        parts = []
    if len(parts) not in (2, 3) or not (parts[0] > 0 <= min(parts) and math.isfinite(sum(parts))):
        raise InsulensError(f"{text!r} is not a ratio: write train:val:test, such as 7:2:1")
    return {split: part / sum(parts) for split, part in zip(SPLITS, parts, strict=False) if part}


def split_dataset(
    dataset: Dataset,
    fractions: Mapping[str, float],
    seed: int = 0,
    group_by: Literal["folder", "gps"] | None = None,
    radius_meters: float = 30,
) -> tuple[Dataset, dict[Path, str]]:
    """Assign all photos of `dataset` to new splits.

    Args:
        dataset: Its existing splits are discarded.
        fractions: The fraction of the photos for each split name.
        seed: The random seed.
        group_by: Also keep together the photos in one directory, or within `radius_meters`.
        radius_meters: The maximum GPS distance between neighbors in a group.

    Returns:
        The new dataset, and the error message of each unreadable photo that it excludes.
    """
    samples = list({sample.path: sample for _, sample in dataset.iter_samples()}.values())
    components, unreadable = find_duplicates([sample.path for sample in samples])
    if group_by == "folder":
        components.merge_by_key(sample.path.parent for sample in samples)
    if group_by == "gps":
        poses = list(map_parallel(read_pose, (sample.path for sample in samples)))
        if not any(poses):
            raise InsulensError("no photo has a GPS position: use --group-by folder or groups.csv")
        if None in poses:
            logger.warning(
                "%d photos have no GPS position and are not grouped by distance", poses.count(None)
            )
        positions = [pose.position if pose else None for pose in poses]
        group_by_distance(components, positions, radius_meters)
    groups = _collect_groups(samples, components, unreadable)
    if group_by:
        # The group ids are written with the dataset, so that a later split also respects them.
        groups = [_assign_group_id(group) for group in groups]
    splits = _assign_stratified_splits(groups, dataset.classes, fractions, seed)
    return replace(dataset, splits=splits, category_ids={}), unreadable


def ensure_validation_split(dataset: Dataset, seed: int = 0) -> Dataset:
    """Return `dataset` with readable train and val photos, and no leaks between the two.

    If no val photo remains, 20% of the training photos are held out, selected with `seed`.
    """
    train, val = dataset.get_split("train"), dataset.splits.get("val", [])
    components, unreadable = find_duplicates([sample.path for sample in train + val])
    for path, reason in unreadable.items():
        logger.warning("%s is excluded: %s", path, reason)
    leak_free = filter_leaked_samples(val, "val", len(train), components)
    splits = {
        split: [sample for sample in samples if sample.path not in unreadable]
        for split, samples in (("train", train), ("val", leak_free))
    }
    if not splits["val"]:
        groups = _collect_groups(train, components, unreadable)
        splits = _assign_stratified_splits(groups, dataset.classes, _HOLDOUT_FRACTIONS, seed)
        logger.info(
            "%s has no %s split, so %d of its %d training photos are held out as one "
            "(seed %d, with duplicates and groups kept together)",
            dataset.root,
            "leak-free val" if val else "val",
            len(splits["val"]),
            len(train),
            seed,
        )
    if not splits["train"]:
        raise InsulensError(f"no training photo of {dataset.root} can be read: restore them")
    return replace(dataset, splits=dataset.splits | splits, unreadable=dict(unreadable))


def _collect_groups(
    samples: list[Sample], components: DisjointSet, unreadable: Mapping[Path, str]
) -> list[list[Sample]]:
    """Return the sets of readable samples that share a component or a group id."""
    components.merge_by_key(sample.group or None for sample in samples)
    groups = defaultdict(list)
    for index, sample in enumerate(samples):
        if sample.path not in unreadable:
            groups[components.find_root(index)].append(sample)
    return list(groups.values())


def _assign_group_id(samples: list[Sample]) -> list[Sample]:
    if len(samples) == 1:
        return samples
    default_id = f"{samples[0].path.parent.name}/{samples[0].path.stem}"
    group_id = next((sample.group for sample in samples if sample.group), default_id)
    return [replace(sample, group=group_id) for sample in samples]


def _assign_stratified_splits(
    groups: list[list[Sample]], classes: Sequence[str], fractions: Mapping[str, float], seed: int
) -> dict[str, list[Sample]]:
    """Greedily assign `groups`, largest first, minimizing the imbalance of photos and classes."""
    if len(groups) < len(fractions):
        raise InsulensError(
            f"with duplicates and groups kept together the photos form {len(groups)} sets, too few "
            f"for {len(fractions)} splits: add photos of other scenes, or make the groups smaller"
        )
    # The columns count the photos, the photos without boxes, and the boxes of each class.
    class_columns = {name: column for column, name in enumerate(classes, 2)}
    counts = np.zeros((len(groups), 2 + len(classes)))
    for row, group in zip(counts, groups, strict=True):
        row[:2] = len(group), sum(not len(sample.labels) for sample in group)
        for label in (label for sample in group for label in sample.labels.tolist()):
            if label in class_columns:
                row[class_columns[label]] += 1
    weights = counts / np.maximum(counts.sum(axis=0), 1)
    # The photo count has the weight of all other columns combined.
    weights[:, 0] *= len(classes) + 1
    jitter = np.random.default_rng(seed).uniform(0.5, 1, len(groups))
    target_fractions = np.array(list(fractions.values()))
    totals = np.zeros((len(fractions), weights.shape[1]))
    assignments: list[list[list[Sample]]] = [[] for _ in fractions]
    for index in np.argsort(-np.linalg.norm(weights, axis=1) * jitter):
        # The increase of Σ totals² / target_fractions, which is minimal at the target fractions.
        costs = (2 * totals + weights[index]) @ weights[index] / target_fractions
        split_index = int(np.argmin(costs))
        totals[split_index] += weights[index]
        assignments[split_index].append(groups[index])
    for split_groups in assignments:
        if not split_groups:
            split_groups.append(max(assignments, key=len).pop())
    splits = {
        split: sorted(
            (sample for group in split_groups for sample in group),
            key=lambda sample: str(sample.path),
        )
        for split, split_groups in zip(fractions, assignments, strict=True)
    }
    photo_count = int(counts[:, 0].sum())
    max_error = max(abs(len(splits[split]) - fractions[split] * photo_count) for split in splits)
    if max_error > max(_FRACTION_TOLERANCE * photo_count, 1):
        logger.warning(
            "the ratio is not met: a set of %d photos out of %d must stay together",
            max(map(len, groups)),
            photo_count,
        )
    return splits
