"""The effect of review decisions on one image's strings, and on its reasons for `not_judged`."""

from typing import NamedTuple

import msgspec
import numpy as np

from insulens.core.boxes import Rect, compute_iou
from insulens.core.records import Detection
from insulens.inspection.quality.rules import IMAGE_QUALITY_REASONS, Reason, sort_reasons
from insulens.inspection.storage.decisions import (
    ImageRegion,
    PhotoVerdict,
    RegionState,
    ReviewState,
)
from insulens.inspection.storage.records import InspectionSettings, Observation, StringObservation

MIN_MATCH_IOU = 0.5
"""A detection inherits the decisions on a reviewed region that it overlaps by at least this IoU."""


class ReviewedImage(NamedTuple):
    """The fields of an `Observation` that a reviewer can change."""

    objects: list[Detection]
    strings: list[StringObservation]
    reasons: list[Reason]
    mark: PhotoVerdict | None
    is_reviewed: bool
    """True if a reviewer checked the whole image and it has no open finding."""


def apply_review(
    observation: Observation,
    review_state: ReviewState,
    settings: InspectionSettings,
    has_open_finding: bool,
) -> ReviewedImage:
    """Apply the decisions of `review_state` to `observation`.

    Args:
        observation: The model's result.
        review_state: The combined effect of all decisions.
        settings: Gives the role of each class.
        has_open_finding: Suspends a full review, which predates a detection by a later model.
    """
    image_id = observation.image_id
    mark = review_state.photo_marks.get(image_id)
    has_full_review = image_id in review_state.full_reviews
    edits = _list_object_edits(image_id, review_state, settings)
    if not (mark or has_full_review or edits):
        return ReviewedImage(
            observation.objects, observation.strings, observation.reasons, None, False
        )
    objects = list(map_objects_by_region(observation, review_state, settings).values())
    strings, reasons = _apply_string_edits(observation, edits, settings)
    if edits and not objects:
        reasons = sort_reasons({*reasons, "no_string"})
    is_reviewed = has_full_review and not has_open_finding

    def filter_reasons(reasons: list[Reason]) -> list[Reason]:
        if mark == "retake":
            return sort_reasons({*reasons, "retake"})
        if mark == "no_insulator":
            return ["no_string"]
        if not is_reviewed:
            return reasons
        if mark == "healthy":
            return [reason for reason in reasons if reason == "thermal"]
        return [
            reason
            for reason in reasons
            if reason in IMAGE_QUALITY_REASONS or (reason == "no_string" and not objects)
        ]

    if mark == "no_insulator":
        objects, strings = [], []
    strings = [
        msgspec.structs.replace(string, reasons=filter_reasons(string.reasons))
        for string in strings
    ]
    return ReviewedImage(objects, strings, filter_reasons(reasons), mark, is_reviewed)


def map_objects_by_region(
    observation: Observation, review_state: ReviewState, settings: InspectionSettings
) -> dict[ImageRegion, Detection]:
    """Return the image's strings and healthy states after review, by the region of each."""
    image_id = observation.image_id
    full_review = review_state.full_reviews.get(image_id)
    detections = list(full_review.objects if full_review else observation.objects)
    edited_objects = {}
    for region, state in _list_object_edits(image_id, review_state, settings):
        candidates = [detection for detection in detections if detection.label == region.label]
        index = _find_best_overlap(region.box, [candidate.box for candidate in candidates])
        if index is not None:
            detections.remove(candidates[index])
        if not _is_removed(state, settings):
            edited_objects[region] = Detection(state.label, 1.0, state.box or region.box)
    return {
        ImageRegion(image_id, detection.box, detection.label): detection for detection in detections
    } | edited_objects


def _list_object_edits(
    image_id: str, review_state: ReviewState, settings: InspectionSettings
) -> list[tuple[ImageRegion, RegionState]]:
    states = review_state.region_states.get(image_id, {})
    return [item for item in states.items() if not settings.is_defect(item[0].label)]


def _apply_string_edits(
    observation: Observation,
    edits: list[tuple[ImageRegion, RegionState]],
    settings: InspectionSettings,
) -> tuple[list[StringObservation], list[Reason]]:
    """Return the strings after `edits`, and the reasons that do not come from a deleted one."""
    strings, deleted_strings = list(observation.strings), []
    for region, state in edits:
        index = _find_best_overlap(region.box, [string.box for string in strings])
        if index is not None and _is_removed(state, settings):
            deleted_strings.append(strings.pop(index))
        elif index is not None and state.box:
            strings[index] = msgspec.structs.replace(strings[index], box=state.box)
    reasons = set(observation.reasons)
    if deleted_strings:
        obsolete_reasons = {reason for string in deleted_strings for reason in string.reasons}
        obsolete_reasons -= {reason for string in strings for reason in string.reasons}
        # The thickest remaining string loses the tolerance of a secondary string.
        thickest = max(strings, key=lambda string: string.thickness, default=None)
        reasons = (reasons - obsolete_reasons).union(
            thickest.reasons if thickest else ["no_string"]
        )
    return strings, sort_reasons(reasons)


def _is_removed(state: RegionState, settings: InspectionSettings) -> bool:
    return state.verdict == "rejected" or settings.is_defect(state.label)


def _find_best_overlap(box: Rect, boxes: list[Rect]) -> int | None:
    if not boxes:
        return None
    (ious,) = compute_iou(np.array([box]), np.array(boxes))
    return int(ious.argmax()) if ious.max() >= MIN_MATCH_IOU else None
