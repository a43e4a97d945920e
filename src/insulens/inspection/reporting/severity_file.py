"""severities.csv: the user edits it in the output directory, and the database has a backup."""

import logging
from pathlib import Path

from insulens.inspection.aggregation.severities import (
    SEVERITIES_FILE_NAME,
    SeverityTable,
    build_default_table,
)
from insulens.inspection.storage.database import InspectionDatabase
from insulens.inspection.storage.output_files import OutputStage
from insulens.inspection.storage.records import InspectionSettings
from insulens.system.csv_io import write_csv
from insulens.system.errors import InsulensError
from insulens.system.filesystem import write_atomically

logger = logging.getLogger(__name__)


def write_severity_file(
    database: InspectionDatabase,
    severity_table: SeverityTable,
    settings: InspectionSettings,
    source_path: Path | None,
) -> None:
    """Write severities.csv if it is missing, or if `source_path` (--severities) is given."""
    labels = [label for label in settings.classes if settings.is_defect(label)]
    unknown_labels = severity_table.labels - {label.casefold() for label in labels}
    if unknown_labels and severity_table.to_rows() != build_default_table().to_rows():
        logger.warning(
            "The severity table lists %s, but the model's defect classes are %s.",
            ", ".join(sorted(unknown_labels)),
            ", ".join(labels),
        )
    path = database.output_directory / SEVERITIES_FILE_NAME
    if not path.exists() or (source_path and not source_path.samefile(path)):
        with OutputStage(database) as stage:
            staged_path = stage.create_path(SEVERITIES_FILE_NAME)
            write_csv(staged_path, severity_table.to_rows(), byte_order_mark=True)
            if stage.commit_files():
                raise InsulensError(f"{path} is open in another program: close it, then try again")
    back_up_severity_file(database)


def back_up_severity_file(database: InspectionDatabase) -> None:
    """Copy severities.csv into `database`, if the file exists and has changed."""
    path = database.output_directory / SEVERITIES_FILE_NAME
    if path.exists() and (content := path.read_bytes()) != database.read_document(path.name):
        database.write_document(path.name, content)


def restore_severity_file(database: InspectionDatabase) -> None:
    """Write severities.csv from `database`, if the file is missing and has a backup."""
    path = database.output_directory / SEVERITIES_FILE_NAME
    if not path.exists() and (content := database.read_document(path.name)):
        write_atomically(path, content)
