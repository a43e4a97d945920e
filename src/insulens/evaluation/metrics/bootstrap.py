"""Confidence intervals for AP from a cluster bootstrap over groups of images."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from insulens.core.boxes import Floats
from insulens.data.sample import Sample
from insulens.evaluation.metrics.average_precision import compute_average_precision
from insulens.evaluation.metrics.matching import ClassMatches, Ints

type Interval = tuple[float, float]
MIN_GROUP_COUNT = 5
"""With fewer groups, few distinct bootstrap samples exist and the interval is too narrow."""


def get_group_ids(samples: Sequence[Sample]) -> Ints:
    """Return each sample's group id, from 0. A sample without a `group` gets a unique id."""
    group_ids: dict[str | int, int] = {}
    keys = (sample.group or index for index, sample in enumerate(samples))
    return np.array([group_ids.setdefault(key, len(group_ids)) for key in keys], int)


def sample_bootstrap_weights(samples: Sequence[Sample]) -> Ints:
    """Resample the groups of `samples` with replacement.

    The seed is fixed, so different models get the same weights and can be compared pairwise.

    Returns:
        B × images: the multiplicity of each image in each bootstrap sample. B is 200 to 1000,
        or 0 if there are fewer than `MIN_GROUP_COUNT` groups.
    """
    group_ids = get_group_ids(samples)
    group_count = int(group_ids.max(initial=-1)) + 1
    if group_count < MIN_GROUP_COUNT:
        return np.zeros((0, len(samples)), np.int8)
    # A large split has narrow intervals, whose bounds converge with fewer bootstrap samples.
    bootstrap_count = min(max(1_000_000 // group_count, 200), 1000)
    rng = np.random.default_rng(0)
    group_weights = (
        np.bincount(rng.integers(group_count, size=group_count), minlength=group_count)
        for _ in range(bootstrap_count)
    )
    return np.array([weights.astype(np.int8)[group_ids] for weights in group_weights])


def compute_bootstrap_ap(
    class_matches: Mapping[str, ClassMatches], weights: Ints
) -> dict[str, Floats]:
    """Compute the AP of each class that has targets, in each bootstrap sample.

    Args:
        class_matches: The result of `match_detections`.
        weights: B × images, from `sample_bootstrap_weights`.

    Returns:
        B × (AP50, AP50-95) by class name. A row is NaN if its sample has no target of the class.
    """
    if not len(weights):
        return {}
    class_ap = {
        name: compute_average_precision(matches, 0, weights)
        for name, matches in class_matches.items()
        if matches.target_count
    }
    return {name: np.stack([ap[:, 0], ap.mean(axis=1)], axis=1) for name, ap in class_ap.items()}


def compute_bootstrap_map(bootstrap_ap: Mapping[str, Floats], class_names: Iterable[str]) -> Floats:
    """Average `bootstrap_ap` over `class_names`, skipping NaN. Returns B × (mAP50, mAP50-95)."""
    selected_ap = [bootstrap_ap[name] for name in class_names if name in bootstrap_ap]
    if not selected_ap:
        return np.zeros((0, 2))
    class_counts = np.isfinite(selected_ap).sum(axis=0)
    return np.nansum(selected_ap, axis=0) / np.where(class_counts, class_counts, np.nan)


def compute_confidence_interval(values: Floats) -> Interval | None:
    """Return the 2.5th and 97.5th percentiles of the finite `values`, or None if there are none."""
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    low, high = np.percentile(values, [2.5, 97.5]).tolist()
    return low, high
