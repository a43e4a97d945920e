"""The three inference modes: whole, tiles and zoom."""

from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from insulens.core.boxes import (
    Floats,
    compute_centers,
    estimate_thickness,
)
from insulens.core.detections import Detections
from insulens.core.model_card import ModelCard
from insulens.core.view import Frame, View
from insulens.runtime.backends.protocol import Backend, CascadeBackend
from insulens.runtime.inference_result import InferenceResult, InsulatorRegion
from insulens.runtime.passes import ForwardPass, merge_passes, run_forward_pass
from insulens.runtime.postprocessing import (
    build_inference_result,
    build_insulator_region,
    calibrate_scores,
)
from insulens.runtime.refinement import refine_defects
from insulens.runtime.string_search import (
    run_letterbox_pass,
    search_overview,
    search_small_strings,
    select_zoom_candidates,
)
from insulens.runtime.view_planning import plan_tiles, plan_zooms


class TtaPolicy(NamedTuple):
    """Test-time augmentation (TTA) for one insulator string.

    If a defect in the first pass scores at least `min_score`, run up to `max_pass_count` passes in
    total on that string. None runs one pass for each entry of `card.sizes.zooms`.
    """

    min_score: float
    max_pass_count: int | None


class _ZoomResult(NamedTuple):
    detections: Detections
    regions: list[InsulatorRegion]
    passes: list[ForwardPass]


FULL_TTA = TtaPolicy(min_score=0.005, max_pass_count=None)
REDUCED_TTA = TtaPolicy(min_score=0.08, max_pass_count=2)
"""Bounds the latency on photos with many strings. The second pass gains the most accuracy."""
MAX_ZOOMED_STRINGS = 48
_MAX_STRINGS_FOR_FULL_TTA = 2
_HIGH_RESOLUTION_THICKNESS = 64
"""The thickness, in canvas pixels, from which a downscaled string counts as high resolution."""


def infer_whole(backend: Backend, frame: Frame) -> InferenceResult:
    """Run `backend` once on the letterboxed `frame`."""
    card = backend.card
    overview = run_letterbox_pass(backend, frame, card.sizes.whole)
    scale = np.diag(overview.view.matrix)[:2].min()
    proposals = select_zoom_candidates(overview.detections, card, card.string_classes)
    regions = []
    for box, score in zip(proposals.boxes, proposals.scores, strict=True):
        canvas_thickness = scale * estimate_thickness(box)
        is_high_resolution = bool(scale >= 1 or canvas_thickness >= _HIGH_RESOLUTION_THICKNESS)
        regions.append(build_insulator_region(box, score, overview, card, is_high_resolution))
    return build_inference_result(overview.detections, regions, [overview], [], card)


def infer_tiles(backend: Backend, frame: Frame) -> InferenceResult:
    """Run `backend` on the letterboxed `frame` and on tiles that cover it at full resolution."""
    card = backend.card
    overview = run_letterbox_pass(backend, frame, card.sizes.whole)
    tile_passes = [
        replace(run_forward_pass(backend, frame, view), features=None)
        for view in plan_tiles(backend, frame)
        if view != overview.view
    ]
    detections = merge_passes([[overview, *tile_passes]], frame, card)
    proposals = select_zoom_candidates(detections, card, card.string_classes)
    regions = []
    for box, score in zip(proposals.boxes, proposals.scores, strict=True):
        # The embeddings in `card.ood_reference` come from zoom crops, so this one must too.
        view = next(plan_zooms(backend, frame, box))[0]
        feature_pass = run_forward_pass(backend, frame, view) if card.ood_reference else overview
        regions.append(
            build_insulator_region(box, score, feature_pass, card, is_high_resolution=True)
        )
    detections = _refine_detections(backend, frame, detections, proposals.boxes)
    return build_inference_result(detections, regions, [overview], tile_passes, card)


def infer_zoom(
    backend: Backend, frame: Frame, proposal_backend: Backend | None = None
) -> InferenceResult:
    """Detect insulator strings in an overview of `frame`, then run `backend` on a crop of each.

    If no defect is found, a finer search follows, because the photo may then be reported as clear.
    `proposal_backend` runs the searches; the default is `backend`.
    """
    card, proposal_backend = backend.card, proposal_backend or backend
    proposal_card = proposal_backend.card
    string_classes = proposal_card.get_classes_with_role("string") or proposal_card.classes
    overview_detections, overviews = search_overview(proposal_backend, frame, string_classes)
    proposals = select_zoom_candidates(overview_detections, proposal_card, string_classes)
    zoomed = _zoom_strings(
        backend, frame, overview_detections, proposals, string_classes, MAX_ZOOMED_STRINGS
    )
    if not _has_defect(zoomed.detections, card) and len(proposals) < MAX_ZOOMED_STRINGS:
        small_strings = search_small_strings(
            proposal_backend, frame, string_classes, overviews[-1].view, proposals.boxes
        )
        if len(small_strings):
            max_count = MAX_ZOOMED_STRINGS - len(proposals)
            extra = _zoom_strings(
                backend, frame, small_strings, small_strings, string_classes, max_count
            )
            zoomed = _ZoomResult(
                Detections.concatenate([zoomed.detections, extra.detections]),
                zoomed.regions + extra.regions,
                zoomed.passes + extra.passes,
            )
    detections, regions, passes = zoomed
    result = build_inference_result(detections, regions, overviews, passes, card)
    if len(regions) > MAX_ZOOMED_STRINGS:
        message = f"only {MAX_ZOOMED_STRINGS} of {len(regions)} strings were examined"
        return replace(result, exceeded_limits=(*result.exceeded_limits, message))
    return result


def _has_defect(detections: Detections, card: ModelCard) -> bool:
    defects = detections[detections.get_label_mask(card.get_classes_with_role("defect"))]
    thresholds = [card.get_threshold(label) for label in defects.labels.tolist()]
    return bool((calibrate_scores(defects, card).scores >= thresholds).any())


def _refine_detections(
    backend: Backend, frame: Frame, detections: Detections, string_boxes: Floats
) -> Detections:
    if isinstance(backend, CascadeBackend) and backend.refiner:
        return refine_defects(backend.refiner, frame, detections, string_boxes, backend.card)
    return detections


def _zoom_strings(
    backend: Backend,
    frame: Frame,
    overview_detections: Detections,
    proposals: Detections,
    string_classes: tuple[str, ...],
    max_count: int,
) -> _ZoomResult:
    """Run `backend` on the first `max_count` `proposals`, and merge `overview_detections`."""
    card = backend.card
    policy = FULL_TTA if len(proposals) <= _MAX_STRINGS_FOR_FULL_TTA else REDUCED_TTA
    passes_by_string = [
        _run_tta_passes(backend, frame, box, string_classes, policy)
        for box in proposals.boxes[:max_count]
    ]
    tta_passes = [list(chain(*passes)) for passes in zip_longest(*passes_by_string, fillvalue=())]
    if not tta_passes:
        tta_passes = [[run_letterbox_pass(backend, frame, card.sizes.whole, string_classes)]]
    zoom_detections = merge_passes(tta_passes, frame, card)

    # Only the overview covers the area outside the crops, so its defects there are kept.
    centers = compute_centers(overview_detections.boxes)[:, None]
    crop_rects = np.array([forward_pass.visible_rect for forward_pass in tta_passes[0]])
    is_in_crop = ((centers >= crop_rects[:, :2]) & (centers <= crop_rects[:, 2:])).all(2).any(1)
    keep_mask = overview_detections.get_label_mask(string_classes) | ~is_in_crop
    keep_mask &= overview_detections.get_label_mask(card.classes)
    detections = Detections.concatenate([zoom_detections, overview_detections[keep_mask]])

    first_passes: list[ForwardPass | None] = [passes[0][0] for passes in passes_by_string]
    first_passes += [None] * (len(proposals) - len(first_passes))
    regions = [
        build_insulator_region(box, score, first_pass, card, first_pass is not None)
        for box, score, first_pass in zip(
            proposals.boxes, proposals.scores, first_passes, strict=True
        )
    ]
    detections = _refine_detections(backend, frame, detections, proposals.boxes)
    return _ZoomResult(detections, regions, list(chain(*tta_passes)))


def _run_tta_passes(
    backend: Backend,
    frame: Frame,
    string_box: Floats,
    string_classes: tuple[str, ...],
    policy: TtaPolicy,
) -> list[list[ForwardPass]]:
    """Return the forward passes of each TTA pass. Most strings are healthy and exit after one."""

    def run_views(views: list[View]) -> list[ForwardPass]:
        return [run_forward_pass(backend, frame, view, string_classes) for view in views]

    first_passes = run_views(next(plan_zooms(backend, frame, string_box)))
    detections = Detections.concatenate(forward_pass.detections for forward_pass in first_passes)
    candidate_boxes = detections.boxes[detections.scores >= policy.min_score]
    if not len(candidate_boxes):
        return [first_passes]
    tta_views = plan_zooms(backend, frame, string_box, candidate_boxes)
    return [first_passes, *map(run_views, islice(tta_views, 1, policy.max_pass_count))]
