import numpy as np

from insulens.core.detections import Detections
from insulens.evaluation.metrics.bootstrap import (
    compute_bootstrap_ap,
    compute_bootstrap_map,
    compute_confidence_interval,
    sample_bootstrap_weights,
)
from insulens.evaluation.metrics.matching import match_detections
from tests.evaluation.factories import build_sample

BOX = [0, 0, 50, 50]


def compute_recall_interval(is_detected, groups):
    """Without false positives, AP equals the recall, whose sampling error is known."""
    samples = [build_sample([BOX], ["a"], group=group) for group in groups]
    predictions = [Detections.from_columns([BOX], ["a"])[: int(flag)] for flag in is_detected]
    bootstrap_ap = compute_bootstrap_ap(
        match_detections(samples, predictions, ["a"]), sample_bootstrap_weights(samples)
    )
    return compute_confidence_interval(compute_bootstrap_map(bootstrap_ap, ["a"])[:, 0])


def test_interval_matches_binomial_interval():
    bounds = compute_recall_interval(np.arange(100) < 70, [""] * 100)
    np.testing.assert_allclose(
        bounds, 0.7 + np.array([-1.96, 1.96]) * np.sqrt(0.21 / 100), atol=0.015
    )


def test_correlated_photos_do_not_narrow_interval():
    is_detected, groups = np.arange(20) < 14, np.arange(20).astype(str)
    assert compute_recall_interval(
        is_detected.repeat(5), groups.repeat(5)
    ) == compute_recall_interval(is_detected, groups)


def test_few_groups_give_no_interval():
    assert compute_recall_interval([True, False] * 4, "aabbccdd") is None
