"""Data leakage: evaluation photos that are duplicates of photos in an earlier split."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from insulens.core.disjoint_set import DisjointSet
from insulens.data.dataset import Dataset
from insulens.data.duplicates.search import find_duplicates
from insulens.data.sample import Sample
from insulens.system.errors import InsulensError

logger = logging.getLogger(__name__)


class Leak(NamedTuple):
    """The photo at `path` is a duplicate of the one at `original_path`, in an earlier split."""

    split: str
    path: Path
    original_split: str
    original_path: Path


def find_leaks(photos: Mapping[str, Sequence[Path]], components: DisjointSet) -> list[Leak]:
    """Return the leaks in `photos`, which starts with train. `components` has the same order."""
    entries = [(split, path) for split, paths in photos.items() for path in paths]
    originals = (entries[root] for root in components.get_component_ids())
    return [
        Leak(*entry, *original)
        for entry, original in zip(entries, originals, strict=True)
        if entry[0] != original[0]
    ]


def remove_leaked_samples(dataset: Dataset, split: str) -> list[Sample]:
    """Return the samples of `split` that are not duplicates of training photos."""
    samples, training_samples = dataset.get_split(split), dataset.splits.get("train")
    if not training_samples or training_samples is samples:
        return samples
    components, _ = find_duplicates([sample.path for sample in training_samples + samples])
    if remaining := filter_leaked_samples(samples, split, len(training_samples), components):
        return remaining
    raise InsulensError(
        f"every {split} photo is a duplicate of a training photo, so the scores would be inflated: "
        "split the photos again with `insulens data split`, and train on the result"
    )


def filter_leaked_samples(
    samples: list[Sample], split: str, training_count: int, components: DisjointSet
) -> list[Sample]:
    """Return the `samples` whose component contains no training photo.

    The elements of `components` are `training_count` training photos, followed by `samples`.
    """
    remaining = [
        sample
        for index, sample in enumerate(samples, training_count)
        if components.find_root(index) >= training_count
    ]
    if len(remaining) < len(samples):
        logger.warning(
            "%d of %d %s photos are duplicates of training photos and are excluded from the score "
            "(`insulens data check` shows these leaks)",
            len(samples) - len(remaining),
            len(samples),
            split,
        )
    return remaining
