"""The final steps of every inference mode, which build the `InferenceResult`."""

from dataclasses import replace

import numpy as np

from insulens.core.boxes import Floats, convert_to_rect, estimate_thickness
from insulens.core.detections import MIN_SCORE, Detections
from insulens.core.model_card import ModelCard
from insulens.core.nms import apply_nms
from insulens.runtime.inference_result import MAX_DETECTIONS, InferenceResult, InsulatorRegion
from insulens.runtime.passes import ForwardPass, keep_top_k

_DEFECT_NMS_IOU = 0.3
"""No two of the benchmark's 702 training defects reach this IoU. Slanted strings can."""


def build_insulator_region(
    box: Floats,
    score: float,
    forward_pass: ForwardPass | None,
    card: ModelCard,
    is_high_resolution: bool,
) -> InsulatorRegion:
    """Describe the string in `box`, with an embedding if `forward_pass` has features."""
    embedding = forward_pass.pool_embedding(box) if forward_pass else None
    in_distribution = None
    if card.ood_reference and embedding is not None:
        in_distribution = card.ood_reference.is_in_distribution(embedding)
    return InsulatorRegion(
        convert_to_rect(box),
        float(score),
        float(estimate_thickness(box)),
        is_high_resolution,
        in_distribution,
        embedding,
    )


def calibrate_scores(detections: Detections, card: ModelCard) -> Detections:
    """Apply `card.score_calibration`. The order of the scores within a class is preserved."""
    if not card.score_calibration:
        return detections
    scores = detections.scores.copy()
    for label, (slope, intercept) in card.score_calibration.items():
        mask = detections.labels == label
        odds = np.exp(intercept) * (scores[mask] / np.maximum(1 - scores[mask], 1e-6)) ** slope
        scores[mask] = odds / (1 + odds)
    return replace(detections, scores=scores)


def build_inference_result(
    detections: Detections,
    regions: list[InsulatorRegion],
    overview_passes: list[ForwardPass],
    detail_passes: list[ForwardPass],
    card: ModelCard,
) -> InferenceResult:
    """Calibrate, filter, deduplicate, sort and round `detections`, and record the passes' views."""
    detections = calibrate_scores(detections, card)
    detections = detections[detections.scores >= MIN_SCORE]
    if card.suppression == "vote":
        # A defect has no sharp boundary, so its boxes can differ too much for box fusion.
        is_defect = detections.get_label_mask(card.get_classes_with_role("defect"))
        defects = apply_nms(detections[is_defect], _DEFECT_NMS_IOU)
        detections = Detections.concatenate([detections[~is_defect], defects])
    detections, is_truncated = keep_top_k(detections.sort_by_score(), card)
    is_truncated |= any(
        forward_pass.is_truncated for forward_pass in overview_passes + detail_passes
    )
    return InferenceResult(
        Detections(detections.boxes.round(2), detections.labels, detections.scores.round(5)),
        regions,
        (f"only the best {MAX_DETECTIONS} detections were kept",) if is_truncated else (),
        [forward_pass.view for forward_pass in overview_passes],
        [forward_pass.view for forward_pass in detail_passes],
    )
