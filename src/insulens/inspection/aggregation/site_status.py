"""The status of a tower, the gaps in its coverage, and what closes each gap."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from insulens.inspection.aggregation.coverage import Coverage
from insulens.inspection.aggregation.display_labels import format_count
from insulens.inspection.aggregation.flight import LocatedPhoto
from insulens.inspection.aggregation.summaries import PhotoSummary, SiteStatus, SiteSummary
from insulens.inspection.quality.rules import REASON_TEXTS
from insulens.inspection.storage.decisions import TowerSignOff
from insulens.inspection.towers.register import Tower

_MAX_LISTED_NAMES = 3
_MAX_LISTED_STRINGS = 4


class _Gap(NamedTuple):
    reason: str
    actions: list[str]


def summarize_site(
    site: Tower,
    coverage: Coverage,
    is_out_of_view: bool,
    unplaced_photos: list[PhotoSummary],
    finding_ids: list[str],
    sign_off: TowerSignOff | None,
) -> SiteSummary:
    """Return the summary of `site`.

    Args:
        site: The tower.
        coverage: That of its photos.
        is_out_of_view: Whether all of its photos face away from it.
        unplaced_photos: The photos of no tower, or of another, that may show it.
        finding_ids: Its findings that are not rejected.
        sign_off: A reviewer's sign-off, if it is still valid.
    """
    photos = coverage.photos
    unjudged_photos = [photo for photo in photos if photo.id in coverage.unjudged_photo_ids]
    gaps = [*_list_photo_gaps(unjudged_photos, len(photos)), *_list_string_gaps(site, coverage)]
    if is_out_of_view:
        gaps.append(_Gap("no photo faces it", ["Photograph the tower itself."]))
    if photos and not gaps and not coverage.has_judged_view:
        gaps.append(_Gap("no photo shows a string", ["Photograph its strings."]))
    if unplaced_photos:
        reason = (
            f"{format_count(len({x.path for x in unplaced_photos}), 'unplaced file')} may show it"
        )
        gaps.append(
            _Gap(reason, [f"Assign or set aside in review: {_format_names(unplaced_photos)}."])
        )
    has_defect_photo = any(photo.status == "defect" for photo in photos)
    status: SiteStatus = "incomplete" if gaps else "clear"
    if finding_ids or has_defect_photo:
        status = "defect"
    elif not (photos or unplaced_photos):
        status, gaps = "not_photographed", [_Gap("", ["Photograph the tower."])]
    if has_defect_photo and not finding_ids:
        gaps.append(_Gap("its photos show a defect that is listed at another tower", []))
    return SiteSummary(
        name=site.name,
        line=site.line,
        position=site.position,
        status=status,
        reason="; ".join(gap.reason for gap in gaps),
        photo_ids=[photo.id for photo in photos],
        finding_ids=finding_ids,
        strings=coverage.strings,
        refly=[action for gap in gaps for action in gap.actions],
        blocking_photo_ids=[photo.id for photo in (*unjudged_photos, *unplaced_photos)],
        pending_count=sum(photo.is_pending for photo in photos),
        attributes=site.attributes,
        sign_off=sign_off,
        needs_review=bool(photos) and sign_off is None and status != "clear",
    )


def is_facing_away(photo: LocatedPhoto) -> bool:
    return photo.match is not None and photo.match.method == "out of view"


def _list_photo_gaps(photos: list[PhotoSummary], photo_count: int) -> Iterator[_Gap]:
    groups: dict[str, list[PhotoSummary]] = defaultdict(list)
    for photo in photos:
        state = "not judged" if photo.error is None else "unreadable"
        groups["not yet inspected" if photo.is_pending else state].append(photo)
    for state, action in (
        ("not judged", "Review or retake"),
        ("unreadable", "Copy again or retake"),
        ("not yet inspected", "Resume the inspection for"),
    ):
        if group := groups[state]:
            reasons = dict.fromkeys(x for photo in group for x in photo.reasons if not photo.error)
            details = f" ({'; '.join(reasons)})" if reasons else ""
            sentence = f"{action} {_format_names(group)}{details}."
            yield _Gap(f"{len(group)} of {photo_count} photos {state}", [sentence])


def _list_string_gaps(site: Tower, coverage: Coverage) -> Iterator[_Gap]:
    if strings := [string for string in coverage.strings if not string.is_judged]:
        titles = {photo.id: photo.title for photo in coverage.photos}
        actions = []
        for string in strings[:_MAX_LISTED_STRINGS]:
            reason = REASON_TEXTS[coverage.string_reasons[string.id][0]].description
            subject = " ".join(filter(None, ["the string", string.location]))
            actions.append(
                f"Review or retake {subject} ({reason} in {titles[string.views[0].photo_id]})."
            )
        if omitted_count := len(strings) - len(actions):
            actions.append(f"Review or retake {format_count(omitted_count, 'more string')}.")
        yield _Gap(f"{len(strings)} of {len(coverage.strings)} strings not judged", actions)
    if site.string_count and coverage.string_count < site.string_count:
        missing = format_count(site.string_count - coverage.string_count, "more string")
        reason = f"{coverage.string_count} of {site.string_count} expected strings located"
        yield _Gap(reason, [f"Photograph {missing}, each from two positions."])


def _format_names(photos: list[PhotoSummary]) -> str:
    names = ", ".join(photo.title for photo in photos[:_MAX_LISTED_NAMES])
    omitted_count = len(photos) - _MAX_LISTED_NAMES
    return f"{names} and {omitted_count:,} more" if omitted_count > 0 else names
