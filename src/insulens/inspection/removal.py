"""`insulens remove`: the only way in which photos leave an inspection."""

import os
from collections.abc import Iterable
from pathlib import Path

from insulens.inspection.reporting import outputs
from insulens.inspection.review.result_loader import ResultLoader, lock_database
from insulens.inspection.storage.database import StoredFile, validate_inspection
from insulens.system.errors import InsulensError


def remove_photos(output_directory: Path, selectors: Iterable[str]) -> list[str]:
    """Remove files from an inspection. Their decisions apply again if they are added back.

    Args:
        output_directory: The inspection's directory.
        selectors: Each is a file or a directory, by its name in the outputs or by its path. The
            files themselves are not modified, and need not exist.

    Returns:
        The names of the removed files.
    """
    validate_inspection(output_directory)
    with lock_database(output_directory) as database:
        _, files = database.read_results()
        names_by_id = {
            file.id: file.name for selector in selectors for file in _select_files(files, selector)
        }
        if len(names_by_id) == len(files):
            raise InsulensError(f"that would remove every photo: delete {output_directory} instead")
        outputs.remove_outputs(database)
        database.delete_files(names_by_id)
        ResultLoader(database).finalize_outputs()
    return list(names_by_id.values())


def _select_files(files: list[StoredFile], selector: str) -> list[StoredFile]:
    name, path = Path(selector).as_posix(), Path(os.path.abspath(selector))
    matches = [file for file in files if file.name == name or file.name.startswith(f"{name}/")]
    matches = matches or [file for file in files if Path(file.path).is_relative_to(path)]
    if not matches:
        raise InsulensError(
            f"the inspection has no file or directory {selector}: use a path from photos.csv"
        )
    return matches
