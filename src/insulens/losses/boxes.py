"""Box regression losses.

Each loss takes predicted `boxes` and `targets` as broadcastable …×4 xyxy tensors in the same unit,
and returns one value for each pair, of shape …. No loss depends on the unit or on the origin.
"""

import math

import numpy as np
import torch
from torch import Tensor, distributed, nn

from insulens.config.spec import Beta, LossSpec

EPS = 1e-7
_RUNNING_MEAN_MOMENTUM = 0.01
_BETA_EXPONENTS = {"iou": 1, "iou-squared": 2, "iou-root": 0.5}


def iou_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """Return 1 - IoU, from 0 to 1, for each pair of …×4 xyxy `boxes` and `targets`."""
    intersection, union = _compute_intersection_and_union(boxes, targets)
    return 1 - intersection / (union + EPS)


def giou_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """Return the generalized IoU loss (Rezatofighi et al. 2019) of …×4 `boxes` and `targets`."""
    enclosing_area = _compute_area(_compute_enclosing_size(boxes, targets))
    _, union = _compute_intersection_and_union(boxes, targets)
    return iou_loss(boxes, targets) + (enclosing_area - union) / (enclosing_area + EPS)


def ciou_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """Return the complete IoU loss (Zheng et al. 2020) of …×4 `boxes` and `targets`."""
    loss = iou_loss(boxes, targets)
    angle_difference = _compute_aspect_angle(targets) - _compute_aspect_angle(boxes)
    aspect_penalty = 4 / math.pi**2 * angle_difference**2
    aspect_weight = (aspect_penalty / (loss + aspect_penalty + EPS)).detach()
    squared_distance = _compute_squared_center_distance(boxes, targets)
    distance_penalty = squared_distance / _compute_squared_diagonal(boxes, targets)
    return loss + distance_penalty + aspect_weight * aspect_penalty


def mpdiou_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """Return LID-YOLO's minimum point distance IoU loss of …×4 `boxes` and `targets`.

    The corner distances are normalized by the diagonal of the enclosing box, not of the image.
    """
    loss = iou_loss(boxes, targets)
    return loss + (boxes - targets).square().sum(-1) / _compute_squared_diagonal(boxes, targets)


def nwd_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """Return LID-YOLO's normalized Wasserstein distance loss of …×4 `boxes` and `targets`.

    The loss is W² / (target area + W²), where W is the Wasserstein distance of the boxes.
    """
    center_term = _compute_squared_center_distance(boxes, targets)
    size_term = (_compute_size(boxes) - _compute_size(targets)).square().sum(-1) / 4
    squared_distance = center_term + size_term
    return squared_distance / (_compute_area(_compute_size(targets)) + squared_distance + EPS)


def nwd_mpdiou_loss(boxes: Tensor, targets: Tensor, beta_function: Beta = "iou") -> Tensor:
    """Compute LID-YOLO's loss, β · MPDIoU + (1 - β) · NWD.

    Args:
        boxes: …×4 predicted xyxy boxes.
        targets: …×4 target xyxy boxes, in the same unit.
        beta_function: Selects β: the IoU, its square, its square root, or 0.5.

    Returns:
        The loss of each pair, of shape ….
    """
    # β is detached, because its gradient would reward a lower IoU.
    iou = (1 - iou_loss(boxes, targets)).detach().clamp(min=0)
    beta = 0.5 if beta_function == "half" else iou ** _BETA_EXPONENTS[beta_function]
    return beta * mpdiou_loss(boxes, targets) + (1 - beta) * nwd_loss(boxes, targets)


def wiou_v1_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """Return the Wise-IoU v1 loss (Tong et al. 2023) of …×4 `boxes` and `targets`."""
    squared_distance = _compute_squared_center_distance(boxes, targets)
    squared_diagonal = _compute_squared_diagonal(boxes, targets).detach()
    return (squared_distance / squared_diagonal).exp() * iou_loss(boxes, targets)


def compute_wiou_gain[Array: (Tensor, np.ndarray)](
    outlier_degree: Array, alpha: float, delta: float
) -> Array:
    """Compute the gradient gain of Wise-IoU v3.

    Args:
        outlier_degree: Each box's IoU loss divided by the running mean of the IoU loss.
        alpha: The gain is highest at an outlier degree of 1 / ln(alpha).
        delta: The outlier degree at which the gain is 1.

    Returns:
        The gains, with the shape of `outlier_degree`.
    """
    return outlier_degree / delta * alpha ** (delta - outlier_degree)


_STATELESS_LOSSES = {
    "iou": iou_loss,
    "giou": giou_loss,
    "ciou": ciou_loss,
    "mpdiou": mpdiou_loss,
    "nwd": nwd_loss,
    "wiou-v1": wiou_v1_loss,
}


class BoxLoss(nn.Module):
    """The box regression loss that `spec.box` selects, without reduction."""

    mean: Tensor
    """The running mean of the IoU loss, for `wiou-v3` and `focal-wiou`. It is a checkpoint key."""

    def __init__(self, spec: LossSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("mean", torch.tensor(1.0))

    def forward(self, boxes: Tensor, targets: Tensor, is_valid: Tensor | None = None) -> Tensor:
        """Compute the loss. In training mode, first update the running mean if the loss uses it.

        Args:
            boxes: …×4 predicted xyxy boxes.
            targets: …×4 target xyxy boxes, in the same unit.
            is_valid: A mask of shape …. False marks padding, which the running mean excludes.

        Returns:
            The loss of each pair, of shape …, in at least float32 precision.
        """
        spec, dtype = self.spec, torch.promote_types(boxes.dtype, torch.float32)
        boxes, targets = boxes.to(dtype), targets.to(dtype)
        if spec.box in _STATELESS_LOSSES:
            return _STATELESS_LOSSES[spec.box](boxes, targets)
        if spec.box == "nwd-mpdiou":
            return nwd_mpdiou_loss(boxes, targets, spec.beta)
        iou_losses = iou_loss(boxes, targets).detach().clamp(min=0)
        if self.training:
            weights = torch.ones_like(iou_losses) if is_valid is None else is_valid.to(dtype)
            self._update_running_mean(iou_losses, weights)
        outlier_degree = iou_losses / self.mean
        if spec.box == "wiou-v3":
            gain = compute_wiou_gain(outlier_degree, spec.alpha, spec.delta)
        else:
            gain = compute_wiou_gain(outlier_degree, spec.alpha, 1) * iou_losses**spec.focus
        return gain * wiou_v1_loss(boxes, targets)

    def _update_running_mean(self, losses: Tensor, weights: Tensor) -> None:
        sums = torch.stack([(losses * weights).sum(), weights.sum()])
        if distributed.is_initialized():
            distributed.all_reduce(sums)
        loss_sum, box_count = sums
        batch_mean = loss_sum / box_count.clamp(min=1)
        # A branch on `box_count` would synchronize with the GPU.
        self.mean += _RUNNING_MEAN_MOMENTUM * (box_count > 0) * (batch_mean - self.mean)


def _compute_size(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def _compute_area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def _compute_aspect_angle(boxes: Tensor) -> Tensor:
    width, height = _compute_size(boxes).unbind(-1)
    return torch.atan2(width, height + EPS)


def _compute_intersection_and_union(boxes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the areas of the intersection and of the union."""
    bottom_right = torch.minimum(boxes[..., 2:], targets[..., 2:])
    top_left = torch.maximum(boxes[..., :2], targets[..., :2])
    intersection = _compute_area((bottom_right - top_left).clamp(min=0))
    area_sum = _compute_area(_compute_size(boxes)) + _compute_area(_compute_size(targets))
    return intersection, area_sum - intersection


def _compute_enclosing_size(boxes: Tensor, targets: Tensor) -> Tensor:
    """Return the width and height of the smallest box that encloses both boxes."""
    bottom_right = torch.maximum(boxes[..., 2:], targets[..., 2:])
    return bottom_right - torch.minimum(boxes[..., :2], targets[..., :2])


def _compute_squared_diagonal(boxes: Tensor, targets: Tensor) -> Tensor:
    """Return the squared diagonal of the enclosing box, plus `EPS`."""
    return _compute_enclosing_size(boxes, targets).square().sum(-1) + EPS


def _compute_squared_center_distance(boxes: Tensor, targets: Tensor) -> Tensor:
    corner_offsets = boxes - targets
    return (corner_offsets[..., :2] + corner_offsets[..., 2:]).square().sum(-1) / 4
