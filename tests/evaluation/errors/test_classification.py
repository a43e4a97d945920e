import numpy as np
import pytest

from insulens.core.detections import Detections
from insulens.evaluation.errors.classification import classify_errors
from insulens.evaluation.errors.costs import compute_error_costs
from insulens.evaluation.metrics.matching import FALSE_POSITIVE, TRUE_POSITIVE, match_detections
from tests.evaluation.factories import CLASSES, build_sample, generate_random_case

BOXES = [[100 * index, 0, 100 * index + 50, 50] for index in range(5)]


def test_detections_and_targets_get_tide_kinds():
    sample = build_sample([*BOXES, [0, 300, 600, 600]], list("aabaaa"), crowd=[0] * 5 + [1])
    rows = [
        (BOXES[0], ""),
        (BOXES[0], "duplicate"),
        ([100, 0, 120, 50], "poor_outline"),
        (BOXES[2], "wrong_class"),
        ([0, 100, 50, 150], "false"),
        ([100, 0, 110, 50], "poor_outline"),
        ([10, 310, 30, 330], "ignored"),
    ]
    boxes, kinds = zip(*rows, strict=True)
    detections = Detections.from_columns(boxes, ["a"] * 7, np.linspace(0.9, 0.3, 7))
    image = classify_errors(sample, detections, ["a", "b"])
    assert tuple(image.kinds) == kinds[:-1]
    assert image.target_indices.tolist() == [0, 0, 1, 2, -1, 1]
    assert np.flatnonzero(image.is_correctable).tolist() == [2, 3]
    assert np.flatnonzero(image.is_missed).tolist() == [3, 4]


@pytest.mark.parametrize("seed", range(20))
def test_true_and_false_positives_agree_with_coco_matching(seed):
    rng = np.random.default_rng(seed)
    samples, predictions = generate_random_case(rng, 4, 600 if seed < 3 else 20)
    images = [classify_errors(*pair, CLASSES) for pair in zip(samples, predictions, strict=True)]
    for name, matches in match_detections(samples, predictions, CLASSES).items():
        kinds = np.concatenate([image.kinds[image.detections.labels == name] for image in images])
        assert (kinds == "").sum() == (matches.match_types_50 == TRUE_POSITIVE).sum()
        assert (kinds != "").sum() == (matches.match_types_50 == FALSE_POSITIVE).sum()


def test_costs_equal_reference_implementation():
    samples, predictions = generate_random_case(np.random.default_rng(0), 30, step=7.3, digits=12)
    rng, images = np.random.default_rng(1), []
    for sample, detections in zip(samples, predictions, strict=True):
        # The jitter removes the ties in IoU, which the reference resolves in another order.
        targets = build_sample(sample.boxes + rng.random(sample.boxes.shape), sample.labels)
        if len(targets.labels):  # The reference drops the false positives of an empty image.
            images.append(classify_errors(targets, detections[::2], CLASSES))
    costs = compute_error_costs(images)
    actual = {
        kind: 100 * np.mean([costs[name][kind] for name in CLASSES]) for kind in costs[CLASSES[0]]
    }
    # From tidecv 1.0.1, with its Bkg and Both errors corrected together as `false`.
    expected = {
        "missed": 2.1604,
        "false": 6.6898,
        "wrong_class": 1.4455,
        "poor_outline": 26.5764,
        "duplicate": 0.6173,
    }
    assert actual == pytest.approx(expected, abs=1e-3)
