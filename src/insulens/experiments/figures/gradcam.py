"""Grad-CAM (Selvaraju et al. 2017) on the three input feature maps of the head."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from insulens.core.boxes import Floats, clip_boxes, compute_iou
from insulens.core.detections import Detections
from insulens.core.view import Frame, View
from insulens.nn.head import decode_boxes
from insulens.nn.network import Network, normalize_canvases

_ANCHOR_MATCH_IOU = 0.45


class Heatmap(NamedTuple):
    """The Grad-CAM result for one view."""

    view: View
    values: Floats
    """H×W, from 0 to 1, in the coordinates of `view.canvas`."""
    detection_indices: list[int]
    """The indices of the detections that match an anchor in this view."""


def compute_grad_cam(
    network: Network, classes: tuple[str, ...], frame: Frame, view: View, detections: Detections
) -> Heatmap:
    """Compute the Grad-CAM heatmap of the summed class logits of `detections`.

    Args:
        network: The network that produced `detections`, in evaluation mode.
        classes: The class names of `network`.
        frame: The photo.
        view: The view of `frame` on which to run `network`.
        detections: The detections to explain, in photo pixels.

    Returns:
        The heatmap, which is zero if no detection matches an anchor in `view`.
    """
    canvases = torch.tensor(view.render(frame))[None]
    heatmap_shape = view.canvas[::-1]
    with torch.no_grad():
        feature_maps = network.compute_head_inputs(network.backbone(normalize_canvases(canvases)))
    with torch.enable_grad():
        bins, logits, anchors, strides = network.head([x.requires_grad_() for x in feature_maps])
        bounds = (0, 0, *view.canvas)
        anchor_boxes = clip_boxes(decode_boxes(bins.detach(), anchors, strides)[0].numpy(), bounds)
        # Detections have no anchor index, so use the highest logit among the overlapping anchors.
        detection_boxes = clip_boxes(view.to_canvas(detections.boxes), bounds)
        is_match = compute_iou(detection_boxes, anchor_boxes) > _ANCHOR_MATCH_IOU
        indices = np.flatnonzero(is_match.any(axis=1)).tolist()
        if not indices:
            return Heatmap(view, np.zeros(heatmap_shape, np.float32), indices)
        class_logits = logits[0].T[[classes.index(label) for label in detections.labels[indices]]]
        logit_sum = class_logits.where(torch.tensor(is_match[indices]), -torch.inf).amax(1).sum()
        gradients = torch.autograd.grad(logit_sum, feature_maps)
    level_maps = (
        (gradient.mean((2, 3), keepdim=True) * x.detach()).sum(1, keepdim=True).relu()
        for gradient, x in zip(gradients, feature_maps, strict=True)
    )
    upsampled_maps = [F.interpolate(x, heatmap_shape, mode="bilinear") for x in level_maps]
    values = torch.cat(upsampled_maps).sum(0)[0]
    return Heatmap(view, (values / values.max().clamp(min=1e-20)).numpy(), indices)
