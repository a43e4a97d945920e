"""Replacement and deletion of output files, without loss of a file that the user has edited.

The database records the digest of each file that insulens writes. A file with another digest is
renamed instead of being replaced or deleted.
"""

import hashlib
import logging
import uuid
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Self

from insulens.inspection.storage.database import InspectionDatabase
from insulens.system.filesystem import PARTIAL_FILE_PREFIX

logger = logging.getLogger(__name__)

_NOTICE_SUFFIX = " is out of date.txt"


class OutputStage:
    """A context manager for temporary files that then replace outputs of `database`."""

    def __init__(self, database: InspectionDatabase) -> None:
        self._database = database
        self._prefix = f"{PARTIAL_FILE_PREFIX}{uuid.uuid4().hex[:8]}-"
        self._paths: dict[str, Path] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for path in self._paths.values():
            path.unlink(missing_ok=True)

    def create_path(self, name: str) -> Path:
        """Return the path to which the caller must write the new content of the output `name`."""
        self._paths[name] = self._database.output_directory / f"{self._prefix}{name}"
        return self._paths[name]

    def commit_files(self, is_current: Callable[[], bool] = lambda: True) -> list[str] | None:
        """Replace the outputs, if `is_current` returns True while no decision can be added.

        Returns:
            The names of the outputs that another program has locked, or None if not `is_current`.
        """
        digests = {name: _compute_digest(path) for name, path in self._paths.items()}
        # A separate commit, so that the files are recognized after a crash in the next block.
        with self._database.begin_transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO outputs VALUES (?, ?)", digests.items())
        with self._database.begin_transaction() as connection:
            if not is_current():
                return None
            locked_names = []
            for name, digest in digests.items():
                path = self._database.output_directory / name
                try:
                    self._replace_file(path, digest)
                except PermissionError:
                    locked_names.append(name)
                    _write_notice(path)
                else:
                    _get_notice_path(path).unlink(missing_ok=True)
                    query = "DELETE FROM outputs WHERE name = ? AND digest != ?"
                    connection.execute(query, [name, digest])
        return locked_names

    def _replace_file(self, path: Path, new_digest: str) -> None:
        digest = _compute_digest(path) if path.exists() else None
        if digest != new_digest:
            if digest is not None and digest not in _read_digests(self._database, path.name):
                _rename_edited_file(path)
            self._paths[path.name].replace(path)


def remove_files(database: InspectionDatabase, names: Iterable[str]) -> None:
    """Delete the outputs in `names`, or write a notice beside one that is locked."""
    for name in names:
        path = database.output_directory / name
        if not (path.exists() and (digests := _read_digests(database, name))):
            continue
        try:
            if _compute_digest(path) in digests:
                path.unlink()
            else:
                _rename_edited_file(path)
        except PermissionError:
            if not _get_notice_path(path).exists():
                logger.warning("%s is open in another program: close it to have it updated", path)
            _write_notice(path)


def list_outdated_files(output_directory: Path) -> list[str]:
    """Return the names of the outputs that could not be updated, because they were locked."""
    notices = output_directory.glob(f"*{_NOTICE_SUFFIX}")
    return sorted(path.name.removesuffix(_NOTICE_SUFFIX) for path in notices)


def _read_digests(database: InspectionDatabase, name: str) -> set[str]:
    return {row[0] for row in database.read_rows("SELECT digest FROM outputs WHERE name = ?", name)}


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def _rename_edited_file(path: Path) -> None:
    date = datetime.fromtimestamp(path.stat().st_mtime).date()
    labels = (f"saved {date}" if number == 1 else f"saved {date}, {number}" for number in count(1))
    candidates = (path.with_stem(f"{path.stem} ({label})") for label in labels)
    new_path = path.rename(next(candidate for candidate in candidates if not candidate.exists()))
    logger.warning("%s may contain your edits, so it is kept as %s", path, new_path.name)


def _get_notice_path(path: Path) -> Path:
    return path.with_name(path.name + _NOTICE_SUFFIX)


def _write_notice(path: Path) -> None:
    _get_notice_path(path).write_text(
        f"{path.name} could not be updated, because another program had it open.\n"
        "Close it, then open the inspection again.\n",
        encoding="utf-8",
    )
