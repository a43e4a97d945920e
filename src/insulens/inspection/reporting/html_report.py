"""Rendering of report.html: a page with no JavaScript that references only the crop images."""

from collections import Counter, defaultdict
from datetime import datetime
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from insulens.core.boxes import Rect
from insulens.inspection.aggregation.display_labels import format_count, format_label, format_status
from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.aggregation.summaries import Change, Finding
from insulens.inspection.quality.rules import REASON_TEXTS
from insulens.inspection.reporting import tower_layout
from insulens.inspection.reporting.map_layout import compute_map_layout
from insulens.inspection.reporting.writers import STATUS_COLORS, build_severity_colors
from insulens.inspection.storage import crops
from insulens.system.filesystem import replace_atomically


def write_report(path: Path, result: InspectionResult) -> None:
    """Render `result` and atomically replace the HTML file at `path`."""
    run = result.flight.run
    findings_by_site: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in result.active_findings:
        findings_by_site[finding.site].append(finding)
    photos_by_status, sites_by_status = defaultdict(list), defaultdict(list)
    for photo in result.photos.values():
        photos_by_status["pending" if photo.is_pending else photo.status].append(photo)
    for site in result.sites:
        sites_by_status[site.status].append(site)
    changes_by_kind: dict[str, list[Change]] = defaultdict(list)
    for change in result.changes:
        changes_by_kind[change.change].append(change)
    reason_counts = Counter(
        reason for photo in photos_by_status["not_judged"] for reason in photo.reasons
    )
    template = _get_template_environment().get_template("report.html")
    chunks = template.generate(
        result=result,
        run=run,
        flight_dates=" to ".join(dict.fromkeys(map(_format_date, result.capture_range or ()))),
        severity_colors=build_severity_colors(result.severities),
        changes_by_kind=changes_by_kind,
        sites_to_refly=[x for x in result.sites if x.refly and x.status != "not_photographed"],
        site_noun="site" if run.towers is None else "tower",
        findings_by_site=findings_by_site,
        site_anchors={name: f"work-{number}" for number, name in enumerate(findings_by_site, 1)},
        sites_by_name={site.name: site for site in result.sites},
        photos_by_status=photos_by_status,
        sites_by_status=sites_by_status,
        unmatched_photos=[
            photo
            for photo in result.photos.values()
            if photo.site is None and photo.mark != "no_insulator"
        ],
        reason_rows=[
            (description, reason_counts[description], hint)
            for description, hint in REASON_TEXTS.values()
            if reason_counts[description]
        ],
        verdict_counts=Counter(finding.verdict for finding in result.findings.values()),
        map_layout=compute_map_layout(result),
    )
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        file.writelines(chunks)


@cache
def _get_template_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("insulens.inspection.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        crops=crops,
        tower_layout=tower_layout,
        format_date=_format_date,
        format_label=format_label,
        format_status=format_status,
        format_box_style=_format_box_style,
        format_count=format_count,
        format_label_counts=_format_label_counts,
        status_colors=STATUS_COLORS,
    )
    environment.filters["format_label"] = format_label
    return environment


def _format_date(timestamp: str) -> str:
    time = datetime.fromisoformat(timestamp)
    return f"{time.day} {time:%B %Y}"


def _format_label_counts(findings: list[Finding]) -> str:
    label_counts = Counter(finding.label for finding in findings)
    return ", ".join(f"{count} × {format_label(label)}" for label, count in label_counts.items())


def _format_box_style(box: Rect, window: Rect) -> str:
    """Return the CSS that positions `box` on an image of `window`. Both are in photo pixels."""
    window_width, window_height = window[2] - window[0], window[3] - window[1]
    left, top = (box[0] - window[0]) / window_width, (box[1] - window[1]) / window_height
    width, height = (box[2] - box[0]) / window_width, (box[3] - box[1]) / window_height
    return f"left:{left:.1%};top:{top:.1%};width:{width:.1%};height:{height:.1%}"
