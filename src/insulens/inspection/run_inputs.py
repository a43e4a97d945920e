"""Reading of a run's tower register and previous flight, before anything is written."""

import math
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from insulens.inspection.aggregation.flight import load_flight
from insulens.inspection.aggregation.result import aggregate_results
from insulens.inspection.aggregation.severities import load_stored_severities
from insulens.inspection.geometry.baseline import Baseline
from insulens.inspection.reporting.outputs import DERIVED_FILE_NAMES
from insulens.inspection.storage.database import InspectionDatabase, validate_inspection
from insulens.inspection.towers.register import Tower, read_register, validate_register
from insulens.media.discovery import InputFile
from insulens.media.file_info import sample_positions
from insulens.media.geodesy import EARTH_RADIUS, compute_distance
from insulens.system.errors import InsulensError


def read_validated_register(
    path: Path | None,
    crs: str | None,
    columns: Mapping[str, str] | None,
    input_files: list[InputFile],
    output_directory: Path,
) -> list[Tower] | None:
    """Read the register at `path`, if there is one, and check it against `input_files`."""
    if path is None:
        if crs or columns:
            raise InsulensError("--crs and --column describe a register: add --towers FILE")
        return None
    for output_path in (output_directory / name for name in DERIVED_FILE_NAMES):
        if path.exists() and output_path.exists() and path.samefile(output_path):
            raise InsulensError(
                f"the register {path} has the name of an output file, and inputs are never "
                f"modified: move it out of {output_directory}"
            )
    towers = read_register(path, crs, columns)
    validate_register(path, towers, sample_positions(input_files))
    return towers


def merge_registers(database: InspectionDatabase, towers: list[Tower]) -> list[Tower]:
    """Return `towers`, and the stored towers that have photos and that `towers` does not replace.

    A tower with the same name, or within the matching distance, replaces a stored one. So the
    register of a second line adds to the first, and a corrected register has no duplicates.
    """
    run = database.read_run()
    names = {tower.name for tower in towers}
    if run is None or all(tower.name in names for tower in run.towers or []):
        return towers
    latitude_radius = math.degrees(run.max_distance / EARTH_RADIUS)

    def is_replaced(stored_tower: Tower) -> bool:
        return stored_tower.name in names or any(
            abs(tower.latitude - stored_tower.latitude) <= latitude_radius
            and compute_distance(tower.position, stored_tower.position) <= run.max_distance
            for tower in towers
        )

    sites = dict.fromkeys(photo.site for photo in load_flight(database).photos.values())
    return [site for site in sites if site and not is_replaced(site)] + towers


def read_previous_flight(
    directory: Path | None, output_directory: Path
) -> tuple[Baseline | None, dict[str, bytes]]:
    """Return the findings of the inspection in `directory`, and their crops by file name."""
    if directory is None:
        return None, {}
    validate_inspection(directory)
    if directory.resolve() == output_directory.resolve():
        raise InsulensError(
            f"--previous and --out are both {directory}: give each flight its own output directory"
        )
    from insulens.inspection.aggregation.history import build_baseline

    with closing(InspectionDatabase(directory, read_only=True)) as database:
        severity_table = load_stored_severities(directory)
        result = aggregate_results(load_flight(database), database.read_decisions(), severity_table)
        baseline = build_baseline(result)
        names = {finding.crop for finding in baseline.findings if finding.crop}
        return baseline, {name: crop for name in names if (crop := database.read_crop(name))}
