"""One finding for each physical defect, from the occurrences and the review decisions."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import msgspec

from insulens.inspection.aggregation.flight import Flight
from insulens.inspection.aggregation.occurrences import (
    DefectKey,
    SiteOccurrences,
    find_root_regions,
)
from insulens.inspection.aggregation.placement import compute_placement
from insulens.inspection.aggregation.site_model import SiteModel
from insulens.inspection.aggregation.summaries import Finding, Occurrence
from insulens.inspection.storage.decisions import ImageRegion, RegionState, ReviewState, Verdict

__all__ = ["Finding", "FindingDraft", "Occurrence", "build_drafts", "compute_region_id"]

_VERDICT_PRIORITY: tuple[Verdict, ...] = ("confirmed", "open", "rejected")
_MIN_LABEL_FRACTION = 1 / 3
"""A class with less than this fraction of the leading class's summed score is a misdetection."""


@dataclass(frozen=True, eq=False)
class FindingDraft:
    """A finding without the fields that depend on other findings, or on the severity rules."""

    finding: Finding
    model: SiteModel | None
    string_key: object
    defect_keys: list[DefectKey]
    ratings: list[tuple[str, str | None]]
    """Each class of the finding, with the severity that a reviewer gave it."""
    is_split: bool

    @cached_property
    def region_ids(self) -> list[str]:
        return [compute_region_id(region) for region in self.finding.regions]


def build_drafts(
    flight: Flight,
    sites: Mapping[SiteModel | None, SiteOccurrences],
    review_state: ReviewState,
) -> list[FindingDraft]:
    """Group the occurrences of `sites`, whose key is None for the photos of no site."""
    roots = find_root_regions(sites.values(), review_state)
    members: dict[ImageRegion, list[tuple[SiteModel | None, Occurrence]]] = defaultdict(list)
    for model, site in sites.items():
        for occurrence in site.occurrences:
            members[roots.get(occurrence.region, occurrence.region)].append((model, occurrence))
    drafts = []
    for root, group in members.items():
        regions = list(dict.fromkeys([root, *(occurrence.region for _, occurrence in group)]))
        states = [state for state in map(review_state.get_region_state, regions) if state]
        is_split = root in review_state.split_regions
        build = partial(_build_draft, flight, sites, group, regions, states, is_split)
        drafts.append(flight.memoize_value(root, (group, states, is_split), build))
    return drafts


def compute_region_id(region: ImageRegion) -> str:
    digest = hashlib.sha256(msgspec.json.encode(region)).digest()
    return f"F-{base64.b32encode(digest[:5]).decode()}"


def _build_draft(
    flight: Flight,
    sites: Mapping[SiteModel | None, SiteOccurrences],
    group: list[tuple[SiteModel | None, Occurrence]],
    regions: list[ImageRegion],
    states: list[RegionState],
    is_split: bool,
) -> FindingDraft:
    group = sorted(group, key=lambda pair: -(pair[1].score or 0))
    occurrences = [occurrence for _, occurrence in group]
    model = next((model for model, _ in group if model), None)
    keys = [key for site, x in group if (key := sites[site].defect_keys.get(x.region))]
    placement = compute_placement(flight, model, occurrences, keys)
    ratings = _list_ratings(occurrences, states)
    states = states or [RegionState(regions[0].label)]
    verdict = min((state.verdict for state in states), key=_VERDICT_PRIORITY.index)
    deciding_state = next(state for state in states if state.verdict == verdict)
    view_count = len({occurrence.image_id for occurrence in occurrences})
    expected_view_count = view_count + len(placement.missed_views)
    capture_times = (flight.photos[x.photo_id].observation.captured for x in occurrences)
    finding = Finding(
        id=compute_region_id(regions[0]),
        label=ratings[0][0],
        verdict=verdict,
        comment="\n".join(dict.fromkeys(state.comment for state in states if state.comment)),
        occurrences=occurrences,
        regions=regions,
        site=model.site.name if model else None,
        view_count=view_count,
        expected_view_count=expected_view_count if placement.has_expected_views else None,
        missed_views=placement.missed_views,
        position=placement.position,
        position_source=placement.position_source,
        point=placement.point,
        height=round(placement.point[2], 1) if placement.point else None,
        string_id=placement.string_id,
        disc=placement.disc,
        disc_count=placement.disc_count,
        location=placement.location,
        captured=min(filter(None, capture_times), default=None),
        circuit=next((state.circuit for state in states if state.circuit), ""),
        phase=next((state.phase for state in states if state.phase), ""),
        action=next((state.action for state in states if state.action), ""),
        reviewer=deciding_state.reviewer,
        decided_at=deciding_state.decided_at,
    )
    return FindingDraft(finding, model, placement.string_key, keys, ratings, is_split)


def _list_ratings(
    occurrences: list[Occurrence], states: list[RegionState]
) -> list[tuple[str, str | None]]:
    """Return the distinct (class, reviewer's severity) pairs that count for the finding."""
    scores = Counter[str]()
    for occurrence in occurrences:
        scores[occurrence.label] += round(1000 * (occurrence.score or 1))
    min_score = _MIN_LABEL_FRACTION * max(scores.values())
    labels = [label for label, score in scores.most_common() if score >= min_score]
    active_states = [state for state in states if state.verdict != "rejected"] or states
    ratings = [(state.label, state.severity) for state in active_states]
    # Confirming all views must not promote a misdetected class, but a reviewer's own class counts.
    supported_ratings = [x for x in ratings if x[0] in labels or x[0] not in scores or x[1]]
    return list(dict.fromkeys(supported_ratings or ratings)) or [(label, None) for label in labels]
