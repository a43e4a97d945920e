from insulens.core.detections import Detections
from insulens.evaluation.metrics.confusion import compute_confusion_matrix
from tests.evaluation.factories import build_sample


def test_rows_are_predictions_and_columns_are_ground_truth():
    boxes = [[100 * n, 0, 100 * n + 50, 50] for n in range(5)]
    ground_truth = build_sample(boxes[:4], ["a", "a", "b", "b"], difficult=[0, 0, 0, 1])
    detections = Detections.from_columns(
        [[5, 0, 55, 50], *boxes], ["b", "a", "b", "b", "a", "a"], [1, 0.9, 0.9, 0.2, 0.9, 0.9]
    )
    assert compute_confusion_matrix([ground_truth], [detections], ["a", "b"]).tolist() == [
        [1, 0, 1],
        [1, 0, 1],
        [0, 1, 0],
    ]
