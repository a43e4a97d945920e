"""Compares the assignment and the total loss with loops over class_losses box and anchor."""

import math

import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import complete_box_iou_loss

from insulens.config.spec import LossSpec
from insulens.losses.assigner import assign_targets
from insulens.losses.criterion import Criterion
from insulens.nn.head import Prediction, decode_boxes

CLASS_COUNT, CANVAS_SIZE = 3, 96
CELLS = [
    ((column + 0.5) * stride, (row + 0.5) * stride, stride)
    for stride in (8, 16, 32)
    for row in range(CANVAS_SIZE // stride)
    for column in range(CANVAS_SIZE // stride)
]
ANCHORS, STRIDES = torch.tensor(CELLS).split(2, 1)


def generate_batch(seed):
    """Return overlapping, small, ignored and padding boxes, and an empty image."""
    torch.manual_seed(seed)
    bins = torch.randn(3, len(CELLS), 4, 16) - 0.4 * torch.arange(16)
    logits = torch.randn(3, len(CELLS), CLASS_COUNT) - 2
    corner, size = 30 * torch.rand(3, 6, 2), 20 + 45 * torch.rand(3, 6, 2)
    target_boxes = torch.cat([corner, corner + size], 2)
    target_boxes[0, 1] = target_boxes[0, 0] + 3
    target_boxes[0, 2] = torch.tensor([49.0, 45, 51, 50])
    labels = torch.tensor([[0, 1, 2, 0, 1, -1], [0, 2, 0, 2, -1, -1], [-1] * 6])
    is_ignored = torch.zeros_like(labels, dtype=torch.bool)
    is_ignored[[0, 1, 1], [4, 0, 3]] = True
    target_boxes[labels == -1] = 0
    features = torch.empty(0)
    return (
        Prediction(bins.requires_grad_(), logits.requires_grad_(), ANCHORS, STRIDES, features),
        target_boxes,
        labels,
        is_ignored,
    )


def contains_anchor(box, anchor, min_side=0):
    x1, y1, x2, y2 = box.tolist()
    x, y, _ = CELLS[anchor]
    half_width, half_height = max(x2 - x1, min_side) / 2, max(y2 - y1, min_side) / 2
    return abs(x - (x1 + x2) / 2) < half_width and abs(y - (y1 + y2) / 2) < half_height


def decode_reference(bins):
    left, top, right, bottom = (bins.softmax(2) * torch.arange(16)).sum(2).T * STRIDES.T
    x, y = ANCHORS.T
    return torch.stack([x - left, y - top, x + right, y + bottom], 1)


@torch.no_grad()
def assign_reference(boxes, scores, target_boxes, labels, widen_small):
    """Return each positive anchor's target and weight, and the number of anchor conflicts."""
    overlap, alignment, selections = {}, {}, {}
    for g, label in enumerate(labels.tolist()):
        cious = (1 - complete_box_iou_loss(boxes, target_boxes[g].expand_as(boxes))).tolist()
        candidates = [
            a
            for a in range(len(CELLS))
            if label >= 0 and contains_anchor(target_boxes[g], a, 16 * widen_small)
        ]
        for a in candidates:
            overlap[g, a] = max(cious[a], 0)
            alignment[g, a] = scores[a, label].item() ** 0.5 * overlap[g, a] ** 6
        for a in sorted(candidates, key=lambda a: -alignment[g, a])[:10]:
            selections.setdefault(a, []).append(g)
    assigned_targets = {
        a: gs[0] if len(gs) == 1 else max((u, g) for (g, b), u in overlap.items() if b == a)[1]
        for a, gs in selections.items()
    }
    positives = {}
    for a, g in assigned_targets.items():
        target_pairs = [(g, b) for b in assigned_targets if assigned_targets[b] == g]
        max_overlap, max_alignment = (
            max(overlap[p] for p in target_pairs),
            max(alignment[p] for p in target_pairs),
        )
        positives[a] = g, alignment[g, a] * max_overlap / (max_alignment + 1e-9)
    return positives, sum(len(gs) > 1 for gs in selections.values())


def compute_reference_terms(prediction, target_boxes, labels, is_ignored, widen_small):
    box = classes = dfl = total = 0
    for bins, logits, image_targets, class_ids, ignored in zip(
        *prediction[:2], target_boxes, labels, is_ignored, strict=True
    ):
        boxes = decode_reference(bins)
        targets, loss_weight = torch.zeros_like(logits), torch.ones_like(logits)
        for g in ignored.nonzero()[:, 0]:
            loss_weight[
                [a for a in range(len(CELLS)) if contains_anchor(image_targets[g], a)], class_ids[g]
            ] = 0
        active_ids = class_ids.masked_fill(ignored, -1)
        positives, _ = assign_reference(
            boxes, logits.sigmoid(), image_targets, active_ids, widen_small
        )
        for a, (g, q) in positives.items():
            x, y, stride = CELLS[a]
            if q > 0:
                targets[a, class_ids[g]], loss_weight[a, class_ids[g]] = q, 1
            total += q
            box += q * complete_box_iou_loss(boxes[a] / stride, image_targets[g] / stride)
            x1, y1, x2, y2 = image_targets[g].tolist()
            for log_p, side in zip(
                bins[a].log_softmax(1), (x - x1, y - y1, x2 - x, y2 - y), strict=True
            ):
                d = min(max(side / stride, 0), 14.99)
                i = math.floor(d)
                dfl += q * (-(i + 1 - d) * log_p[i] - (d - i) * log_p[i + 1]) / 4
        class_losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        classes += (class_losses * loss_weight).sum()
    return torch.stack([7.5 * box, 0.5 * classes, 1.5 * dfl]) / max(total, 1)


@pytest.mark.parametrize("widen_small", [True, False])
def test_assignment_matches_reference(widen_small):
    total_conflict_count = small_box_anchor_count = 0
    for seed in range(4):
        (bins, logits, *_), target_boxes, labels, is_ignored = generate_batch(seed)
        labels = labels.masked_fill(is_ignored, -1)
        boxes, scores = decode_boxes(bins, ANCHORS, STRIDES), logits.sigmoid()
        actual = assign_targets(boxes, scores, ANCHORS, target_boxes, labels, widen_small)
        for i in range(3):
            expected, conflict_count = assign_reference(
                boxes[i], scores[i], target_boxes[i], labels[i], widen_small
            )
            total_conflict_count += conflict_count
            weights = torch.zeros(len(CELLS))
            for anchor, (target_index, weight) in expected.items():
                weights[anchor] = weight
                assert weight == 0 or (
                    actual.is_positive[i, anchor]
                    and actual.target_indices[i, anchor] == target_index
                )
            torch.testing.assert_close(actual.weights[i], weights, atol=1e-5, rtol=1e-4)
        small_box_anchor_count += (actual.is_positive[0] & (actual.target_indices[0] == 2)).sum()
    assert total_conflict_count > 0
    assert (small_box_anchor_count > 0) == widen_small


@pytest.mark.parametrize(("seed", "widen_small"), [(0, True), (1, True), (2, False)])
def test_loss_and_gradients_match_reference(seed, widen_small):
    prediction, target_boxes, labels, is_ignored = generate_batch(seed)
    actual = Criterion(LossSpec(widen_small=widen_small))(
        prediction, target_boxes, labels, is_ignored
    )
    expected = compute_reference_terms(prediction, target_boxes, labels, is_ignored, widen_small)
    torch.testing.assert_close(actual, expected, atol=0, rtol=1e-4)
    gradients = [torch.autograd.grad(terms.sum(), prediction[:2]) for terms in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_ignored_box_masks_only_its_class_inside_it():
    prediction, *_ = generate_batch(0)
    target_boxes, labels = torch.tensor([[[0.0, 0, 40, 40]]] * 3), torch.tensor([[1]] * 3)
    Criterion(LossSpec())(
        prediction, target_boxes, labels, torch.ones(3, 1, dtype=torch.bool)
    ).sum().backward()
    expected = (ANCHORS < 40).all(1)[:, None] & (torch.arange(CLASS_COUNT) == 1)
    assert torch.equal(prediction.logits.grad[0] == 0, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_loss_uses_float32_under_mixed_precision(dtype):
    prediction, target_boxes, labels, is_ignored = generate_batch(0)
    bins, logits = prediction.bins.to(dtype), prediction.logits.to(dtype)
    spec = LossSpec(box="focal-wiou")
    with torch.autocast("cpu", dtype):
        actual = Criterion(spec)(
            prediction._replace(bins=bins, logits=logits), target_boxes, labels, is_ignored
        )
    reference_prediction = prediction._replace(bins=bins.float(), logits=logits.float())
    assert torch.equal(
        actual, Criterion(spec)(reference_prediction, target_boxes, labels, is_ignored)
    )


def test_running_mean_uses_only_positive_anchors():
    (prediction, target_boxes, labels, is_ignored), criterion = (
        generate_batch(0),
        Criterion(LossSpec(box="focal-wiou")),
    )
    criterion(prediction, target_boxes, torch.full_like(labels, -1), torch.zeros_like(is_ignored))
    assert criterion.box_loss.mean == 1
    # A target that equals the prediction of its only anchor.
    bins = torch.full((1, len(CELLS), 4, 16), -30.0)
    bins[..., :2] = 0
    reference_prediction = prediction._replace(bins=bins, logits=prediction.logits[:1])
    criterion = Criterion(LossSpec(box="focal-wiou", widen_small=False))
    criterion(
        reference_prediction,
        torch.tensor([[[0.0, 0, 8, 8]]]),
        torch.tensor([[0]]),
        torch.tensor([[False]]),
    )
    assert criterion.box_loss.mean.item() == pytest.approx(0.99)
