"""ZIP archives of register files."""

import zipfile
import zlib
from pathlib import Path

from insulens.system.errors import InsulensError

_MAX_EXTRACTED_BYTES = 500 * 10**6


def read_archive_members(path: Path, suffixes: tuple[str, ...]) -> dict[str, bytes]:
    """Return the content, by name, of the members of `path` that end in one of `suffixes`."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                member
                for member in archive.infolist()
                if member.filename.lower().endswith(suffixes) and "/._" not in f"/{member.filename}"
            ]
            if sum(member.file_size for member in members) > _MAX_EXTRACTED_BYTES:
                raise InsulensError(f"{path} expands to over 500 MB: export only the flown lines")
            return {member.filename: archive.read(member) for member in members}
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise InsulensError(
            f"{path} is not a readable ZIP archive ({error}): export it again"
        ) from None
