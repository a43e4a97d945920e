"""The severity, due date, suggested merges and order of the findings."""

from collections import Counter, defaultdict
from datetime import date, timedelta
from functools import partial

from msgspec.structs import replace

from insulens.inspection.aggregation.findings import FindingDraft
from insulens.inspection.aggregation.flight import Flight
from insulens.inspection.aggregation.occurrences import DefectKey
from insulens.inspection.aggregation.severities import DefectFacts, SeverityTable
from insulens.inspection.aggregation.summaries import Finding
from insulens.inspection.geometry.baseline import BaselineFinding

_LOST_DISC_CLASS = "string_drop"
_MAX_SUGGESTION_COUNT = 3


def prioritize_findings(
    flight: Flight,
    drafts: list[FindingDraft],
    severity_table: SeverityTable,
    previous_findings: dict[FindingDraft, BaselineFinding] | None,
    default_date: str | None,
) -> list[Finding]:
    """Complete `drafts`, and return them grouped by site with the most urgent first.

    Args:
        flight: Memoizes the results.
        drafts: All findings of the flight.
        severity_table: The rules.
        previous_findings: The same defect in the previous flight; None if there is no such flight.
        default_date: The date of a finding whose photos have no capture time.
    """
    matches = previous_findings or {}
    ids = {x: matches[x].id if x in matches else x.finding.id for x in drafts}
    suggestions = _suggest_merges(drafts)
    lost_counts = _count_lost_discs(drafts, suggestions)
    findings = []
    for draft in drafts:
        change = None if previous_findings is None else "still_open" if draft in matches else "new"
        suggested_ids = [ids[other] for other in suggestions.get(draft, ())]
        lost_count = lost_counts.get(draft.string_key, 0)
        inputs = draft, severity_table, lost_count, matches.get(draft), default_date
        complete = partial(
            _complete_finding, *inputs, change=change, suggested_merges=suggested_ids
        )
        findings.append(flight.memoize_value(draft.finding.id, (inputs, suggested_ids), complete))
    return _sort_findings(findings)


def _complete_finding(
    draft: FindingDraft,
    severity_table: SeverityTable,
    lost_count: int,
    previous: BaselineFinding | None,
    default_date: str | None,
    **fields: object,
) -> Finding:
    finding, site = draft.finding, draft.model.site if draft.model else None
    ratings = []
    for label, severity in draft.ratings:
        is_lost = label.casefold() == _LOST_DISC_CLASS
        facts = DefectFacts(label, max(lost_count, is_lost), finding.disc_count, site)
        ratings.append((severity_table.rate_defect(facts, severity), label))
    rating, label = min(ratings, key=lambda pair: pair[0].rank)
    first_seen = (previous and previous.first_seen) or (finding.captured or "")[:10] or default_date
    due = None
    if first_seen and rating.due_days is not None:
        due = (date.fromisoformat(first_seen) + timedelta(rating.due_days)).isoformat()
    return replace(
        finding,
        id=previous.id if previous else finding.id,
        label=label,
        other_labels=list(dict.fromkeys(other for _, other in ratings if other != label)),
        severity=rating.level,
        severity_rank=rating.rank,
        first_seen=first_seen,
        due=due,
        previous_crop=previous.crop if previous else None,
        **fields,
    )


def _suggest_merges(drafts: list[FindingDraft]) -> dict[FindingDraft, list[FindingDraft]]:
    """Suggest the findings that share a reconstructed defect, or that it may be merged with."""
    drafts = [
        x for x in drafts if x.defect_keys and x.finding.verdict != "rejected" and not x.is_split
    ]
    drafts_by_key: dict[DefectKey, list[FindingDraft]] = defaultdict(list)
    for draft in drafts:
        for key in dict.fromkeys(draft.defect_keys):
            drafts_by_key[key].append(draft)
    suggestions = {}
    for draft in drafts:
        keys = list(dict.fromkeys(draft.defect_keys))
        keys += [
            (model, x)
            for model, i in keys
            for x in model.reconstruction.defects[i].merge_candidates
        ]
        others = dict.fromkeys(
            x for key in keys for x in drafts_by_key.get(key, ()) if x is not draft
        )
        suggestions[draft] = list(others)[:_MAX_SUGGESTION_COUNT]
    return suggestions


def _count_lost_discs(
    drafts: list[FindingDraft], suggestions: dict[FindingDraft, list[FindingDraft]]
) -> Counter[object]:
    """Count the missing discs of each string. A single view that may be a duplicate is skipped."""
    counts, distinct_drafts = Counter[object](), set[FindingDraft]()
    for draft in sorted(drafts, key=lambda draft: -draft.finding.view_count):
        is_lost = any(label.casefold() == _LOST_DISC_CLASS for label, _ in draft.ratings)
        if is_lost and draft.string_key and draft.finding.verdict != "rejected":
            is_unverified = draft.finding.view_count == 1 and draft.finding.verdict == "open"
            if not is_unverified or distinct_drafts.isdisjoint(suggestions.get(draft, ())):
                distinct_drafts.add(draft)
                counts[draft.string_key] += 1
    return counts


def _compute_evidence(finding: Finding) -> float:
    """Return the mean score over the views that should show `finding`, shrunk toward 0."""
    total = sum(occurrence.score or 1 for occurrence in finding.occurrences)
    return total / ((finding.expected_view_count or finding.view_count) + 1)


def _sort_findings(findings: list[Finding]) -> list[Finding]:
    """Sort by severity and evidence within each site, and sites by their first active finding."""
    findings = sorted(findings, key=lambda x: (x.severity_rank, -_compute_evidence(x)))
    site_ranks: dict[str | None, int] = {}
    for finding in sorted(findings, key=lambda finding: finding.verdict == "rejected"):
        site_ranks.setdefault(finding.site, len(site_ranks))
    return sorted(findings, key=lambda finding: site_ranks[finding.site])
