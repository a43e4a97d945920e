"""Checksums of a written dataset's files, so that a rerun never replaces the user's changes."""

import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from insulens.system.errors import InsulensError
from insulens.system.parallel import map_parallel

MANIFEST_FILENAME = ".insulens-files.json"
_FILE_MANAGER_FILENAMES = (".DS_Store", "Thumbs.db", "desktop.ini")


class _Manifest(msgspec.Struct, kw_only=True):
    format_version: int = 1
    checksums: dict[str, str] = {}
    """By POSIX path relative to the dataset's directory."""


def write_manifest(directory: Path) -> None:
    """Record the checksum of every file under `directory`."""
    manifest = _Manifest(checksums=dict(_iter_checksums(directory, os.listdir(directory))))
    (directory / MANIFEST_FILENAME).write_bytes(msgspec.json.encode(manifest, order="sorted"))


def validate_unmodified(directory: Path, names: Iterable[str]) -> None:
    """Raise `InsulensError` unless the manifest lists each file under `names` with its checksum."""
    try:
        manifest = msgspec.json.decode((directory / MANIFEST_FILENAME).read_bytes(), type=_Manifest)
    except (FileNotFoundError, msgspec.DecodeError):
        manifest = _Manifest()
    for name, checksum in _iter_checksums(directory, names):
        if manifest.checksums.get(name) != checksum:
            change = "has been edited" if name in manifest.checksums else "may have been added"
            raise InsulensError(
                f"{directory / name} {change} since insulens wrote this dataset, and would be "
                "lost: use a new output directory"
            )


def _iter_checksums(directory: Path, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    def compute_checksum(path: Path) -> tuple[str, str]:
        content = path.read_bytes()
        name = os.fsencode(path.relative_to(directory).as_posix()).decode(errors="backslashreplace")
        return name, f"{len(content)}-{zlib.crc32(content):08x}"

    # The stored spelling is required, because Windows would open `Annotations` as `annotations`.
    existing_names = set(os.listdir(directory)) if directory.is_dir() else set()
    folded_names = {name.casefold() for name in names}
    roots = [directory / name for name in existing_names if name.casefold() in folded_names]
    paths = (path for root in sorted(roots) for path in (root, *sorted(root.rglob("*"))))
    files = (path for path in paths if path.is_file() and path.name not in _FILE_MANAGER_FILENAMES)
    return map_parallel(compute_checksum, files)
