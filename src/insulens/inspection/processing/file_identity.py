"""What identifies an input file: its signature, the hash of its image data, and its metadata."""

import hashlib
from pathlib import Path

from insulens.inspection.processing.worker import OUT_OF_MEMORY_ERROR
from insulens.inspection.storage.database import InspectionDatabase
from insulens.inspection.storage.records import FileRecord, Observation
from insulens.media.discovery import InputFile
from insulens.media.file_info import compute_image_digest, read_file_metadata
from insulens.media.video import find_telemetry_file


def read_file_signature(input_file: InputFile) -> str:
    """Return the size, mtime and ctime of the file and its telemetry. ctime cannot be reset."""
    path = input_file.path
    paths = [path, find_telemetry_file(path) if input_file.is_video else None]
    try:
        stats = [path.stat() for path in paths if path]
    except OSError:
        return "missing"
    return " ".join(f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}" for stat in stats)


def compute_file_digest(path: Path) -> str:
    """Hash all bytes of the file, as format 1 did."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def read_header(input_file: InputFile) -> Observation:
    """Return an observation that has only the metadata of `input_file`, which may be corrupt."""
    metadata = read_file_metadata(input_file)
    # A video's first pose would imply that an unprocessed video shows only its first tower.
    pose = None if input_file.is_video else metadata.pose
    return Observation(pose=pose, captured=metadata.captured, camera=metadata.camera)


class FileIdentifier:
    """Computes each file's digests. A file that format 1 has stored keeps its digest of then."""

    def __init__(self, database: InspectionDatabase) -> None:
        self._database = database
        self._data_digests: dict[str, str | None] = dict(
            database.read_rows("SELECT file_digest, data_digest FROM legacy_digests")
        )
        self._legacy_digests = {value: key for key, value in self._data_digests.items() if value}
        self._unsaved_rows: list[tuple[str, str]] = []

    def identify_file(self, input_file: InputFile, record: FileRecord) -> Observation:
        """Return the result of `read_header`, with its digests or an error. Thread-safe."""
        header, path = read_header(input_file), input_file.path
        try:
            if path.stat().st_size:
                header.data_digest = compute_image_digest(input_file)
                header.digest = self._find_legacy_digest(path, header.data_digest)
        except OSError as error:
            header.error = error.strerror or str(error)
        except MemoryError:
            header.error = OUT_OF_MEMORY_ERROR
        header.digest = header.digest or header.data_digest or record.compute_fallback_digest()
        return header

    def store_legacy_digests(self) -> None:
        with self._database.begin_transaction() as connection:
            while self._unsaved_rows:
                query = "UPDATE legacy_digests SET data_digest = ? WHERE file_digest = ?"
                connection.execute(query, self._unsaved_rows.pop())

    def _find_legacy_digest(self, path: Path, data_digest: str) -> str:
        if self._data_digests and (file_digest := compute_file_digest(path)) in self._data_digests:
            self._unsaved_rows.append((data_digest, file_digest))
            return file_digest
        return self._legacy_digests.get(data_digest, "")
