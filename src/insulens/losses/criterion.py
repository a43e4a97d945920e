"""The training loss: box regression, classification and distribution focal loss (DFL)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from insulens.config.spec import LossSpec
from insulens.losses.assigner import TOP_K, assign_targets, compute_inside_mask
from insulens.losses.boxes import BoxLoss
from insulens.nn.head import BIN_COUNT, Prediction, decode_boxes


class Criterion(nn.Module):
    """The detection loss, with the box loss and the gains that `spec` selects."""

    def __init__(self, spec: LossSpec) -> None:
        super().__init__()
        self.spec = spec
        self.box_loss = BoxLoss(spec)

    def forward(
        self, prediction: Prediction, target_boxes: Tensor, class_ids: Tensor, is_ignored: Tensor
    ) -> Tensor:
        """Compute the loss of one batch in float32.

        Args:
            prediction: The network's output for N canvases.
            target_boxes: N×G×4 xyxy boxes in canvas pixels, with G ≥ 1.
            class_ids: N×G class indices, -1 for padding.
            is_ignored: N×G, True for a box that gets no anchors. Inside it, the logits of its
                class contribute no loss, unless another target of that class is assigned there.

        Returns:
            The box, class and DFL terms, multiplied by their gains, with shape (3,).
        """
        # Half precision would shift a decoded box by several pixels.
        with torch.autocast("cuda" if target_boxes.is_cuda else "cpu", enabled=False):
            return self._compute_terms(prediction, target_boxes, class_ids, is_ignored)

    def _compute_terms(
        self, prediction: Prediction, target_boxes: Tensor, class_ids: Tensor, is_ignored: Tensor
    ) -> Tensor:
        bins, logits, anchors, strides, _ = prediction
        logits = logits.float()
        target_indices, is_positive, weights = assign_targets(
            decode_boxes(bins.detach(), anchors, strides),
            logits.detach().sigmoid(),
            anchors,
            target_boxes,
            class_ids.masked_fill(is_ignored, -1),
            self.spec.widen_small,
        )
        assigned_class_ids = class_ids.clamp(min=0).gather(1, target_indices)[..., None]
        target_scores = torch.zeros_like(logits).scatter_(2, assigned_class_ids, weights[..., None])
        ignore_mask = _compute_ignore_mask(prediction, target_boxes, class_ids, is_ignored)
        loss_mask = ~ignore_mask | (target_scores > 0)
        class_loss = F.binary_cross_entropy_with_logits(
            logits, target_scores, loss_mask.float(), reduction="sum"
        )

        # The box terms need only the positive anchors. An upper bound keeps the shapes static.
        max_positive_count = min(TOP_K * target_boxes.shape[1], len(anchors))
        anchor_indices = is_positive.float().topk(max_positive_count).indices
        image_indices = torch.arange(len(anchor_indices), device=anchor_indices.device)[:, None]
        selection = image_indices, anchor_indices
        anchors, strides = anchors[anchor_indices], strides[anchor_indices]
        bins, box_weights = bins[selection].float(), weights[selection]
        targets = target_boxes[image_indices, target_indices[selection]]
        boxes = decode_boxes(bins, anchors, strides)
        box_losses = self.box_loss(boxes / strides, targets / strides, is_positive[selection])
        distances = torch.cat([anchors - targets[..., :2], targets[..., 2:] - anchors], -1)
        dfl_losses = distribution_focal_loss(bins, distances / strides)
        terms = [
            self.spec.box_gain * (box_weights * box_losses).sum(),
            self.spec.class_gain * class_loss,
            self.spec.dfl_gain * (box_weights * dfl_losses).sum(),
        ]
        return torch.stack(terms) / weights.sum().clamp(min=1)


def distribution_focal_loss(bins: Tensor, distances: Tensor) -> Tensor:
    """Compute the cross-entropy with the two bins adjacent to each distance (Li et al. 2020).

    Args:
        bins: …×4×16 logits of the distances to the four box sides.
        distances: …×4 target distances, in strides.

    Returns:
        The mean over the four sides, of shape ….
    """
    bin_values = torch.arange(BIN_COUNT, device=bins.device)
    offsets = distances.clamp(0, BIN_COUNT - 1.01)[..., None] - bin_values
    target_probabilities = (1 - offsets.abs()).clamp(min=0)
    return -(target_probabilities * bins.log_softmax(-1)).sum(-1).mean(-1)


def _compute_ignore_mask(
    prediction: Prediction, target_boxes: Tensor, class_ids: Tensor, is_ignored: Tensor
) -> Tensor:
    """Return an N×A×C mask that is True where an anchor is inside an ignored box of that class."""
    all_class_ids = torch.arange(prediction.logits.shape[2], device=class_ids.device)
    ignored_classes = (class_ids[..., None] == all_class_ids) & is_ignored[..., None]
    is_inside = compute_inside_mask(prediction.anchors, target_boxes)
    return is_inside.transpose(1, 2).float() @ ignored_classes.float() > 0
