"""The list of a workspace's inspections, with the runs that are requested but not yet started."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import msgspec
from fastapi import HTTPException

from insulens.inspection.storage.database import is_inspection, validate_inspection
from insulens.server.review.result_feed import InspectionSummary
from insulens.server.workspace.directory_listing import is_valid_unicode
from insulens.system.errors import InsulensError
from insulens.system.filesystem import write_json

CATALOG_FILE_NAME = ".insulens-workspace.json"
_FORMAT_VERSION = 1
_MAX_NAME_LENGTH = 80
_INVALID_NAME_PATTERN = re.compile(
    r'[<>:"/\\|?*\x00-\x1f]|^\.|\.$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE
)
"""Matches a name that is hidden, or is not a valid directory name on Windows."""


class RunRequest(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """The inputs of one run. A field that is None keeps the inspection's stored value."""

    cards: list[str] = []
    register: str | None = None
    crs: str | None = None
    columns: dict[str, str] = {}
    previous: str | None = None
    """The name of the previous flight's inspection."""
    severities: str | None = None
    max_distance: float | None = None


class CatalogEntry(msgspec.Struct, kw_only=True):
    directory: str
    """Absolute, or relative to the workspace."""
    created_at: str
    pending_requests: list[RunRequest] = []
    """Requests whose inputs are not yet in the inspection's database."""
    started_requests: list[RunRequest] = []
    summary: InspectionSummary | None = None
    summary_key: str = ""
    """Identifies the state of the database from which `summary` was computed."""


class _CatalogFile(msgspec.Struct):
    format_version: int = _FORMAT_VERSION
    entries: dict[str, CatalogEntry] = {}


class Catalog:
    """The entries of the workspace `directory`, by name. Thread-safe."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._path = directory, directory / CATALOG_FILE_NAME
        self._lock = threading.RLock()
        self._entries = _read_entries(self._path) if self._path.exists() else {}

    def list_names(self) -> list[str]:
        """Return the available inspections, newest first, including new subdirectories."""
        with self._lock:
            for path in self.directory.iterdir():
                is_new = path.name not in self._entries and is_valid_unicode(path.name)
                if is_new and is_inspection(path):
                    self._entries[path.name] = _create_entry(path.name, path.stat().st_mtime)
            names = filter(self._is_available, self._entries)
            return sorted(names, key=lambda name: self._entries[name].created_at, reverse=True)

    def get_entry(self, name: str) -> CatalogEntry:
        if not self._is_available(name) and name not in self.list_names():
            raise HTTPException(404, f"there is no inspection named {name}: open the list again")
        return self._entries[name]

    def get_directory(self, name: str) -> Path:
        return self.directory / self.get_entry(name).directory

    @contextmanager
    def edit_entry(self, name: str) -> Iterator[CatalogEntry]:
        """Yield the entry `name`, and save the catalog afterward."""
        with self._lock:
            yield self.get_entry(name)
            self._save_entries()

    def create_entry(self, name: str, request: RunRequest) -> None:
        """Add an inspection, which the run of `request` creates in the subdirectory `name`."""
        if not 0 < len(name) <= _MAX_NAME_LENGTH or _INVALID_NAME_PATTERN.search(name):
            raise InsulensError(
                f"{name!r} cannot name a directory: use 1 to {_MAX_NAME_LENGTH} characters, "
                'with no period at either end and none of < > : " / \\ | ? *'
            )
        with self._lock:
            if self._is_name_used(name):
                raise InsulensError(f"the name {name} is already in use: choose another one")
            self._entries[name] = _create_entry(name, datetime.now().timestamp())
            self._entries[name].pending_requests.append(request)
            self._save_entries()

    def link_inspection(self, directory: Path) -> str:
        """List the existing inspection in `directory`, which is not moved. Return its name."""
        validate_inspection(directory)
        with self._lock:
            for name in self.list_names():
                if self.get_directory(name).resolve() == directory.resolve():
                    return name
            name, number = directory.name or "Inspection", 1
            while self._is_name_used(name):
                number += 1
                name = f"{directory.name} ({number})"
            self._entries[name] = _create_entry(str(directory), directory.stat().st_mtime)
            self._save_entries()
            return name

    def _is_available(self, name: str) -> bool:
        entry = self._entries.get(name)
        return entry is not None and (
            bool(entry.pending_requests) or is_inspection(self.directory / entry.directory)
        )

    def _is_name_used(self, name: str) -> bool:
        names = [*self.list_names(), *(path.name for path in self.directory.iterdir())]
        return name.casefold() in map(str.casefold, names)

    def _save_entries(self) -> None:
        write_json(self._path, _CatalogFile(entries=self._entries))


def _create_entry(directory: str, timestamp: float) -> CatalogEntry:
    return CatalogEntry(
        directory=directory, created_at=datetime.fromtimestamp(timestamp).isoformat()
    )


def _read_entries(path: Path) -> dict[str, CatalogEntry]:
    try:
        content = msgspec.json.decode(path.read_bytes(), type=_CatalogFile)
    except msgspec.DecodeError as error:
        raise InsulensError(
            f"{path} is corrupt or from a newer insulens ({error}): upgrade, or delete the file, "
            "which contains no result and no decision"
        ) from None
    if content.format_version > _FORMAT_VERSION:
        raise InsulensError(f"a newer insulens wrote {path}: upgrade insulens")
    return content.entries
