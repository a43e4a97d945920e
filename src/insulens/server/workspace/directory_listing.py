"""Directory listings for the file picker. They contain names only, never a file's content."""

import os
import re
import sys
from pathlib import Path
from typing import Literal

import msgspec

from insulens.inspection.storage.database import DATABASE_FILE_NAME
from insulens.inspection.towers.register import REGISTER_SUFFIXES
from insulens.media.file_types import VIDEO_SUFFIXES
from insulens.media.photos import PHOTO_SUFFIXES
from insulens.system.errors import InsulensError

type PickerKind = Literal["card", "register", "severities", "inspection"]
_FILE_SUFFIXES = {"register": REGISTER_SUFFIXES, "severities": (".csv",)}
_HIDDEN_PREFIXES = (".", "$", "~$", "System Volume Information")
_MOUNT_PATTERNS = ("Volumes/*", "media/*/*", "run/media/*/*", "mnt/*")
_MAX_ENTRY_COUNT = 2000


class ListingRequest(msgspec.Struct):
    kind: PickerKind
    path: str = ""
    """A directory, or a file in it; empty for the home directory."""


class PathEntry(msgspec.Struct):
    name: str
    path: str


class DirectoryListing(msgspec.Struct, kw_only=True):
    path: str
    parent: str | None
    requested_file: str | None
    """The requested path, if it is a file that the picker accepts."""
    shortcuts: list[PathEntry]
    directories: list[PathEntry]
    files: list[PathEntry]
    omitted_count: int
    media_count: int
    """The number of photos and videos directly in `path`."""
    is_inspection: bool


def is_valid_unicode(name: str) -> bool:
    """Return False for a file name with undecodable bytes, which JSON cannot represent."""
    return not re.search("[\ud800-\udfff]", name)


def list_directory(request: ListingRequest) -> DirectoryListing:
    """List the subdirectories of `request.path`, and its files of the kind `request.kind`."""
    # Windows Explorer's "Copy as path" adds quotes.
    path = Path(os.path.abspath(os.path.expanduser(request.path.strip().strip('"') or "~")))
    directory = path.parent if os.path.isfile(path) else path
    try:
        with os.scandir(directory) as iterator:
            entries = [entry for entry in iterator if not entry.name.startswith(_HIDDEN_PREFIXES)]
    except (OSError, ValueError) as error:
        raise InsulensError(
            f"{directory} cannot be opened ({getattr(error, 'strerror', error)}): "
            "check the path, and that the card or drive is connected"
        ) from None
    entries = [entry for entry in entries if is_valid_unicode(entry.name)]
    entries.sort(key=lambda entry: entry.name.casefold())
    suffixes = tuple(_FILE_SUFFIXES.get(request.kind, ()))
    media_suffixes = tuple(PHOTO_SUFFIXES | VIDEO_SUFFIXES)
    directories, files = [], []
    for entry in entries:
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            directories.append(PathEntry(entry.name, entry.path))
        elif entry.name.lower().endswith(suffixes):
            files.append(PathEntry(entry.name, entry.path))
    is_accepted_file = path != directory and path.name.lower().endswith(suffixes)
    return DirectoryListing(
        path=str(directory),
        parent=str(directory.parent) if directory.parent != directory else None,
        requested_file=str(path) if is_accepted_file else None,
        shortcuts=_list_shortcuts(),
        directories=directories[:_MAX_ENTRY_COUNT],
        files=files[:_MAX_ENTRY_COUNT],
        omitted_count=len(directories[_MAX_ENTRY_COUNT:]) + len(files[_MAX_ENTRY_COUNT:]),
        media_count=sum(entry.name.lower().endswith(media_suffixes) for entry in entries),
        is_inspection=any(entry.name == DATABASE_FILE_NAME for entry in entries),
    )


def _list_shortcuts() -> list[PathEntry]:
    """Return the user's usual directories, and the drives and mounted cards."""
    user_directories = (Path.home() / name for name in ("Desktop", "Documents", "Downloads"))
    paths = list(filter(os.path.isdir, user_directories))
    if sys.platform == "win32":
        paths += map(Path, os.listdrives())
    else:
        mounts = (path for pattern in _MOUNT_PATTERNS for path in Path("/").glob(pattern))
        paths += [*sorted(filter(os.path.ismount, mounts)), Path("/")]
    shortcuts = [PathEntry(path.name or str(path), str(path)) for path in paths]
    return [PathEntry("Home", str(Path.home())), *shortcuts]
