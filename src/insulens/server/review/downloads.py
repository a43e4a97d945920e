"""The files of an inspection that the pages offer for download."""

import io
import zipfile
from pathlib import Path

import msgspec

from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.reporting.outputs import REPORT_FILE_NAME
from insulens.inspection.storage.crops import CROPS_DIRECTORY_NAME
from insulens.server.files import is_contained_file, read_contained_file

REPORT_ARCHIVE_NAME = "report.zip"
WORK_ORDER_NAMES = ("work-order.xlsx", "work-order.pdf")


class Download(msgspec.Struct, frozen=True):
    name: str
    title: str
    description: str


_DOWNLOADS = (
    Download(WORK_ORDER_NAMES[0], "Work order (Excel)", "A row for each confirmed defect"),
    Download(WORK_ORDER_NAMES[1], "Work order (PDF)", "A sheet for each tower, to print and sign"),
    Download(REPORT_ARCHIVE_NAME, "Report", "A web page and its pictures, zipped"),
    Download("findings.csv", "Findings (CSV)", "A row for each defect"),
    Download("towers.csv", "Towers (CSV)", "The status of each tower"),
    Download("changes.csv", "Changes (CSV)", "Since the previous flight"),
    Download("photos.csv", "Photos (CSV)", "The status of each photo"),
    Download("findings.kml", "Map (KML)", "For Google Earth"),
    Download("findings.geojson", "Findings (GeoJSON)", "A GIS layer"),
    Download("towers.geojson", "Towers (GeoJSON)", "A GIS layer"),
    Download("cameras.geojson", "Cameras (GeoJSON)", "A GIS layer"),
    Download("photos.jsonl", "Detections (JSON Lines)", "Every box, for other programs"),
)


def list_downloads(result: InspectionResult) -> list[Download]:
    run = result.flight.run
    prerequisites = {"towers.csv": run.towers, "changes.csv": run.previous}
    return [item for item in _DOWNLOADS if prerequisites.get(item.name, True) is not None]


def build_report_archive(output_directory: Path) -> bytes:
    """Return a ZIP file with report.html and the crops that it refers to."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        report = read_contained_file(output_directory, output_directory / REPORT_FILE_NAME)
        archive.writestr(REPORT_FILE_NAME, report, zipfile.ZIP_DEFLATED)
        for path in sorted((output_directory / CROPS_DIRECTORY_NAME).glob("*.jpg")):
            if is_contained_file(output_directory, path):
                archive.writestr(f"{CROPS_DIRECTORY_NAME}/{path.name}", path.read_bytes())
    return buffer.getvalue()
