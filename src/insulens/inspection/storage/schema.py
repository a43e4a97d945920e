"""The schema of inspection.sqlite, and the migration from its earlier format."""

import sqlite3
from pathlib import Path

import msgspec

from insulens.inspection.storage.crops import CROP_FILE_PATTERN, CROPS_DIRECTORY_NAME
from insulens.inspection.storage.decisions import Decision, list_image_ids
from insulens.inspection.storage.records import FileRecord, Observation
from insulens.media.cameras import CameraInfo
from insulens.system.errors import InsulensError

SCHEMA_VERSION = 2
RUN_DOCUMENT = "run"
_TABLES = (
    "documents (name TEXT PRIMARY KEY, body BLOB NOT NULL)",
    # A write gives the row the highest revision, so a reader decodes only the rows that changed.
    "files (id INTEGER PRIMARY KEY AUTOINCREMENT, revision INTEGER NOT NULL, body BLOB NOT NULL)",
    # A row is one undo step: a list of decisions.
    "decisions (id INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB NOT NULL)",
    "crops (name TEXT PRIMARY KEY, body BLOB NOT NULL)",
    "cache (name TEXT PRIMARY KEY, body BLOB NOT NULL)",
    "outputs (name TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (name, digest))",
    # Format 1 identified an image by a hash of the whole file, which finding ids depend on.
    "legacy_digests (file_digest TEXT PRIMARY KEY, data_digest TEXT)",
)
_FORMAT_1_OUTPUT_NAMES = (
    *("report.html", "photos.jsonl", "photos.csv", "towers.csv"),
    *("findings.csv", "findings.geojson", "findings.kml"),
)


class _Format1Run(msgspec.Struct):
    files: list[tuple[str, bytes]]


def migrate_schema(connection: sqlite3.Connection, output_directory: Path) -> None:
    """Create the tables, or migrate those of format 1. The caller holds a write transaction."""
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version == 0:
        if connection.execute("SELECT 1 FROM sqlite_schema").fetchone():
            raise InsulensError(
                f"{output_directory} has an inspection.sqlite that insulens did not write: "
                "use a new or empty directory"
            )
        _create_tables(connection)
    elif version == 1:
        _migrate_format_1(connection, output_directory)


def _create_tables(connection: sqlite3.Connection) -> None:
    for table in _TABLES:
        connection.execute(f"CREATE TABLE {table}")
    connection.execute("CREATE INDEX files_by_revision ON files (revision)")
    connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _migrate_format_1(connection: sqlite3.Connection, output_directory: Path) -> None:
    run_rows = connection.execute("SELECT body FROM run").fetchall()
    file_rows = connection.execute("SELECT source, stamp, body FROM files").fetchall()
    decision_rows = connection.execute("SELECT made, body FROM decisions ORDER BY id").fetchall()
    for table in ("run", "files", "decisions"):
        connection.execute(f"DROP TABLE {table}")
    _create_tables(connection)
    names_by_path: dict[bytes, str] = {}
    for (body,) in run_rows:  # An interrupted run has no row.
        connection.execute("INSERT INTO documents VALUES (?, ?)", [RUN_DOCUMENT, body])
        names_by_path = {
            path: name for name, path in msgspec.json.decode(body, type=_Format1Run).files
        }
    digests = set()
    for revision, (path, cache_key, body) in enumerate(file_rows, 1):
        signature = cache_key.partition(" ")[2]
        observations = msgspec.json.decode(body, type=list[Observation])
        digests.add(observations[0].digest)
        record = FileRecord.from_path(path, names_by_path.get(path), signature)
        for observation in observations:
            observation.digest = observations[0].digest or record.compute_fallback_digest()
            if "thermal" in observation.reasons:
                observation.camera = CameraInfo(lens="thermal")
        record.observations = observations
        connection.execute(
            "INSERT INTO files (revision, body) VALUES (?, ?)",
            [revision, msgspec.json.encode(record)],
        )
    decoder: msgspec.json.Decoder[Decision] = msgspec.json.Decoder(Decision)
    for decided_at, body in decision_rows:
        decision = msgspec.structs.replace(decoder.decode(body), decided_at=decided_at or "")
        digests.update(image_id.partition("_")[0] for image_id in list_image_ids(decision))
        connection.execute(
            "INSERT INTO decisions (body) VALUES (?)", [msgspec.json.encode([decision])]
        )
    connection.executemany("INSERT INTO legacy_digests VALUES (?, NULL)", zip(digests - {""}))
    connection.executemany("INSERT INTO outputs VALUES (?, '')", zip(_FORMAT_1_OUTPUT_NAMES))
    crop_paths = (output_directory / CROPS_DIRECTORY_NAME).glob(CROP_FILE_PATTERN)
    connection.executemany(
        "INSERT INTO crops VALUES (?, ?)",
        ((path.name, content) for path in crop_paths if (content := path.read_bytes())),
    )
