"""Task-aligned assignment of target boxes to anchors (Feng et al. 2021).

Tensor shapes depend only on the input shapes, so no operation synchronizes with a GPU.
N is the batch size, A the anchor count, G the padded target count and C the class count.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from insulens.losses.boxes import ciou_loss

TOP_K = 10
"""The number of anchors that each target box selects."""
_MIN_TARGET_SIDE = 16
"""The side, in canvas pixels, to which `widen_small` enlarges a smaller target box."""


class Assignment(NamedTuple):
    """The result of `assign_targets`. Each field is N×A."""

    target_indices: Tensor
    """The index of each anchor's target box; valid only where `is_positive`."""
    is_positive: Tensor
    weights: Tensor
    """The classification target and the weight of the box losses; 0 for background."""


def compute_inside_mask(anchors: Tensor, boxes: Tensor, min_side: float = 0) -> Tensor:
    """Test whether each anchor is strictly inside each box.

    Args:
        anchors: A×2 anchor points, in canvas pixels.
        boxes: N×G×4 xyxy boxes, in canvas pixels.
        min_side: A shorter box side is enlarged to this length about the box center.

    Returns:
        An N×G×A boolean mask.
    """
    centers = (boxes[..., :2, None] + boxes[..., 2:, None]) / 2
    half_sizes = (boxes[..., 2:, None] - boxes[..., :2, None]).clamp(min=min_side) / 2
    is_inside = (anchors.T - centers).abs() < half_sizes
    return is_inside[:, :, 0] & is_inside[:, :, 1]


@torch.no_grad()
def assign_targets(
    boxes: Tensor,
    scores: Tensor,
    anchors: Tensor,
    target_boxes: Tensor,
    class_ids: Tensor,
    widen_small: bool,
) -> Assignment:
    """Assign to each target box the `TOP_K` anchors inside it with the highest alignment metric.

    The metric is `score**0.5 * CIoU**6`. An anchor that several targets select is assigned to the
    enclosing target with the highest CIoU.

    Args:
        boxes: N×A×4 predicted xyxy boxes, in canvas pixels.
        scores: N×A×C predicted class probabilities.
        anchors: A×2 anchor points, in canvas pixels.
        target_boxes: N×G×4 xyxy boxes, in canvas pixels.
        class_ids: N×G class indices. A target with a negative index gets no anchor.
        widen_small: Enlarge targets to at least 16 px when selecting candidate anchors.

    Returns:
        The target index, positive mask and weight of each anchor.
    """
    is_inside = compute_inside_mask(anchors, target_boxes, _MIN_TARGET_SIDE if widen_small else 0)
    is_candidate = (class_ids >= 0)[..., None] & is_inside

    overlaps = (1 - ciou_loss(boxes[:, None], target_boxes[:, :, None])).clamp(min=0)
    class_indices = class_ids.clamp(min=0)[..., None].expand_as(overlaps)
    alignments = scores.transpose(1, 2).gather(1, class_indices).sqrt() * overlaps**6

    top_indices = alignments.where(is_candidate, -1).topk(min(TOP_K, len(anchors))).indices
    is_selected = torch.zeros_like(is_candidate).scatter_(2, top_indices, True) & is_candidate
    selection_counts = is_selected.sum(1)
    max_overlap_indices = overlaps.where(is_candidate, -1).max(1).indices
    selected_indices = is_selected.byte().max(1).indices
    target_indices = torch.where(selection_counts > 1, max_overlap_indices, selected_indices)
    is_positive = selection_counts > 0

    is_assigned = torch.zeros_like(is_candidate)
    is_assigned.scatter_(1, target_indices[:, None], is_positive[:, None])
    alignments, overlaps = alignments * is_assigned, overlaps * is_assigned
    max_alignments = alignments.amax(2, keepdim=True)
    weights = alignments * overlaps.amax(2, keepdim=True) / (max_alignments + 1e-9)
    return Assignment(target_indices, is_positive, weights.sum(1))
