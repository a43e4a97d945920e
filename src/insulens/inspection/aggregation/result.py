"""The result of an inspection: photos, findings and sites, with the review decisions applied.

Each site's part is memoized in the `Flight`, so a decision recomputes only the sites it concerns.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import msgspec

from insulens.inspection.aggregation.changes import Comparison, compare_flights, list_changes
from insulens.inspection.aggregation.coverage import Coverage, FindingLink, compute_coverage
from insulens.inspection.aggregation.findings import build_drafts
from insulens.inspection.aggregation.flight import Flight, LocatedPhoto
from insulens.inspection.aggregation.occurrences import collect_occurrences
from insulens.inspection.aggregation.prioritization import prioritize_findings
from insulens.inspection.aggregation.severities import SeverityTable
from insulens.inspection.aggregation.site_model import (
    SiteModel,
    build_site_model,
    fill_geometry_cache,
)
from insulens.inspection.aggregation.site_status import is_facing_away, summarize_site
from insulens.inspection.aggregation.summaries import Change, Finding, PhotoSummary, SiteSummary
from insulens.inspection.storage.decisions import Decision, ReviewState, replay_decisions
from insulens.inspection.storage.records import InspectionSettings
from insulens.inspection.towers.register import Tower

__all__ = ["InspectionResult", "PhotoSummary", "SiteSummary", "aggregate_results"]

type _PhotoGroups = dict[SiteModel | None, list[LocatedPhoto]]
"""The photos of each site, then under None those of no site."""

_NO_COVERAGE = Coverage([], [], set(), {}, 0, False)


class InspectionResult(msgspec.Struct, kw_only=True):
    """The return value of `insulens.inspect`."""

    flight: Flight
    """The stored observations and tower assignments, before any review decision."""
    photos: dict[str, PhotoSummary]
    """Keyed by id, in input order."""
    findings: dict[str, Finding]
    """Keyed by id and grouped by site, most severe first. Includes rejected findings."""
    sites: list[SiteSummary]
    defect_classes: list[str]
    """The model's defect classes, then those that a reviewer added."""
    severities: list[str]
    """The levels of the severity file, the most severe first, then any other that is in use."""
    changes: list[Change]
    """Empty without a previous flight."""
    capture_range: tuple[str, str] | None
    """The first and the last capture time, in ISO 8601."""
    site_models: dict[str, SiteModel]
    """By name, for each site that has photos."""
    comparison: Comparison

    @property
    def settings(self) -> InspectionSettings:
        return self.flight.run.settings

    @property
    def note(self) -> str | None:
        return self.flight.run.note

    @property
    def active_findings(self) -> list[Finding]:
        """The findings that are not rejected."""
        return [finding for finding in self.findings.values() if finding.verdict != "rejected"]

    @property
    def unreadable(self) -> list[PhotoSummary]:
        """The photos and video frames that could not be decoded."""
        return [x for x in self.photos.values() if x.status == "unreadable" and not x.is_pending]

    @property
    def previous_crops(self) -> set[str]:
        """The file names of the crops of the previous flight."""
        return {finding.crop for finding in self.comparison.previous_findings if finding.crop}

    @property
    def geometry_cache(self) -> dict[str, bytes]:
        """The entries of `flight.geometry_cache` that this result uses."""
        keys = (model.cache_key for model in self.site_models.values())
        return {key: self.flight.geometry_cache[key] for key in keys if key}


def aggregate_results(
    flight: Flight, decisions: Iterable[Decision], severity_table: SeverityTable
) -> InspectionResult:
    """Apply `decisions`, oldest first, to `flight` and compute every finding and status."""
    review_state, run = replay_decisions(decisions), flight.run
    assignments = review_state.tower_assignments
    groups = flight.memoize_value(
        "groups", assignments, partial(_group_photos, flight, assignments)
    )
    models = {model.site.name: model for model in groups if model}
    states = {model: _select_states(review_state, photos) for model, photos in groups.items()}
    occurrences = {
        model: flight.memoize_value(
            ("occurrences", model and model.site.name),
            (model, photos, states[model]),
            partial(collect_occurrences, flight, model, photos, review_state),
        )
        for model, photos in groups.items()
    }
    drafts = build_drafts(flight, occurrences, review_state)
    comparison = (
        compare_flights(flight, run.previous, models, drafts) if run.previous else Comparison()
    )
    capture_range = flight.memoize_value(
        "capture range", None, partial(_compute_capture_range, flight)
    )
    default_date = capture_range[0][:10] if capture_range else None
    matches = comparison.matches if run.previous else None
    findings = {
        x.id: x for x in prioritize_findings(flight, drafts, severity_table, matches, default_date)
    }

    links: dict[str, list[FindingLink]] = defaultdict(list)
    for finding in findings.values():
        for occurrence in finding.occurrences:
            link = FindingLink(occurrence.photo_id, finding.id, finding.verdict, finding.string_id)
            links[occurrence.photo_id].append(link)
    coverages = {}
    for model, photos in groups.items():
        site_links = [link for photo in photos for link in links.get(photo.id, ())]
        coverages[model] = flight.memoize_value(
            ("coverage", model and model.site.name),
            (model, photos, states[model], site_links),
            partial(compute_coverage, flight, model, photos, site_links, review_state),
        )
    summaries = {photo.id: photo for coverage in coverages.values() for photo in coverage.photos}
    sites = _summarize_sites(flight, groups, coverages, findings.values(), review_state)
    labels = [*run.settings.classes, *(finding.label for finding in findings.values())]
    levels = [*severity_table.levels, *(finding.severity for finding in findings.values())]
    repaired_ids = review_state.repaired_ids
    return InspectionResult(
        flight=flight,
        photos={photo_id: summaries[photo_id] for photo_id in flight.photos},
        findings=findings,
        sites=sites,
        defect_classes=[label for label in dict.fromkeys(labels) if run.settings.is_defect(label)],
        severities=list(dict.fromkeys(levels)),
        changes=list_changes(comparison, findings, sites, models, repaired_ids)
        if run.previous
        else [],
        capture_range=capture_range,
        site_models=models,
        comparison=comparison,
    )


def _group_photos(flight: Flight, assignments: dict[str, str]) -> _PhotoGroups:
    sites = {site.name: site for site in flight.sites}
    photos_by_site: dict[Tower, list[LocatedPhoto]] = defaultdict(list)
    unassigned_photos: list[LocatedPhoto] = []
    for photo in flight.photos.values():
        site = sites.get(assignments.get(photo.observation.image_id, ""), photo.site)
        (photos_by_site[sites[site.name]] if site else unassigned_photos).append(photo)
    fill_geometry_cache(flight, photos_by_site)
    groups: _PhotoGroups = {}
    for site, photos in photos_by_site.items():
        build_model = partial(build_site_model, flight, site, photos)
        groups[flight.memoize_value(("model", site.name), photos, build_model)] = photos
    return groups | {None: unassigned_photos}


def _select_states(review_state: ReviewState, photos: list[LocatedPhoto]) -> list[object]:
    """Return the parts of `review_state` that refer to `photos`, for comparison."""
    image_ids = [photo.observation.image_id for photo in photos]
    return [
        list(map(mapping.get, image_ids))
        for mapping in (
            review_state.region_states,
            review_state.full_reviews,
            review_state.photo_marks,
            review_state.tower_assignments,
        )
    ]


def _compute_capture_range(flight: Flight) -> tuple[str, str] | None:
    times = [time for photo in flight.photos.values() if (time := photo.observation.captured)]
    return (min(times), max(times)) if times else None


def _summarize_sites(
    flight: Flight,
    groups: _PhotoGroups,
    coverages: dict[SiteModel | None, Coverage],
    findings: Iterable[Finding],
    review_state: ReviewState,
) -> list[SiteSummary]:
    finding_ids: dict[str | None, list[str]] = defaultdict(list)
    open_sites = set()
    for finding in findings:
        if finding.verdict != "rejected":
            finding_ids[finding.site].append(finding.id)
        if finding.verdict == "open":
            open_sites.add(finding.site)
    unplaced_photos: dict[str, list[PhotoSummary]] = defaultdict(list)
    for coverage in coverages.values():
        for photo in coverage.photos:
            for name in photo.candidate_sites:
                unplaced_photos[name].append(photo)
    models, summaries = {model.site.name: model for model in groups if model}, []
    for site in flight.sites:
        name, model = site.name, models.get(site.name)
        photos = groups[model] if model else []
        image_ids = [photo.observation.image_id for photo in photos]
        is_assigned = any(image_id in review_state.tower_assignments for image_id in image_ids)
        arguments = (
            coverages[model] if model else _NO_COVERAGE,
            bool(photos) and not is_assigned and all(map(is_facing_away, photos)),
            unplaced_photos.get(name, []),
            finding_ids.get(name, []),
            None if name in open_sites else review_state.get_sign_off(name, image_ids),
        )
        summaries.append(
            flight.memoize_value(
                ("site", name), arguments, partial(summarize_site, site, *arguments)
            )
        )
    return summaries
