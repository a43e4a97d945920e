"""The content of a work order, as the display text that both of its files show."""

from collections import Counter, defaultdict
from datetime import date
from pathlib import Path

import cv2
import msgspec
import numpy as np

from insulens.core.boxes import Rect
from insulens.core.records import Position
from insulens.inspection.aggregation.display_labels import format_label, format_status
from insulens.inspection.aggregation.findings import Finding
from insulens.inspection.aggregation.result import InspectionResult, SiteSummary
from insulens.inspection.reporting.writers import build_severity_colors
from insulens.inspection.storage import crops
from insulens.inspection.storage.database import InspectionDatabase
from insulens.media.drawing import encode_jpeg
from insulens.media.photos import read_photo
from insulens.system.parallel import map_parallel

_NO_TOWER_NAME = "No tower"
_MARKER_COLOR = (255, 214, 0)
_MARKER_MARGIN = 9
"""In pixels of the image, so that the marker hides no defect and is visible in an overview."""


class Location(msgspec.Struct, frozen=True):
    latitude: float
    longitude: float
    text: str
    map_url: str


class DefectEntry(msgspec.Struct, frozen=True, kw_only=True):
    """One finding. Unknown values are empty."""

    id: str
    label: str
    is_open: bool
    severity: str
    severity_color: str
    due: str
    location_on_tower: str
    circuit: str
    phase: str
    action: str
    comment: str
    views: str
    history: str
    reviewer: str
    review_date: str
    photo: str
    location: Location | None
    position_source: str
    close_up: str | None
    """A file name in the image directory, as is `overview`."""
    overview: str | None


class TowerEntry(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    defects: list[DefectEntry]
    first_number: int = 1
    """The number that the PDF prints before the first of `defects`."""
    line: str = ""
    status: str = ""
    photo_count: int = 0
    open_count: int = 0
    """The number of its unreviewed findings, whether or not they are in `defects`."""
    coverage_gaps: str = ""
    remaining_work: list[str] = []
    """What to re-fly or review to close `coverage_gaps`."""
    sign_off: str = ""
    location: Location | None = None
    attributes: dict[str, str] = {}
    """The register's other columns, by heading."""


class WorkOrder(msgspec.Struct, frozen=True, kw_only=True):
    title: str
    issue_date: str
    flight_dates: str
    note: str
    warnings: list[str]
    severity_counts: list[tuple[str, str, int]]
    """The name, color and defect count of each level, most severe first."""
    status_counts: list[tuple[str, int]]
    towers: list[TowerEntry]
    """Those with listed defects come first, most severe first."""


def build_work_order(
    database: InspectionDatabase,
    result: InspectionResult,
    include_open: bool,
    image_directory: Path,
) -> WorkOrder:
    """Collect the confirmed findings, and write their marked images to `image_directory`."""
    findings = [x for x in result.active_findings if include_open or x.verdict == "confirmed"]
    colors = build_severity_colors(result.severities)

    def build_entry(finding: Finding) -> DefectEntry:
        images = _write_marked_images(database, result, finding, image_directory)
        return _build_defect_entry(result, finding, colors[finding.severity], *images)

    defects_by_site: dict[str | None, list[DefectEntry]] = defaultdict(list)
    for finding, entry in zip(findings, map_parallel(build_entry, findings), strict=True):
        defects_by_site[finding.site].append(entry)
    open_counts = Counter(x.site for x in result.active_findings if x.verdict == "open")
    sites: dict[str | None, SiteSummary] = {site.name: site for site in result.sites}
    severity_counts = Counter(finding.severity for finding in findings)
    status_counts = Counter(format_status(site.status) for site in result.sites)
    return WorkOrder(
        title=database.output_directory.resolve().name.encode(errors="replace").decode(),
        issue_date=date.today().isoformat(),
        flight_dates=" to ".join(dict.fromkeys(x[:10] for x in result.capture_range or ())),
        note=result.note or "",
        warnings=_list_warnings(result, open_counts.total(), include_open),
        severity_counts=[(x, colors[x], severity_counts[x]) for x in result.severities],
        status_counts=status_counts.most_common(),
        towers=[
            _build_tower_entry(sites.get(name), defects_by_site.get(name, []), open_counts[name])
            for name in dict.fromkeys([*defects_by_site, *sites])
        ],
    )


def _list_warnings(result: InspectionResult, open_count: int, include_open: bool) -> list[str]:
    warnings = []
    if result.flight.run.finished_at is None:
        warnings.append("The inspection is unfinished: some photos may not be processed yet.")
    if open_count:
        treatment = "listed and marked" if include_open else "not listed"
        warnings.append(f"Findings that are not reviewed, and are {treatment}: {open_count}.")
    return warnings


def _build_defect_entry(
    result: InspectionResult,
    finding: Finding,
    severity_color: str,
    close_up: str | None,
    overview: str | None,
) -> DefectEntry:
    views = str(finding.view_count)
    if finding.expected_view_count:
        views += f" of {finding.expected_view_count}"
    history = format_status(finding.change) if finding.change else ""
    if finding.change == "still_open" and finding.first_seen:
        history += f" since {finding.first_seen}"
    is_open = finding.verdict == "open"
    return DefectEntry(
        id=finding.id,
        label=format_label(finding.label),
        is_open=is_open,
        severity=finding.severity,
        severity_color=severity_color,
        due=finding.due or "",
        location_on_tower=finding.location,
        circuit=finding.circuit,
        phase=finding.phase,
        action=finding.action,
        comment=finding.comment,
        views=views,
        history=history,
        reviewer="" if is_open else finding.reviewer,
        review_date="" if is_open else finding.decided_at[:10],
        photo=result.photos[finding.occurrences[0].photo_id].title,
        location=_build_location(finding.position) if finding.position else None,
        position_source=finding.position_source or "",
        close_up=close_up,
        overview=overview,
    )


def _build_tower_entry(
    site: SiteSummary | None, defects: list[DefectEntry], open_count: int
) -> TowerEntry:
    if site is None:
        return TowerEntry(name=_NO_TOWER_NAME, defects=defects, open_count=open_count)
    sign_off = site.sign_off
    return TowerEntry(
        name=site.name,
        defects=defects,
        line=site.line,
        status=format_status(site.status),
        photo_count=len(site.photo_ids),
        open_count=open_count,
        coverage_gaps=site.reason,
        remaining_work=site.refly,
        sign_off=f"{sign_off.reviewer} {sign_off.decided_at[:10]}".strip() if sign_off else "",
        location=_build_location(site.position),
        attributes=site.attributes,
    )


def _build_location(position: Position) -> Location:
    latitude, longitude = round(position.latitude, 6), round(position.longitude, 6)
    url = f"https://www.google.com/maps/search/?api=1&query={latitude:.6f}%2C{longitude:.6f}"
    return Location(latitude, longitude, f"{latitude:.6f}, {longitude:.6f}", url)


def _write_marked_images(
    database: InspectionDatabase, result: InspectionResult, finding: Finding, directory: Path
) -> tuple[str | None, str | None]:
    """Write the close-up and the overview of the best view, and return their file names."""
    occurrence = finding.occurrences[0]
    photo, box = result.photos[occurrence.photo_id], occurrence.box
    width, height = photo.width or 1, photo.height or 1

    def write_image(suffix: str, crop_name: str, window: Rect) -> str | None:
        if (content := database.read_crop(crop_name)) is None:
            return None
        path = directory / f"{finding.id}-{suffix}.jpg"
        path.write_bytes(_draw_marker(content, box, window))
        return path.name

    crop_window = crops.compute_crop_window(box, width, height)
    return (
        write_image("close-up", crops.get_crop_name(occurrence.image_id, box), crop_window),
        write_image(
            "overview", crops.get_overview_name(occurrence.image_id), (0, 0, width, height)
        ),
    )


def _draw_marker(jpeg: bytes, box: Rect, window: Rect) -> bytes:
    """Outline `box` in the image `jpeg`, which shows `window`. Both are in photo pixels."""
    pixels = read_photo(jpeg).pixels.copy()
    scale = pixels.shape[1] / (window[2] - window[0])
    corners = (np.reshape(box, (2, 2)) - window[:2]) * scale + [[-_MARKER_MARGIN], [_MARKER_MARGIN]]
    top_left, bottom_right = corners.round().astype(int).tolist()
    # The dark edge keeps the marker visible in a grayscale print.
    for color, thickness in (((0, 0, 0), 4), (_MARKER_COLOR, 2)):
        cv2.rectangle(pixels, top_left, bottom_right, color, thickness)
    return encode_jpeg(pixels, 82)
