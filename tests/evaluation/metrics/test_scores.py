import numpy as np
import pytest

from insulens.core.detections import Detections
from insulens.evaluation.metrics.average_precision import (
    compute_average_precision,
    compute_ultralytics_average_precision,
    interpolate_precision,
)
from insulens.evaluation.metrics.matching import AREA_RANGES, match_detections
from insulens.evaluation.metrics.scores import compute_metrics
from tests.evaluation.factories import (
    CLASSES,
    build_coco_evaluator,
    build_sample,
    compute_coco_ap,
    generate_random_case,
)

BOXES = [[100 * n, 0, 100 * n + 50, 50] for n in range(4)]
BACKGROUND_BOX = [0, 200, 50, 250]
FOUR_BOX_SAMPLE = build_sample(BOXES, ["a"] * 4)
TP_FP_TP = Detections.from_columns([BOXES[0], BACKGROUND_BOX, BOXES[1]], ["a"] * 3, [0.9, 0.8, 0.7])


@pytest.mark.parametrize("seed", range(40))
def test_ap_equals_pycocotools_for_every_class_size_and_iou(seed):
    rng = np.random.default_rng(seed)
    max_extra_count = 600 if seed % 10 == 0 else 20
    case = generate_random_case(
        rng, rng.integers(1, 7), max_extra_count, step=(8.0, 7.3, 0.1)[seed % 3]
    )
    expected = compute_coco_ap(build_coco_evaluator(*case))
    class_matches = match_detections(*case, CLASSES).values()
    actual = [
        [compute_average_precision(matches, size)[0] for size in range(len(AREA_RANGES))]
        for matches in class_matches
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-9)
    if not np.isnan(expected).all():
        scores = compute_metrics(*case, CLASSES)
        assert scores.map50 == pytest.approx(np.nanmean(expected[:, 0, 0]), abs=1e-9)
        assert scores.map50_95 == pytest.approx(np.nanmean(expected[:, 0]), abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_image_weight_equals_repetition(seed):
    rng = np.random.default_rng(seed)
    samples, predictions = generate_random_case(rng, 8, digits=12)
    weights = rng.integers(0, 4, (3, 8))
    actual = [
        compute_average_precision(matches, 0, weights)
        for matches in match_detections(samples, predictions, CLASSES).values()
    ]
    for bootstrap_index, counts in enumerate(weights):
        indices = np.repeat(np.arange(8), counts)
        oracle = build_coco_evaluator(
            [samples[n] for n in indices], [predictions[n] for n in indices]
        )
        np.testing.assert_allclose(
            np.array(actual)[:, bootstrap_index], compute_coco_ap(oracle)[:, 0], atol=1e-9
        )


def test_ap_matches_reference_vector():
    matches = match_detections([FOUR_BOX_SAMPLE], [TP_FP_TP], ["a"])["a"]
    assert compute_metrics([FOUR_BOX_SAMPLE], [TP_FP_TP], ["a"]).map50 == pytest.approx(
        0.422442, abs=1e-6
    )
    assert interpolate_precision(matches).mean() == pytest.approx(0.422442, abs=1e-6)
    assert compute_ultralytics_average_precision(matches)[0] == pytest.approx(0.581667, abs=1e-6)


def test_perfect_detector_scores_one():
    detections = [Detections.from_columns(BOXES, ["a"] * 4)]
    scores = compute_metrics([FOUR_BOX_SAMPLE], detections, ["a"])
    assert (scores.map50_95, scores.precision, scores.recall) == (1, 1, 1)
    assert compute_ultralytics_average_precision(
        match_detections([FOUR_BOX_SAMPLE], detections, ["a"])["a"]
    ) == pytest.approx(0.995)


def test_precision_and_recall_use_max_f1_threshold():
    detections = Detections.from_columns(
        [*BOXES[:3], *[BACKGROUND_BOX] * 9], ["a"] * 12, [0.9] * 3 + [0.1] * 9
    )
    scores = compute_metrics([FOUR_BOX_SAMPLE], [detections], ["a"])
    assert scores.recall == 0.75
    assert scores.precision > 0.9


def test_ultralytics_rules_match_only_highest_iou_target():
    ground_truth = build_sample([[0, 0, 100, 100], [20, 0, 120, 100]], ["a", "a"])
    detections = Detections.from_columns(
        [[0, 0, 100, 100], [5, 0, 105, 100]], ["a", "a"], [0.9, 0.8]
    )
    matches = match_detections([ground_truth], [detections], ["a"])["a"]
    assert compute_average_precision(matches)[0, 0] == 1
    assert compute_ultralytics_average_precision(matches)[0] == pytest.approx(0.6225)


def test_difficult_box_is_ignored():
    ground_truth = build_sample(BOXES[:2], ["a", "a"], difficult=[True, False])
    duplicated = Detections.from_columns([BOXES[0], BOXES[0], BOXES[1]], ["a"] * 3, [0.9, 0.8, 0.7])
    assert [
        compute_metrics([ground_truth], [detections], ["a"]).map50
        for detections in (duplicated, duplicated[2:], duplicated[:2])
    ] == [
        1,
        1,
        0,
    ]


def test_no_detections_score_zero_and_no_targets_score_none():
    metrics = compute_metrics([FOUR_BOX_SAMPLE], [Detections.from_columns()], ["a", "b"])
    assert (metrics.map50, metrics.precision, metrics.recall) == (0, 0, 0)
    assert metrics.classes["b"].map50 is None
    assert compute_metrics([build_sample()], [TP_FP_TP], ["a"]).map50 is None
    assert compute_metrics([], [], ["a"]).map50 is None


def test_class_without_detection_above_threshold_has_zero_precision():
    sample = build_sample(BOXES, ["a", "a", "a", "b"])
    boxes = [*BOXES[:3], *[BACKGROUND_BOX] * 9]
    detections = Detections.from_columns(boxes, ["a"] * 11 + ["b"], [0.9] * 3 + [0.1] * 8 + [0.01])
    metrics = compute_metrics([sample], [detections], ["a", "b"])
    assert (metrics.classes["b"].precision, metrics.classes["b"].recall) == (0, 0)
    assert metrics.precision == metrics.classes["a"].precision / 2
