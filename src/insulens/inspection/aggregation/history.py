"""Converts a finished inspection to the baseline of the next flight."""

from msgspec.structs import replace

from insulens.inspection.aggregation.findings import compute_region_id
from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.aggregation.summaries import Finding
from insulens.inspection.geometry.baseline import Baseline, BaselineFinding, BaselineSite
from insulens.inspection.storage.crops import get_crop_name


def build_baseline(result: InspectionResult) -> Baseline:
    """Return the defects that are open after `result`, including those that it did not see."""
    findings = [_convert_finding(result, finding) for finding in result.active_findings]
    sites = {
        name: BaselineSite(
            name, model.site.position, [x.center for x in model.reconstruction.strings]
        )
        for name, model in result.site_models.items()
    }
    absent_ids = {x.id for x in result.changes if x.change in ("not_seen", "not_reflown")}
    previous_sites = (
        {x.name: x for x in result.flight.run.previous.sites} if result.flight.run.previous else {}
    )
    flown_names = {name for name, site in sites.items() if site.string_centers}
    for finding in result.comparison.previous_findings:
        if finding.id not in absent_ids:
            continue
        if finding.id not in result.comparison.aligned_ids:
            if finding.site in flown_names:  # The two reconstructions could not be aligned.
                finding = replace(finding, point=None, string_index=None)
            elif finding.site in previous_sites:
                sites[finding.site] = previous_sites[finding.site]
        findings.append(finding)
    site_names = {finding.site for finding in findings}
    return Baseline(
        captured=result.capture_range[1] if result.capture_range else None,
        sites=[site for site in sites.values() if site.name in site_names],
        findings=findings,
    )


def _convert_finding(result: InspectionResult, finding: Finding) -> BaselineFinding:
    best, model = finding.occurrences[0], result.site_models.get(finding.site or "")
    string_count = len(model.reconstruction.strings) if model else 0
    string_indices = {model.get_string_id(x): x for x in range(string_count)} if model else {}
    return BaselineFinding(
        id=finding.id,
        site=finding.site,
        label=finding.label,
        first_seen=finding.first_seen,
        crop=get_crop_name(best.image_id, best.box),
        location=finding.location,
        point=finding.point,
        string_index=string_indices.get(finding.string_id or ""),
        disc=finding.disc,
        region_ids=tuple(map(compute_region_id, finding.regions)),
    )
