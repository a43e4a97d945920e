"""The output files of an inspection. All except severities.csv are derived from the database."""

import logging
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from insulens.core.boxes import Rect
from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.reporting import geo_writers, rows, source_images
from insulens.inspection.reporting.html_report import write_report
from insulens.inspection.reporting.writers import (
    write_json_lines,
    write_table,
)
from insulens.inspection.storage.crops import CROPS_DIRECTORY_NAME
from insulens.inspection.storage.database import InspectionDatabase
from insulens.inspection.storage.output_files import OutputStage, remove_files
from insulens.system.errors import UnreadableError
from insulens.system.filesystem import PARTIAL_FILE_PREFIX
from insulens.system.parallel import map_parallel

logger = logging.getLogger(__name__)

REPORT_FILE_NAME = "report.html"
DERIVED_FILE_NAMES = (
    *(REPORT_FILE_NAME, "photos.jsonl", "photos.csv", "towers.csv", "changes.csv"),
    *("findings.csv", "findings.geojson", "findings.kml", "towers.geojson", "cameras.geojson"),
)


def remove_outputs(database: InspectionDatabase) -> None:
    """Delete the derived files before a change, so that a crash leaves none that is out of date."""
    remove_files(database, DERIVED_FILE_NAMES)


def write_outputs(
    database: InspectionDatabase, result: InspectionResult, decision_version: tuple[int, int]
) -> list[str] | None:
    """Write the crops, tables, maps and report of `result`. The caller locks the directory.

    Args:
        database: The inspection's database.
        result: The result to write.
        decision_version: The value of `database.get_decision_version()` that `result` reflects.

    Returns:
        The names of the files that another program has locked, or None if a newer decision has
        made `result` obsolete, in which case no derived file is written.
    """
    write_crops(database, result)
    with OutputStage(database) as stage:
        _write_derived_files(stage.create_path, result)
        locked_names = stage.commit_files(
            lambda: database.get_decision_version() == decision_version
        )
    for name in locked_names or []:
        logger.warning(
            "%s is open in another program and is out of date: close it, then repeat the command",
            database.output_directory / name,
        )
    return locked_names


def _write_derived_files(get_path: Callable[[str], Path], result: InspectionResult) -> None:
    write_json_lines(get_path("photos.jsonl"), rows.iter_photo_records(result))
    write_table(get_path("photos.csv"), rows.PHOTO_COLUMNS, rows.iter_photo_rows(result))
    write_table(
        get_path("findings.csv"), rows.list_finding_columns(result), rows.iter_finding_rows(result)
    )
    for name, features in (
        ("findings.geojson", geo_writers.iter_finding_features(result)),
        ("towers.geojson", geo_writers.iter_tower_features(result)),
        ("cameras.geojson", geo_writers.iter_camera_features(result)),
    ):
        geo_writers.write_geojson(get_path(name), features)
    geo_writers.write_kml(get_path("findings.kml"), result)
    if result.flight.run.previous:
        write_table(get_path("changes.csv"), rows.CHANGE_COLUMNS, rows.iter_change_rows(result))
    if result.flight.run.towers is not None:
        write_table(
            get_path("towers.csv"), rows.list_tower_columns(result), rows.iter_tower_rows(result)
        )
    write_report(get_path(REPORT_FILE_NAME), result)


def write_crops(database: InspectionDatabase, result: InspectionResult) -> None:
    """Write the crops of `result` that the crops directory lacks, rendering them if necessary."""
    stored_names, boxes_by_photo = database.list_crop_names(), _group_boxes_by_photo(result)
    used_names = _list_previous_crop_names(result)
    incomplete_photos = []
    for photo_id, boxes in boxes_by_photo.items():
        photo = result.flight.photos[photo_id]
        names = source_images.list_crop_names(photo, boxes)
        used_names.update(names)
        if not stored_names.issuperset(names):
            incomplete_photos.append(photo_id)

    def store_crops(photo_id: str) -> None:
        photo = result.flight.photos[photo_id]
        try:
            source_images.store_crops(database, photo, boxes_by_photo[photo_id])
        except UnreadableError as error:
            logger.warning("A crop is missing from the report: %s", error)

    list(map_parallel(store_crops, incomplete_photos))
    for name in used_names:
        source_images.export_crop(database, name)


def remove_stale_files(database: InspectionDatabase, result: InspectionResult) -> None:
    """Delete the crops that `result` does not use, and the temporary files of a killed run."""
    boxes_by_photo, used_names = _group_boxes_by_photo(result), _list_previous_crop_names(result)
    for photo in result.flight.photos.values():
        defects = photo.observation.defects
        if boxes := [*boxes_by_photo.get(photo.id, []), *(defect.box for defect in defects)]:
            used_names.update(source_images.list_crop_names(photo, boxes))
    stale_names = database.list_crop_names() - used_names
    for name in stale_names:
        path = database.output_directory / CROPS_DIRECTORY_NAME / name
        if path.is_file() and path.read_bytes() == database.read_crop(name):
            path.unlink()
    database.delete_crops(stale_names)
    for path in database.output_directory.glob(f"{PARTIAL_FILE_PREFIX}*"):
        path.unlink(missing_ok=True)


def _list_previous_crop_names(result: InspectionResult) -> set[str]:
    baseline = result.flight.run.previous
    return {finding.crop for finding in baseline.findings if finding.crop} if baseline else set()


def _group_boxes_by_photo(result: InspectionResult) -> dict[str, list[Rect]]:
    boxes_by_photo = defaultdict(list)
    for finding in result.findings.values():
        for occurrence in finding.occurrences:
            boxes_by_photo[occurrence.photo_id].append(occurrence.box)
    for change in result.changes:
        if change.current_view:
            boxes_by_photo[change.current_view.photo_id].append(change.current_view.box)
    return boxes_by_photo
