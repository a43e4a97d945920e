"""Conversion of an `InspectionResult` to the flat records of the CSV, JSON and map files."""

from collections.abc import Iterator
from typing import Any

import msgspec

from insulens.core.records import PhotoResult
from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.aggregation.summaries import Finding
from insulens.inspection.storage.crops import CROPS_DIRECTORY_NAME, get_crop_name

type Row = dict[str, Any]

_FINDING_COLUMNS = (
    *("id", "tower", "site", "line", "severity", "label", "review", "score", "comment"),
    *("latitude", "longitude", "position_source", "path", "time", "x1", "y1", "x2", "y2"),
    *("crop", "sightings", "evidence", "expected_views", "captured", "height", "disc"),
    *("disc_count", "location", "other_labels", "suggested_merges", "change", "first_seen", "due"),
    *("circuit", "phase", "action", "reviewer"),
)
PHOTO_COLUMNS = (
    *("path", "time", "status", "reason", "tower", "site", "matched_by", "distance"),
    *("latitude", "longitude", "position_source", "reviewed", "findings", "captured"),
)
_TOWER_COLUMNS = (
    *("tower", "photos", "findings", "status", "severity", "reason"),
    *("line", "latitude", "longitude", "strings_located", "strings_judged", "refly"),
)
CHANGE_COLUMNS = ("id", "tower", "label", "change", "site", "location", "first_seen")
_RESERVED_COLUMNS = frozenset((*_FINDING_COLUMNS, *_TOWER_COLUMNS))
_COPIED_FIELDS = (
    *("id", "severity", "label", "comment", "position_source", "captured", "height", "disc"),
    *("disc_count", "location", "change", "first_seen", "due", "circuit", "phase", "action"),
    "reviewer",
)


def list_finding_columns(result: InspectionResult) -> list[str]:
    return [*_FINDING_COLUMNS, *_list_register_columns(result)]


def list_tower_columns(result: InspectionResult) -> list[str]:
    return [*_TOWER_COLUMNS, *_list_register_columns(result)]


def build_finding_row(finding: Finding, result: InspectionResult) -> Row:
    """Return the columns of `finding`. Its best occurrence gives the box and crop."""
    best, position = finding.occurrences[0], finding.position
    photos = [result.photos[occurrence.photo_id] for occurrence in finding.occurrences]
    site = None if finding.site is None else result.site_models[finding.site].site
    return dict.fromkeys(_FINDING_COLUMNS) | {
        **{name: getattr(finding, name) for name in _COPIED_FIELDS},
        **build_site_columns(result, finding.site),
        "line": site.line if site else None,
        "review": finding.verdict,
        "score": best.score,
        "latitude": position.latitude if position else None,
        "longitude": position.longitude if position else None,
        "path": photos[0].path,
        "time": photos[0].time,
        **dict(zip(("x1", "y1", "x2", "y2"), best.box, strict=True)),
        "crop": f"{CROPS_DIRECTORY_NAME}/{get_crop_name(best.image_id, best.box)}",
        "sightings": len({photo.id for photo in photos}),
        "evidence": " | ".join(dict.fromkeys(photo.title for photo in photos)),
        "expected_views": finding.expected_view_count,
        "other_labels": " | ".join(finding.other_labels),
        "suggested_merges": " ".join(finding.suggested_merges),
        **_rename_attributes(site.attributes if site else {}),
    }


def iter_finding_rows(result: InspectionResult) -> Iterator[Row]:
    """Yield the row of each finding that is not rejected."""
    return (build_finding_row(finding, result) for finding in result.active_findings)


def iter_photo_records(result: InspectionResult) -> Iterator[Row]:
    """Yield each photo's record in the format of `insulens detect`, plus the inspection's keys."""
    for summary in result.photos.values():
        photo = result.flight.photos[summary.id]
        observation = photo.observation
        is_reassigned = summary.site != (photo.site.name if photo.site else None)
        match = None if is_reassigned else photo.match
        distance = match.distance if match else None
        detections = observation.defects + observation.objects
        detect_record = PhotoResult(
            path=summary.path,
            width=summary.width,
            height=summary.height,
            error=summary.error,
            position=observation.pose.position if observation.pose else None,
            detections=sorted(detections, key=lambda detection: -detection.score),
            time=msgspec.UNSET if summary.time is None else summary.time,
        )
        yield msgspec.to_builtins(detect_record) | {
            "status": summary.status,
            "reason": "; ".join(summary.reasons) or None,
            **build_site_columns(result, summary.site),
            "matched_by": match.method if match else "reviewer" if is_reassigned else None,
            "distance": None if distance is None else round(distance, 1),
            "position_source": observation.pose.source if observation.pose else None,
            "captured": summary.captured,
            "reviewed": summary.reviewed,
            "findings": [
                finding_id
                for finding_id in summary.finding_ids
                if result.findings[finding_id].verdict != "rejected"
            ],
        }


def iter_photo_rows(result: InspectionResult) -> Iterator[Row]:
    """Yield each photo's record, flattened for `PHOTO_COLUMNS`."""
    for record in iter_photo_records(result):
        yield record | (record["position"] or {}) | {"findings": " ".join(record["findings"])}


def iter_tower_rows(result: InspectionResult) -> Iterator[Row]:
    """Yield the columns of each site."""
    for site in result.sites:
        yield {
            "tower": site.name,
            "photos": len(site.photo_ids),
            "findings": len(site.finding_ids),
            "status": site.status,
            "severity": result.findings[site.finding_ids[0]].severity if site.finding_ids else None,
            "reason": site.reason,
            "line": site.line,
            **msgspec.structs.asdict(site.position),
            "strings_located": len(site.strings),
            "strings_judged": sum(string.is_judged for string in site.strings),
            "refly": " ".join(site.refly),
            **_rename_attributes(site.attributes),
        }


def build_site_columns(result: InspectionResult, site_name: str | None) -> Row:
    """Use separate columns, so that an inferred site is never mistaken for a registered tower."""
    if result.flight.run.towers is None:
        return {"tower": None, "site": site_name}
    return {"tower": site_name, "site": None}


def iter_change_rows(result: InspectionResult) -> Iterator[Row]:
    """Yield the `CHANGE_COLUMNS` of each defect of either flight."""
    for change in result.changes:
        yield msgspec.structs.asdict(change) | build_site_columns(result, change.site)


def _list_register_columns(result: InspectionResult) -> list[str]:
    headings = {heading: "" for site in result.sites for heading in site.attributes}
    return list(_rename_attributes(headings))


def _rename_attributes(attributes: dict[str, str]) -> dict[str, str]:
    """Prefix each register column that has the name of an output column, such as `height`."""
    return {
        f"register_{heading}" if heading.casefold() in _RESERVED_COLUMNS else heading: value
        for heading, value in attributes.items()
    }
