"""The work order: the confirmed defects as a spreadsheet, and as a PDF with a sheet per tower."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.reporting.outputs import write_crops
from insulens.inspection.reporting.work_order.content import build_work_order
from insulens.inspection.reporting.work_order.pdf import write_pdf
from insulens.inspection.reporting.work_order.spreadsheet import write_spreadsheet
from insulens.inspection.storage.database import InspectionDatabase
from insulens.inspection.storage.output_files import OutputStage
from insulens.system.errors import InsulensError

logger = logging.getLogger(__name__)

SPREADSHEET_FILE_NAME, PDF_FILE_NAME = "work-order.xlsx", "work-order.pdf"


def write_work_order(
    database: InspectionDatabase, result: InspectionResult, include_open: bool
) -> tuple[Path, Path]:
    """Write the work order of `result` to the output directory; return the XLSX and PDF paths.

    Raises:
        InsulensError: Another program has one of the files open. The other file is written.
    """
    write_crops(database, result)
    with TemporaryDirectory() as directory_name, OutputStage(database) as stage:
        image_directory = Path(directory_name)
        work_order = build_work_order(database, result, include_open, image_directory)
        write_spreadsheet(stage.create_path(SPREADSHEET_FILE_NAME), work_order, image_directory)
        write_pdf(stage.create_path(PDF_FILE_NAME), work_order, image_directory)
        if locked_names := stage.commit_files():
            raise InsulensError(
                f"{' and '.join(locked_names)} cannot be replaced while open in another program: "
                "close it, then write the work order again"
            )
    for warning in work_order.warnings:
        logger.warning(warning)
    directory = database.output_directory
    return directory / SPREADSHEET_FILE_NAME, directory / PDF_FILE_NAME
