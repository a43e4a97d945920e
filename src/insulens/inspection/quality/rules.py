"""The conditions that a photo must meet to be reported as clear, and the reason for each failure.

benchmarks/quality_limits.py measures how recall decreases beyond each limit.
"""

from collections.abc import Container
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from insulens.core.boxes import compute_intersection_areas
from insulens.core.detections import Detections
from insulens.core.model_card import ModelCard
from insulens.core.view import Frame
from insulens.inspection.quality.metrics import QualityMetrics, measure_quality
from insulens.runtime.detector import Detector
from insulens.runtime.inference_result import InferenceResult, InsulatorRegion


class QualityLimits(msgspec.Struct, frozen=True, kw_only=True):
    """The thresholds of the conditions. Each `name=` is a key stored in inspection.sqlite."""

    min_thickness: float = msgspec.field(default=44, name="thinnest")
    """Thickness of an insulator string, in photo pixels."""
    min_brightness: float = msgspec.field(default=33, name="darkest")
    """The 98th percentile of a string's gray levels, from 0 to 255."""
    min_contrast: float = msgspec.field(default=0.15, name="least_contrast")
    """The range of a string's gray levels, as a fraction of its brightness."""
    max_blur: float = msgspec.field(default=0.012, name="most_blur")
    """The Gaussian σ of a string's edges, as a fraction of its thickness."""
    secondary_tolerance: float = msgspec.field(default=2.5, name="leeway")
    """Factor that relaxes `min_thickness` and `max_blur` for all but a photo's thickest string."""
    borderline_fraction: float = msgspec.field(default=0.25, name="doubt")
    """A detection is borderline from this fraction of its class threshold up to the threshold."""
    min_ap: float = msgspec.field(default=0.2, name="least_ap")
    """A model with a lower validation AP50 on any defect class cannot rule that defect out."""


class ReasonText(NamedTuple):
    """How the outputs describe a `Reason`, and what the user can do about it."""

    description: str
    hint: str


DEFAULT_LIMITS = QualityLimits()

type Reason = Literal[
    "thermal",
    "no_string",
    "small",
    "dark",
    "fogged",
    "blurred",
    "not_close",
    "limit",
    "weak_model",
    "unvalidated",
    "unfamiliar",
    "doubtful",
    "retake",
]
"""A failed condition. These values are stored in inspection.sqlite."""

_REVIEW_HINT = "Check the whole photo in review."
REASON_TEXTS: dict[Reason, ReasonText] = {
    "thermal": ReasonText(
        "thermal frame", "Use thermal imaging software; the model is for visible light."
    ),
    "no_string": ReasonText(
        "no string found", "Check that other photos show this tower's strings."
    ),
    "small": ReasonText("string too small", "Fly closer, or zoom in."),
    "dark": ReasonText("too dark", "Fly again in better light, or expose for the string."),
    "fogged": ReasonText(
        "fogged or washed out", "Fly again in clear air, with the sun behind the camera."
    ),
    "blurred": ReasonText(
        "too blurred", "Fly again, focused on the string and with a faster shutter."
    ),
    "not_close": ReasonText("string not examined closely", "Inspect it with --mode zoom or tiles."),
    "limit": ReasonText("count limit reached", _REVIEW_HINT),
    "weak_model": ReasonText(
        "model too weak to rule defects out", "Train it longer, or on more photos."
    ),
    "unvalidated": ReasonText("model not validated on any string", _REVIEW_HINT),
    "unfamiliar": ReasonText("string unlike those the model knows", _REVIEW_HINT),
    "doubtful": ReasonText(
        "possible defect just under the threshold", "Check the marked region in review."
    ),
    "retake": ReasonText("to be retaken", "Fly again, as the reviewer requested."),
}
"""The descriptions are documented values of the `reason` column."""
IMAGE_QUALITY_REASONS = frozenset({"thermal", "small", "dark", "fogged", "blurred"})
"""Failures that hide a defect from a reviewer too, so a full review does not remove them."""
_MIN_VALIDATION_BOX_COUNT = 5
"""An AP computed on fewer boxes is too noisy to compare with `min_ap`."""


class ConditionCheck(NamedTuple):
    """The result of `check_clear_conditions`. Reasons are in the order of `REASON_TEXTS`."""

    reasons: list[Reason]
    """The conditions that the photo fails."""
    borderline_detections: Detections
    string_reasons: list[tuple[InsulatorRegion, list[Reason]]]
    """Each confident string and the conditions that it fails, without `secondary_tolerance`."""


def sort_reasons(reasons: Container[Reason | None]) -> list[Reason]:
    """Return `reasons` in the order of `REASON_TEXTS`, without None."""
    return [reason for reason in REASON_TEXTS if reason in reasons]


def select_borderline_detections(
    detections: Detections, regions: list[InsulatorRegion], card: ModelCard, fraction: float
) -> Detections:
    """Return the defects that overlap `regions` and score in [fraction × threshold, threshold)."""
    defects = detections[detections.get_label_mask(card.get_classes_with_role("defect"))]
    thresholds = np.array([card.get_threshold(label) for label in defects.labels.tolist()])
    defects = defects[(defects.scores >= fraction * thresholds) & (defects.scores < thresholds)]
    region_boxes = np.array([region.box for region in regions]).reshape(-1, 4)
    return defects[compute_intersection_areas(defects.boxes, region_boxes).sum(axis=1) > 0]


def check_clear_conditions(
    detector: Detector, frame: Frame, inference_result: InferenceResult, limits: QualityLimits
) -> ConditionCheck:
    """Check whether the absence of a detected defect is evidence that `frame` has none.

    Args:
        detector: The detector that produced `inference_result`.
        frame: The photo.
        inference_result: The result of `detector.run_inference(frame)`.
        limits: The thresholds to apply.
    """
    regions = inference_result.insulator_regions
    borderline_detections = select_borderline_detections(
        inference_result.detections, regions, detector.card, limits.borderline_fraction
    )
    # Low-scoring regions are searched for defects too, but do not count as detected strings.
    proposal_card = (detector.proposal_backend or detector.backend).card
    string_classes = proposal_card.string_classes or proposal_card.classes
    min_score = min(map(proposal_card.get_threshold, string_classes))
    confident_regions = [region for region in regions if region.score >= min_score]
    model_failures: set[Reason | None] = {
        "limit" if inference_result.exceeded_limits else None,
        "weak_model" if _is_weak_model(detector.card, limits) else None,
    }
    failures = model_failures | _find_inference_failures(regions, borderline_detections)
    failures.add(None if confident_regions else "no_string")
    string_reasons = []
    for rank, region in enumerate(sorted(confident_regions, key=lambda region: -region.thickness)):
        quality = measure_quality(frame, region.box, region.thickness)
        tolerance = limits.secondary_tolerance if rank else 1
        failures.add(_find_string_failure(region, quality, limits, tolerance))
        string_failures = {
            *model_failures,
            *_find_inference_failures([region], borderline_detections),
            _find_string_failure(region, quality, limits, tolerance=1),
        }
        string_reasons.append((region, sort_reasons(string_failures)))
    return ConditionCheck(sort_reasons(failures), borderline_detections, string_reasons)


def _find_inference_failures(
    regions: list[InsulatorRegion], borderline_detections: Detections
) -> set[Reason | None]:
    region_boxes = np.array([region.box for region in regions]).reshape(-1, 4)
    overlap_areas = compute_intersection_areas(borderline_detections.boxes, region_boxes)
    return {
        None if all(region.is_high_resolution for region in regions) else "not_close",
        "doubtful" if overlap_areas.any() else None,
    }


def _is_weak_model(card: ModelCard, limits: QualityLimits) -> bool:
    metrics_by_class = card.scores.get("val", {}).get("classes", {})
    return any(
        metrics["boxes"] >= _MIN_VALIDATION_BOX_COUNT and metrics["map50"] < limits.min_ap
        for name, metrics in metrics_by_class.items()
        if name in card.get_classes_with_role("defect")
    )


def _find_string_failure(
    region: InsulatorRegion, quality: QualityMetrics, limits: QualityLimits, tolerance: float
) -> Reason | None:
    """Return only the first failure, because each one invalidates the metrics after it."""
    if region.thickness < limits.min_thickness / tolerance:
        return "small"
    if quality.brightness < limits.min_brightness:
        return "dark"
    if quality.blur > limits.max_blur * tolerance:
        return "blurred"
    if quality.contrast < limits.min_contrast:
        return "fogged"
    if region.in_distribution is None:
        return "unvalidated"
    return None if region.in_distribution else "unfamiliar"
