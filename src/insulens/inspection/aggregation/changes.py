"""Compares the findings with those of the previous flight."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from msgspec.structs import replace

from insulens.inspection.aggregation.findings import FindingDraft
from insulens.inspection.aggregation.flight import Flight
from insulens.inspection.aggregation.site_model import SiteModel
from insulens.inspection.aggregation.summaries import (
    Change,
    ChangeKind,
    Finding,
    ProjectedView,
    SiteSummary,
)
from insulens.inspection.geometry.alignment import (
    MAX_STRING_DISTANCE,
    apply_transform,
    estimate_transform,
)
from insulens.inspection.geometry.baseline import Baseline, BaselineFinding, BaselineSite, Point3
from insulens.media.geodesy import compute_distance, compute_offset

_MAX_SITE_DISTANCE = 60.0
_MAX_DEFECT_DISTANCE = 0.4
"""Meters between the two positions of one defect, if its disc index is unknown."""
_MAX_APPROXIMATE_DISTANCE = 1.0
"""The same, if the disc index is equal or a single view gives the position."""
_LABEL_MISMATCH_DISTANCE = 0.25


@dataclass(slots=True)
class Comparison:
    """The findings of the previous flight, in the sites and coordinates of this one."""

    previous_findings: list[BaselineFinding] = field(default_factory=list)
    aligned_ids: set[str] = field(default_factory=set)
    """The ids of those whose `point` and `string_index` refer to the current reconstruction."""
    matches: dict[FindingDraft, BaselineFinding] = field(default_factory=dict)


def compare_flights(
    flight: Flight, baseline: Baseline, models: Mapping[str, SiteModel], drafts: list[FindingDraft]
) -> Comparison:
    """Match `drafts` to the findings of `baseline`, by a shared photo or by position."""
    comparison = Comparison()
    aligned_sites = flight.memoize_value(
        "baseline sites", None, lambda: _match_sites(flight, baseline)
    )
    findings_by_site: dict[str | None, list[BaselineFinding]] = {}
    for finding in baseline.findings:
        findings_by_site.setdefault(finding.site, []).append(finding)
    for name, findings in findings_by_site.items():
        previous_site, current_name = aligned_sites.get(name or "", (None, ""))
        aligned = None
        if previous_site and (model := models.get(current_name)):
            align = partial(_align_findings, previous_site, findings, model)
            aligned = flight.memoize_value(("alignment", name), model, align)
        comparison.previous_findings += aligned or findings
        comparison.aligned_ids.update(finding.id for finding in aligned or ())
    drafts_by_site: dict[str | None, list[FindingDraft]] = {}
    drafts_by_region: dict[str, FindingDraft] = {}
    for draft in drafts:
        drafts_by_site.setdefault(draft.finding.site, []).append(draft)
        drafts_by_region |= dict.fromkeys(draft.region_ids, draft)
    candidates = []
    for previous in comparison.previous_findings:
        for region_id in (previous.id, *previous.region_ids):
            if region_id in drafts_by_region:
                cost = -2.0 if drafts_by_region[region_id].finding.id == previous.id else -1.0
                candidates.append((cost, previous, drafts_by_region[region_id]))
        if previous.id in comparison.aligned_ids:
            for draft in drafts_by_site.get(previous.site, ()):
                candidates.append((_compute_cost(previous, draft), previous, draft))
    matched_ids = set()
    for cost, previous, draft in sorted(candidates, key=lambda candidate: candidate[0]):
        if cost < 1 and previous.id not in matched_ids and draft not in comparison.matches:
            comparison.matches[draft] = previous
            matched_ids.add(previous.id)
    return comparison


def list_changes(
    comparison: Comparison,
    findings: Mapping[str, Finding],
    sites: Iterable[SiteSummary],
    models: Mapping[str, SiteModel],
    repaired_ids: set[str],
) -> list[Change]:
    """Return a change for each active finding, and for each previous one that has none."""
    changes = [
        Change(
            id=finding.id,
            site=finding.site,
            label=finding.label,
            change=finding.change or "new",
            first_seen=finding.first_seen,
            location=finding.location,
            previous_crop=finding.previous_crop,
            current_view=ProjectedView(finding.occurrences[0].photo_id, finding.occurrences[0].box),
        )
        for finding in findings.values()
        if finding.verdict != "rejected"
    ]
    strings = {string.id: string for site in sites for string in site.strings}
    for previous in comparison.previous_findings:
        view = None
        if finding := findings.get(previous.id):
            if finding.verdict != "rejected":
                continue
            view = ProjectedView(finding.occurrences[0].photo_id, finding.occurrences[0].box)
        elif previous.id in comparison.aligned_ids and previous.string_index is not None:
            model = models[previous.site or ""]
            # A twin string must be judged too, as the alignment may have confused the two.
            nearby = [strings.get(x) for x in _list_nearby_string_ids(model, previous.string_index)]
            if nearby[0] and all(string and string.is_judged for string in nearby):
                view = nearby[0].views[0]
        kind: ChangeKind = "not_seen" if view else "not_reflown"
        changes.append(
            Change(
                id=previous.id,
                site=previous.site,
                label=previous.label,
                change="repaired" if previous.id in repaired_ids else kind,
                first_seen=previous.first_seen,
                location=previous.location,
                previous_crop=previous.crop,
                current_view=view,
            )
        )
    return changes


def _match_sites(flight: Flight, baseline: Baseline) -> dict[str, tuple[BaselineSite, str]]:
    """Return each previous site and its current name. Inferred sites are matched by position."""
    sites_by_name, matches = {site.name: site for site in flight.sites}, {}
    for previous in baseline.sites:
        site = sites_by_name.get(previous.name)
        if site is None or compute_distance(site.position, previous.origin) > _MAX_SITE_DISTANCE:
            distances = [compute_distance(x.position, previous.origin) for x in flight.sites]
            is_near = min(distances, default=math.inf) <= _MAX_SITE_DISTANCE
            site = flight.sites[distances.index(min(distances))] if is_near else None
        if site:
            matches[previous.name] = previous, site.name
    return matches


def _align_findings(
    previous_site: BaselineSite, findings: list[BaselineFinding], model: SiteModel
) -> list[BaselineFinding] | None:
    """Move `findings` into the coordinates of `model`, or return None if that is ambiguous."""
    offset = (*compute_offset(model.site.position, previous_site.origin), 0)
    source = np.reshape(previous_site.string_centers, (-1, 3)) + offset
    target = np.reshape([string.center for string in model.reconstruction.strings], (-1, 3))
    if (transform := estimate_transform(source, target)) is None:
        return None
    distances = np.linalg.norm(apply_transform(transform, source)[:, None] - target, axis=2)
    aligned_findings = []
    for finding in findings:
        point: Point3 | None = None
        if finding.point:
            east, north, up = apply_transform(transform, np.add(finding.point, offset)).tolist()
            point = east, north, up
        string_index = None
        if (row := finding.string_index) is not None:
            column = int(distances[row].argmin())
            if (
                distances[row, column] < MAX_STRING_DISTANCE
                and distances[:, column].argmin() == row
            ):
                string_index = column
        aligned_findings.append(
            replace(finding, site=model.site.name, point=point, string_index=string_index)
        )
    return aligned_findings


def _compute_cost(previous: BaselineFinding, draft: FindingDraft) -> float:
    """Return the distance of the two findings, as a fraction of the limit for one defect."""
    finding = draft.finding
    if not (previous.point and finding.point and draft.model):
        return math.inf
    distance = math.dist(previous.point, finding.point)
    is_same_string = (
        previous.string_index is not None
        and finding.string_id == draft.model.get_string_id(previous.string_index)
    )
    disc_difference = abs(previous.disc - finding.disc) if previous.disc and finding.disc else None
    if disc_difference and disc_difference > 1:
        return math.inf
    is_approximate = is_same_string and (disc_difference == 0 or finding.view_count == 1)
    limit = _MAX_APPROXIMATE_DISTANCE if is_approximate else _MAX_DEFECT_DISTANCE
    penalty = 0 if previous.label in (x for x, _ in draft.ratings) else _LABEL_MISMATCH_DISTANCE
    # Of two candidates, the one with more views is less likely to be a false detection.
    return distance / limit + penalty / _MAX_DEFECT_DISTANCE + 0.3 / finding.view_count


def _list_nearby_string_ids(model: SiteModel, string_index: int) -> list[str]:
    """Return the id of the string, then those of the strings within the alignment's error."""
    centers = [string.center for string in model.reconstruction.strings]
    distances = sorted((math.dist(x, centers[string_index]), i) for i, x in enumerate(centers))
    return [model.get_string_id(i) for distance, i in distances if distance < MAX_STRING_DISTANCE]
