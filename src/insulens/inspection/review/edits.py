"""Validation of a reviewer's input, and its conversion to the decisions that are stored."""

import math
from collections.abc import Sequence
from typing import get_args

from insulens.core.boxes import Rect
from insulens.inspection.aggregation.findings import Finding, Occurrence
from insulens.inspection.aggregation.flight import LocatedPhoto
from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.reporting.source_images import verify_source_file
from insulens.inspection.storage.decisions import (
    BoxEdit,
    Decision,
    FindingDecision,
    FindingSplit,
    FullReview,
    ImageRegion,
    PhotoMark,
    PhotoVerdict,
    ReviewState,
    TowerAssignment,
    TowerSignOff,
    Verdict,
)
from insulens.inspection.storage.reviewed_image import map_objects_by_region
from insulens.system.errors import InsulensError

MAX_COMMENT_LENGTH = 2000
MAX_LABEL_LENGTH = 60
MAX_FIELD_LENGTH = 200
"""Of a circuit, a phase, an action and a reviewer's name."""


def get_finding(result: InspectionResult, finding_id: str) -> Finding:
    if (finding := result.findings.get(finding_id)) is None:
        raise InsulensError(f"no finding has the id {finding_id!r}: reload the page")
    return finding


def get_photo(result: InspectionResult, photo_id: str) -> LocatedPhoto:
    if (photo := result.flight.photos.get(photo_id)) is None:
        raise InsulensError(f"no photo has the id {photo_id!r}: reload the page")
    return photo


def get_occurrence(finding: Finding, photo_id: str) -> Occurrence:
    """Return the best occurrence of `finding` in the photo `photo_id`."""
    for occurrence in finding.occurrences:
        if occurrence.photo_id == photo_id:
            return occurrence
    raise InsulensError(f"finding {finding.id} is not in the photo {photo_id!r}: reload the page")


def get_object_region(
    result: InspectionResult, review_state: ReviewState, photo_id: str, index: int
) -> ImageRegion:
    """Return the region of the item `index` of the photo's `PhotoSummary.objects`."""
    observation = get_photo(result, photo_id).observation
    regions = list(map_objects_by_region(observation, review_state, result.settings))
    if not 0 <= index < len(regions):
        raise InsulensError(f"the photo has no box with the index {index}: reload the page")
    return regions[index]


def normalize_label(result: InspectionResult, text: str) -> str:
    """Collapse whitespace, and use the letter case of an existing class that matches."""
    label = " ".join(text.split())
    if not 0 < len(label) <= MAX_LABEL_LENGTH:
        raise InsulensError(
            f"a class name must have 1 to {MAX_LABEL_LENGTH} characters, not {len(label)}"
        )
    class_names = (*result.settings.classes, *result.defect_classes)
    return next((name for name in class_names if name.casefold() == label.casefold()), label)


def validate_length(name: str, text: str | None, max_length: int = MAX_FIELD_LENGTH) -> None:
    if text and len(text) > max_length:
        raise InsulensError(
            f"the {name} is too long: it has {len(text)} characters, "
            f"and the maximum is {max_length}"
        )


def clip_box(photo: LocatedPhoto, box: Rect) -> Rect:
    """Return `box` clipped to `photo`, whose file must be unchanged, and rounded to 0.1 pixels."""
    verify_source_file(photo)
    upper_bounds = (photo.observation.width or 0, photo.observation.height or 0) * 2
    x1, y1, x2, y2 = (
        round(min(max(float(value), 0.0), float(upper_bound)), 1)
        for value, upper_bound in zip(box, upper_bounds, strict=True)
    )
    if not all(map(math.isfinite, box)) or min(x2 - x1, y2 - y1) < 1:
        raise InsulensError(f"the box {box} is empty or outside the photo: draw it again")
    return x1, y1, x2, y2


def validate_finding_decision(result: InspectionResult, decision: FindingDecision) -> None:
    if decision.verdict not in (None, *get_args(Verdict.__value__)):
        raise InsulensError(
            f"{decision.verdict!r} is not a verdict: use open, confirmed or rejected"
        )
    if decision.severity not in (None, *result.severities):
        raise InsulensError(
            f"{decision.severity!r} is not a severity: use {', '.join(result.severities)}"
        )
    if decision.label and not result.settings.is_defect(decision.label):
        raise InsulensError(f"{decision.label} is not a defect class: reject the finding instead")
    validate_length("comment", decision.comment, MAX_COMMENT_LENGTH)
    for name in ("circuit", "phase", "action"):
        validate_length(name, getattr(decision, name))


def build_split(finding: Finding, photo_id: str) -> FindingSplit:
    """Separate the best occurrence in `photo_id` from the other occurrences of `finding`."""
    region = get_occurrence(finding, photo_id).region
    if all(occurrence.region == region for occurrence in finding.occurrences):
        raise InsulensError(f"finding {finding.id} has only one view, so it cannot be split")
    return FindingSplit([region], [other for other in finding.regions if other != region])


def build_object_edit(
    result: InspectionResult,
    photo: LocatedPhoto,
    region: ImageRegion,
    box: Rect | None,
    label: str | None,
) -> list[Decision]:
    """Move or relabel a string or a healthy state. A defect class gives a confirmed finding."""
    decisions: list[Decision] = []
    if label is not None:
        decisions.append(FindingDecision([region], "confirmed", normalize_label(result, label)))
    if box is not None:
        decisions.append(BoxEdit(region, clip_box(photo, box)))
    return decisions


def build_full_review(result: InspectionResult, photo_id: str, is_reviewed: bool) -> FullReview:
    photo = get_photo(result, photo_id)
    if is_reviewed:
        verify_source_file(photo)
        if "open" in _collect_verdicts(result, photo_id):
            raise InsulensError(f"{photo.name} has open findings: confirm or reject them first")
    return FullReview(photo.observation.image_id, photo.observation.objects, is_reviewed)


def build_photo_marks(
    result: InspectionResult, photo_ids: Sequence[str], mark: PhotoVerdict | None
) -> list[Decision]:
    """Mark each photo. `healthy` includes a full review, and replacing that mark revokes it."""
    if mark not in (None, *get_args(PhotoVerdict.__value__)):
        raise InsulensError(f"{mark!r} is not a mark: use healthy, no_insulator or retake")
    decisions: list[Decision] = []
    for photo_id in photo_ids:
        photo = _get_processed_photo(result, photo_id)
        is_defective = bool(_collect_verdicts(result, photo_id) - {"rejected"})
        if is_defective and mark in ("healthy", "no_insulator"):
            raise InsulensError(f"{photo.name} has a finding: reject it first")
        if "healthy" in (mark, result.photos[photo_id].mark):
            decisions.append(build_full_review(result, photo_id, mark == "healthy"))
        decisions.append(PhotoMark(photo.observation.image_id, mark))
    return decisions


def build_assignments(
    result: InspectionResult, photo_ids: Sequence[str], tower_name: str | None
) -> list[Decision]:
    if tower_name is not None:
        _get_site_photo_ids(result, tower_name)
    photos = (_get_processed_photo(result, photo_id) for photo_id in photo_ids)
    return [TowerAssignment(photo.observation.image_id, tower_name) for photo in photos]


def build_sign_off(result: InspectionResult, tower_name: str, is_signed: bool) -> TowerSignOff:
    photo_ids = _get_site_photo_ids(result, tower_name)
    if not photo_ids:
        raise InsulensError(f"{tower_name} has no photo to review: assign its photos first")
    photos = [_get_processed_photo(result, photo_id) for photo_id in photo_ids]
    if is_signed and any("open" in _collect_verdicts(result, photo.id) for photo in photos):
        raise InsulensError(f"{tower_name} has open findings: confirm or reject them first")
    return TowerSignOff(tower_name, [photo.observation.image_id for photo in photos], is_signed)


def describe_decision(decision: Decision) -> str:
    """Return a short noun phrase for `decision`, to tell the reviewer what an undo removed."""
    match decision:
        case FindingDecision(verdict="confirmed"):
            return "confirmation"
        case FindingDecision(verdict="rejected"):
            return "rejection"
        case FindingDecision():
            return "change to a finding"
        case BoxEdit():
            return "change to a box"
        case FindingSplit():
            return "split of a finding"
        case FullReview() | PhotoMark():
            return "review of a photo"
        case TowerAssignment():
            return "assignment to a tower"
        case TowerSignOff():
            return f"sign-off of {decision.tower}"
    return "repair record"


def _get_processed_photo(result: InspectionResult, photo_id: str) -> LocatedPhoto:
    photo = get_photo(result, photo_id)
    if photo.observation.is_pending:
        raise InsulensError(f"{photo.name} is not inspected yet: wait for the run, or resume it")
    return photo


def _get_site_photo_ids(result: InspectionResult, site_name: str) -> list[str]:
    for site in result.sites:
        if site.name == site_name:
            return site.photo_ids
    raise InsulensError(f"no tower has the name {site_name!r}: select one from the register")


def _collect_verdicts(result: InspectionResult, photo_id: str) -> set[Verdict]:
    finding_ids = result.photos[photo_id].finding_ids
    return {result.findings[finding_id].verdict for finding_id in finding_ids}
