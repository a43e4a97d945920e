from pathlib import Path

import numpy as np
import pytest

from insulens.core.detections import Detections
from insulens.data.sample import Sample
from insulens.training.score_calibration import fit_logistic_regression, fit_score_calibration


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (2.5, 1.5), (0.5, -1)])
def test_regression_recovers_generating_parameters(slope, intercept):
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 1.5, 20_000)
    outcomes = rng.random(len(logits)) < 1 / (1 + np.exp(-slope * logits - intercept))
    actual = fit_logistic_regression(1 / (1 + np.exp(-logits)), outcomes.astype(float))
    assert actual == pytest.approx((slope, intercept), abs=0.08)


@pytest.mark.parametrize(("photo_count", "expected_classes"), [(3, []), (12, ["breakage"])])
def test_only_class_with_enough_detections_is_calibrated(photo_count, expected_classes):
    box, flags = [10.0, 10, 30, 30], np.zeros(1, bool)
    sample = Sample(Path("a.jpg"), 99, 99, np.array([box]), np.array(["breakage"]), flags, flags)
    detections = Detections.from_columns([box, [60, 60, 80, 80]], ["breakage"] * 2, [0.4, 0.1])
    calibration = fit_score_calibration(
        [sample] * photo_count, [detections] * photo_count, ["breakage", "flashover"]
    )
    assert list(calibration) == expected_classes
