"""The status of a site's photos and strings: which of them keep it from being `clear`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from insulens.inspection.aggregation.flight import Flight, LocatedPhoto
from insulens.inspection.aggregation.site_model import SiteModel
from insulens.inspection.aggregation.summaries import (
    PhotoStatus,
    PhotoSummary,
    ProjectedView,
    StringSummary,
)
from insulens.inspection.quality.rules import REASON_TEXTS, Reason
from insulens.inspection.storage.decisions import ReviewState, Verdict
from insulens.inspection.storage.records import StringObservation
from insulens.inspection.storage.reviewed_image import ReviewedImage, apply_review

_VIEW_REASONS = frozenset({"small", "dark", "fogged", "blurred", "not_close", "unfamiliar"})
"""Failures of one view of a string, which a better view of the same string makes up for."""
_CAPTURE_REASONS = _VIEW_REASONS | {"no_string", "thermal"}
"""Failures of one frame of a shutter press, which a judged frame of it makes up for."""


class FindingLink(NamedTuple):
    """What coverage needs to know of a finding in a photo."""

    photo_id: str
    finding_id: str
    verdict: Verdict
    string_id: str | None


class Coverage(NamedTuple):
    photos: list[PhotoSummary]
    strings: list[StringSummary]
    unjudged_photo_ids: set[str]
    """The photos that are unread or unjudged, and that no other photo makes up for."""
    string_reasons: dict[str, list[Reason]]
    """By string id: why the best view of a string is not judged."""
    string_count: int
    """A lower bound on the number of strings that the photos show."""
    has_judged_view: bool


def compute_coverage(
    flight: Flight,
    model: SiteModel | None,
    photos: list[LocatedPhoto],
    links: list[FindingLink],
    review_state: ReviewState,
) -> Coverage:
    """Summarize `photos`, which are those of `model`'s site or those of no site."""
    verdicts: dict[str, dict[str, Verdict]] = defaultdict(dict)
    for link in links:
        verdicts[link.photo_id][link.finding_id] = link.verdict
    images = {
        x.id: apply_review(
            x.observation, review_state, flight.run.settings, "open" in verdicts[x.id].values()
        )
        for x in photos
    }
    strings, string_reasons = _summarize_strings(model, images, links) if model else ([], {})
    judged_ids = {string.id for string in strings if string.is_judged}
    unjudged_photo_ids = {
        photo.id
        for photo in photos
        if not _is_covered(photo, images[photo.id], model, judged_ids)
        and not _is_covered_by_companion(flight, photo, images)
    }
    summaries = [
        _summarize_photo(
            photo,
            images[photo.id],
            model,
            verdicts[photo.id],
            photo.id in unjudged_photo_ids,
            review_state,
        )
        for photo in photos
    ]
    judged_images = [
        images[x.id] for x in photos if x.observation.error is None and not images[x.id].reasons
    ]
    judged_counts = (sum(not string.reasons for string in image.strings) for image in judged_images)
    string_count = max([len(strings), *judged_counts])
    has_judged_view = bool(judged_images or judged_ids)
    return Coverage(
        summaries, strings, unjudged_photo_ids, string_reasons, string_count, has_judged_view
    )


def _map_strings(photo: LocatedPhoto, image: ReviewedImage) -> dict[int, StringObservation]:
    """Return the strings that a reviewer has not deleted, by their index in the observation."""
    originals = photo.observation.strings
    if len(image.strings) == len(originals):
        return dict(enumerate(image.strings))
    indices = {string.box: index for index, string in enumerate(originals)}
    return {indices.get(x.box, -1 - number): x for number, x in enumerate(image.strings)}


def _summarize_strings(
    model: SiteModel, images: Mapping[str, ReviewedImage], links: list[FindingLink]
) -> tuple[list[StringSummary], dict[str, list[Reason]]]:
    strings_by_view = [_map_strings(photo, images[photo.id]) for photo in model.photos]
    finding_ids: dict[str | None, dict[str, None]] = defaultdict(dict)
    for link in links:
        if link.verdict != "rejected":
            finding_ids[link.string_id][link.finding_id] = None
    summaries, reasons = [], {}
    for index, string in enumerate(model.reconstruction.strings):
        views = [
            (strings_by_view[view][box], model.photos[view].id)
            for view, box in string.members
            if box in strings_by_view[view]
        ]
        if not views:
            continue
        views.sort(key=lambda pair: (len(pair[0].reasons), -pair[0].thickness))
        string_id, center = model.get_string_id(index), string.center
        reasons[string_id] = views[0][0].reasons
        is_judged, is_located = not reasons[string_id], string.is_triangulated
        summaries.append(
            StringSummary(
                id=string_id,
                position=model.convert_to_position(center) if is_located else None,
                height=round(center[2], 1) if is_located else None,
                ends=string.ends if is_located else None,
                location=model.describe_point(center) if is_located else "",
                disc_count=model.disc_counts[index],
                status="defect"
                if finding_ids[string_id]
                else "clear"
                if is_judged
                else "not_judged",
                is_judged=is_judged,
                views=[ProjectedView(photo_id, view.box) for view, photo_id in views],
                finding_ids=list(finding_ids[string_id]),
            )
        )
    return summaries, reasons


def _is_covered(
    photo: LocatedPhoto, image: ReviewedImage, model: SiteModel | None, judged_ids: set[str]
) -> bool:
    """Return whether `photo` is judged or set aside, or other photos judge all of its strings."""
    if image.mark == "no_insulator":
        return True
    if photo.observation.error is not None:
        return False
    if not image.reasons:
        return True
    failed_indices = [index for index, x in _map_strings(photo, image).items() if x.reasons]
    if model is None or not failed_indices or not _VIEW_REASONS.issuperset(image.reasons):
        return False
    string_indices = (
        model.string_indices.get((photo.observation.image_id, x)) for x in failed_indices
    )
    return all(x is not None and model.get_string_id(x) in judged_ids for x in string_indices)


def _is_covered_by_companion(
    flight: Flight, photo: LocatedPhoto, images: Mapping[str, ReviewedImage]
) -> bool:
    """A shutter press is judged on its best visible frame. Its thermal frame never is that."""
    companions = [flight.photos[x] for x in photo.companion_ids if x in images]
    companions = [x for x in companions if not x.is_thermal and x.observation.error is None]
    if photo.observation.is_pending or not _CAPTURE_REASONS.issuperset(images[photo.id].reasons):
        return False
    if photo.is_thermal:
        return bool(companions)
    return photo.observation.error is None and any(not images[x.id].reasons for x in companions)


def _summarize_photo(
    photo: LocatedPhoto,
    image: ReviewedImage,
    model: SiteModel | None,
    verdicts: dict[str, Verdict],
    is_unjudged: bool,
    review_state: ReviewState,
) -> PhotoSummary:
    observation = photo.observation
    reason_texts = [REASON_TEXTS[reason].description for reason in image.reasons]
    status: PhotoStatus = "not_judged" if image.reasons else "clear"
    if observation.error is not None:
        status, reason_texts = "unreadable", [observation.error]
    elif any(verdict != "rejected" for verdict in verdicts.values()):
        status = "defect"
    candidate_sites = [site.name for site in photo.candidate_sites]
    is_assigned = (
        model and review_state.tower_assignments.get(observation.image_id) == model.site.name
    )
    if is_assigned or image.mark == "no_insulator":
        candidate_sites = []
    return PhotoSummary(
        id=photo.id,
        path=photo.name,
        time=observation.time,
        width=observation.width,
        height=observation.height,
        error=observation.error,
        status=status,
        reasons=reason_texts,
        site=model.site.name if model else None,
        reviewed=image.is_reviewed,
        finding_ids=list(verdicts),
        objects=image.objects,
        borderline_detections=observation.borderline_detections,
        captured=observation.captured,
        position=observation.pose.position if observation.pose else None,
        companion_ids=photo.companion_ids,
        blocks_site=bool(candidate_sites or (model and is_unjudged)),
        candidate_sites=candidate_sites,
        mark=image.mark,
        is_pending=observation.is_pending,
    )
