"""The `insulens inspect`, `insulens remove` and `insulens work-order` commands."""

import logging
import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from insulens.cli import options

if TYPE_CHECKING:
    from insulens.inspection.aggregation.result import InspectionResult

logger = logging.getLogger(__name__)
app = typer.Typer()

InspectionDirectory = Annotated[
    Path, typer.Argument(metavar="DIR", help="The output directory of `insulens inspect`.")
]


@app.command("inspect")
def run_inspect_command(
    input_paths: options.Inputs,
    output_directory: Annotated[
        Path,
        typer.Option(
            "--out", help="The output directory. Use it again to resume or to add photos."
        ),
    ],
    towers: Annotated[
        Path | None, typer.Option(help="A tower register: a spreadsheet, or a GIS file.")
    ] = None,
    crs: options.Crs = None,
    columns: options.Columns = None,
    previous: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The inspection of the previous flight.")
    ] = None,
    max_distance: Annotated[
        float | None,
        typer.Option(
            help="The maximum distance from a photo to its tower, in meters.", show_default="100"
        ),
    ] = None,
    severities: Annotated[Path | None, typer.Option(help="A CSV file of severity rules.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The address of a running Ray cluster.")
    ] = None,
    model: options.Model = None,
    mode: options.Mode = None,
    device: options.Device = "cpu",
    finder: options.Finder = None,
    roles: options.Roles = None,
) -> None:
    """Create a report and a work list by tower from a flight's photos."""
    from insulens.inspection.pipeline import run_inspection
    from insulens.inspection.reporting.outputs import REPORT_FILE_NAME
    from insulens.inspection.storage.output_files import list_outdated_files
    from insulens.media.discovery import find_inputs
    from insulens.system.filesystem import validate_output_directory

    input_files = find_inputs(input_paths)
    validate_output_directory(output_directory, (input_file.path for input_file in input_files))
    result = run_inspection(
        input_files,
        output_directory,
        options.build_detector_options(model, mode, device, finder, roles),
        register_path=towers,
        crs=crs,
        columns=options.parse_key_values(columns),
        previous_directory=previous,
        max_distance=max_distance,
        severities_path=severities,
        ray_address=ray,
    )
    _log_summary(result)
    print(output_directory / REPORT_FILE_NAME)
    input_names = {os.fspath(input_file.path) for input_file in input_files}
    has_unreadable_input = any(
        result.flight.photos[photo.id].absolute_path in input_names for photo in result.unreadable
    )
    raise typer.Exit(1 if has_unreadable_input or list_outdated_files(output_directory) else 0)


@app.command("remove")
def run_remove_command(
    directory: InspectionDirectory,
    selectors: Annotated[
        list[str],
        typer.Argument(metavar="PHOTO...", help="Files or directories, as photos.csv names them."),
    ],
) -> None:
    """Remove photos and their findings from an inspection. The files are not deleted."""
    from insulens.inspection.removal import remove_photos

    names = remove_photos(directory, selectors)
    print(*names, sep="\n")
    logger.info("Files removed from %s: %d", directory, len(names))


@app.command("work-order")
def run_work_order_command(
    directory: InspectionDirectory,
    include_open: Annotated[
        bool, typer.Option("--include-open", help="Also list the findings that are not reviewed.")
    ] = False,
) -> None:
    """Write the confirmed defects to work-order.xlsx and work-order.pdf."""
    from insulens.inspection.review.session import ReviewSession

    with ReviewSession(directory) as session:
        print(*session.write_work_order(include_open=include_open), sep="\n")


def _log_summary(result: "InspectionResult") -> None:
    for photo in result.unreadable:
        logger.warning("insulens: %s: %s", photo.path, photo.error)
    has_register = result.flight.run.towers is not None
    counts_by_title: dict[str, Counter[str]] = {
        "Findings": Counter(finding.severity for finding in result.active_findings),
        "Photos": Counter(photo.status for photo in result.photos.values()),
        "Towers" if has_register else "Sites": Counter(site.status for site in result.sites),
    }
    for title, counts in counts_by_title.items():
        parts = (f"{count} {name.replace('_', ' ')}" for name, count in counts.items())
        logger.info("%s: %s", title, ", ".join(parts) or "none")
    unassigned_count = sum(photo.site is None for photo in result.photos.values())
    if has_register and unassigned_count:
        logger.warning(
            "Photos that match no tower: %d. Assign them in `insulens review`.", unassigned_count
        )
