"""The last stage of the cascade: a larger network rescores small crops around candidate defects."""

import numpy as np

from insulens.core.boxes import (
    Floats,
    compute_centers,
    compute_ioa,
    compute_sizes,
    convert_to_rect,
)
from insulens.core.detections import Detections
from insulens.core.model_card import ModelCard
from insulens.core.nms import fuse_boxes
from insulens.core.view import Frame, View, compute_zoom_scale
from insulens.runtime.backends.protocol import Backend
from insulens.runtime.passes import run_forward_pass
from insulens.runtime.view_planning import build_crop_view

MIN_CANDIDATE_SCORE = 0.02
MAX_CROP_COUNT = 8
_CROP_SIZE = 160
"""The minimum side of a crop, in canvas pixels."""
_BORDER = 12
"""A box that is closer to the crop's border, in canvas pixels, may be cut off."""
_DEFECT_SIZE_RANGE = 44, 112
"""The scale keeps a candidate's long side in this range, in canvas pixels."""
_MAX_SCALE = 4
_REFINER_VOTES = 2
"""The weight of the refiner relative to the first network."""


def refine_defects(
    refiner: Backend, frame: Frame, detections: Detections, string_boxes: Floats, card: ModelCard
) -> Detections:
    """Fuse the defects in `detections` with the detections of `refiner` around them.

    Args:
        refiner: A network with the classes of `card`.
        frame: The photo.
        detections: The first network's result, with uncalibrated scores.
        string_boxes: N×4 insulator strings, which determine the scales of the crops.
        card: The first network's card.

    Returns:
        `detections` with new scores and boxes. A defect beyond `MAX_CROP_COUNT` is unchanged.
    """
    defect_classes = card.get_classes_with_role("defect")
    is_defect = detections.get_label_mask(defect_classes)
    parts, pending = [detections[~is_defect]], detections[is_defect].sort_by_score()
    ignored_classes = set(card.classes) - set(defect_classes)
    covered_rects = np.zeros((0, 4))
    while len(pending) and pending.scores[0] >= MIN_CANDIDATE_SCORE:
        if len(covered_rects) == MAX_CROP_COUNT:
            break
        view = _plan_crop(pending.boxes[0], string_boxes, frame, refiner.card)
        refined = run_forward_pass(refiner, frame, view, ignored_classes).detections
        inner_rect = _compute_inner_rect(view, frame)
        is_covered = compute_ioa(pending.boxes, inner_rect[None])[:, 0] > 0.95
        is_covered[0] = True
        is_new = compute_ioa(refined.boxes, inner_rect[None])[:, 0] > 0.7
        is_new &= ~(compute_ioa(refined.boxes, covered_rects) > 0.95).any(axis=1)
        parts.append(fuse_boxes([pending[is_covered], *[refined[is_new]] * _REFINER_VOTES]))
        pending, covered_rects = pending[~is_covered], np.vstack([covered_rects, inner_rect])
    return Detections.concatenate([*parts, pending])


def _plan_crop(box: Floats, string_boxes: Floats, frame: Frame, card: ModelCard) -> View:
    """Return a view that is centered on `box`, near the zoom scale of the string around it."""
    size = compute_sizes(box)
    min_scale, max_scale = np.divide(_DEFECT_SIZE_RANGE, max(float(size.max()), 1))
    parents = string_boxes[compute_ioa(box[None], string_boxes)[0] > 0.3]
    scale = min_scale
    if len(parents) and card.sizes.zooms:
        scale = compute_zoom_scale(parents[0], float(np.median(card.sizes.zooms)))
    scale = min(float(np.clip(scale, min_scale, max_scale)), _MAX_SCALE)
    half_side, center = _CROP_SIZE / scale / 2, compute_centers(box)
    rect = convert_to_rect(np.concatenate([center - half_side, center + half_side]))
    return build_crop_view(rect, scale, frame, normalize_contrast=card.contrast_normalized)


def _compute_inner_rect(view: View, frame: Frame) -> Floats:
    """Return `view.source` without `_BORDER`, except on the sides that are the photo's border."""
    rect, directions = np.array(view.source), np.array([1, 1, -1, -1])
    is_interior = (rect - frame.rect) * directions > 1
    return rect + is_interior * directions * _BORDER / view.matrix[0, 0]
