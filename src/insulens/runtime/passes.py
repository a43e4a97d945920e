"""A network's forward pass on one view, and the merging of several passes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from insulens.core.boxes import Floats, Rect, clip_boxes, compute_sizes, convert_to_rect
from insulens.core.detections import MIN_SCORE, Detections
from insulens.core.model_card import ModelCard
from insulens.core.nms import apply_nms, fuse_boxes
from insulens.core.view import Frame, View
from insulens.runtime.backends.protocol import Backend
from insulens.runtime.inference_result import MAX_DETECTIONS
from insulens.runtime.tile_merging import merge_tile_detections

_PRE_NMS_TOP_K = 3000


@dataclass(frozen=True, slots=True, eq=False)
class ForwardPass:
    """The postprocessed network output for one view."""

    view: View
    visible_rect: Rect
    """`view.source`, clipped to the photo."""
    detections: Detections
    """In photo pixels."""
    is_truncated: bool
    """Whether a top-k limit dropped a detection that reaches a class threshold."""
    features: Floats | None
    """A C×h×w feature map that spans the canvas."""

    def pool_embedding(self, box: Floats) -> Floats | None:
        """Pool `features` over `box`, which is in photo pixels.

        Returns:
            The C means and C standard deviations as one L2-normalized vector, or None if the pass
            has no features.
        """
        if self.features is None:
            return None
        channel_count, height, width = self.features.shape
        strides = np.tile(np.divide(self.view.canvas, (width, height)), 2)
        grid_box = clip_boxes(self.view.to_canvas(box) / strides, (0, 0, width - 0.5, height - 0.5))
        x1, y1, x2, y2 = grid_box.astype(int)
        box_features = self.features[:, y1 : y2 + 1, x1 : x2 + 1].reshape(channel_count, -1)
        embedding = np.concatenate([box_features.mean(axis=1), box_features.std(axis=1)])
        return embedding / max(np.linalg.norm(embedding), 1e-12)


def run_forward_pass(
    backend: Backend, frame: Frame, view: View, ignored_classes: Collection[str] = ()
) -> ForwardPass:
    """Run `backend` on `view` of `frame`, drop `ignored_classes` and suppress duplicate boxes."""
    card = backend.card
    boxes, scores, features = backend(view.render(frame))
    anchor_indices, class_ids = np.divmod(np.flatnonzero(scores >= MIN_SCORE), scores.shape[1])
    keep_mask = np.array([name not in ignored_classes for name in card.classes])[class_ids]
    anchor_indices, class_ids = anchor_indices[keep_mask], class_ids[keep_mask]
    detections = Detections.from_columns(
        view.to_source(boxes[anchor_indices]),
        np.array(card.classes)[class_ids],
        scores[anchor_indices, class_ids],
    )
    detections, truncated_before_nms = keep_top_k(detections, card, _PRE_NMS_TOP_K)
    visible_rect = convert_to_rect(clip_boxes(np.array(view.source), frame.rect))
    detections = detections.with_boxes(clip_boxes(detections.boxes, visible_rect))
    detections = detections[compute_sizes(detections.boxes).min(axis=1) > 0.05]
    if card.suppression == "vote":
        detections = fuse_boxes([detections])
    elif card.suppression == "nms":
        detections = apply_nms(detections)
    detections, truncated_after_nms = keep_top_k(detections.sort_by_score(), card)
    is_truncated = truncated_before_nms or truncated_after_nms
    return ForwardPass(view, visible_rect, detections, is_truncated, features)


def merge_passes(
    tta_passes: Sequence[Sequence[ForwardPass]], frame: Frame, card: ModelCard
) -> Detections:
    """Merge forward passes into one box for each object.

    Args:
        tta_passes: For each test-time augmentation, the passes that together cover the region.
        frame: The photo that the passes ran on.
        card: Its `suppression` selects box fusion or NMS.
    """
    tta_detections = [
        merge_tile_detections([(tile.detections, tile.visible_rect) for tile in tiles], frame.rect)
        for tiles in tta_passes
    ]
    if card.suppression == "vote":
        return fuse_boxes(tta_detections)
    return apply_nms(Detections.concatenate(tta_detections), 0.5)


def keep_top_k(
    detections: Detections, card: ModelCard, max_count: int = MAX_DETECTIONS
) -> tuple[Detections, bool]:
    """Keep the `max_count` highest-scoring `detections`.

    Returns:
        Those detections, and whether a dropped one reaches the lowest threshold in `card`.
    """
    if len(detections) <= max_count:
        return detections, False
    detections = detections.sort_by_score()
    min_threshold = min(map(card.get_threshold, card.classes))
    return detections[:max_count], bool(detections.scores[max_count] >= min_threshold)
