import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms, box_iou

from insulens.core.boxes import compute_iou
from insulens.core.detections import Detections
from insulens.core.nms import apply_nms, fuse_boxes


@pytest.mark.parametrize("seed", range(10))
def test_nms_and_iou_match_torchvision(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 60, (150, 2))
    boxes = np.hstack([corners, corners + rng.uniform(10, 50, (150, 2))])
    classes, scores = rng.integers(3, size=150), rng.uniform(0.01, 1, 150)
    detections = Detections.from_columns(boxes, np.array(["a", "b", "c"])[classes], scores)
    expected_indices = batched_nms(*map(torch.tensor, (boxes, scores, classes)), 0.5).numpy()
    assert apply_nms(detections, 0.5).scores.tolist() == scores[expected_indices].tolist()
    assert compute_iou(boxes, boxes) == pytest.approx(box_iou(*[torch.tensor(boxes)] * 2).numpy())


def test_fuse_boxes_averages_boxes_and_scores_over_passes():
    first = Detections.from_columns([[0, 0, 20, 20], [50, 50, 60, 60]], ["a", "a"], [0.8, 0.6])
    second = Detections.from_columns([[2, 0, 22, 20], [0, 0, 20, 20]], ["a", "b"], [0.8, 0.2])
    fused = fuse_boxes([first, second])
    assert fused.labels.tolist() == ["a", "a", "b"]
    assert fused.scores == pytest.approx([0.8, 0.3, 0.1])
    assert fused.boxes[0] == pytest.approx([1, 0, 21, 20])


def test_fuse_boxes_suppresses_outlier_duplicate():
    boxes = [[0, 0, 20, 20], [4, 0, 24, 20], [8, 0, 28, 20]]
    assert fuse_boxes(
        [Detections.from_columns(boxes, ["a"] * 3, [0.9, 0.8, 0.01])]
    ).scores.tolist() == [0.9]


def test_nms_and_fusion_accept_empty_input():
    assert (
        len(apply_nms(Detections.from_columns()))
        == len(fuse_boxes([Detections.from_columns()]))
        == 0
    )
