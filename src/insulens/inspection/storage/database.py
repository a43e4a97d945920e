"""The SQLite database of an inspection. It alone suffices to restore the output directory."""

import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from insulens.inspection.storage.decisions import Decision
from insulens.inspection.storage.records import FileRecord, Observation, RunRecord
from insulens.inspection.storage.schema import RUN_DOCUMENT, SCHEMA_VERSION, migrate_schema
from insulens.system.errors import InsulensError

DATABASE_FILE_NAME = "inspection.sqlite"
_BUSY_TIMEOUT_SECONDS = 30
"""How long to wait for another process's transaction."""
_STEP_DECODER = msgspec.json.Decoder(list[Decision])
_FILE_DECODER = msgspec.json.Decoder(FileRecord)


class StoredFile(NamedTuple):
    """A photo or video of the inspection."""

    id: int
    name: str
    """Unique in the inspection, and relative to the common parent of all of its inputs."""
    path: str
    observations: list[Observation]


class InspectionDatabase:
    """A thread-safe connection to the database in `output_directory`.

    Args:
        output_directory: The database in it is created if it is missing, and migrated if it is old.
        read_only: Work on a copy in memory, so that the file is never modified.
    """

    def __init__(self, output_directory: Path, *, read_only: bool = False) -> None:
        self.output_directory = output_directory
        self._lock = threading.RLock()
        self._file_cache: dict[int, tuple[int, FileRecord]] = {}
        self._step_cache: dict[int, list[Decision]] = {}
        path = output_directory / DATABASE_FILE_NAME
        with _translate_sqlite_errors(output_directory):
            self._connection = sqlite3.connect(
                ":memory:" if read_only else path,
                timeout=_BUSY_TIMEOUT_SECONDS,
                check_same_thread=False,
            )
        try:
            if read_only:
                with (
                    _translate_sqlite_errors(output_directory),
                    closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS)) as source,
                ):
                    source.backup(self._connection)
            self._validate_version()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def begin_transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        """Yield the connection in a transaction. A nested call joins the outer transaction."""
        with self._lock, _translate_sqlite_errors(self.output_directory):
            if self._connection.in_transaction:
                yield self._connection
                return
            with self._connection:
                self._connection.execute(f"BEGIN {mode}")
                yield self._connection

    def read_rows(self, query: str, *parameters: object) -> list[tuple]:
        with self.begin_transaction("DEFERRED") as connection:
            return connection.execute(query, parameters).fetchall()

    def read_document(self, name: str) -> bytes | None:
        rows = self.read_rows("SELECT body FROM documents WHERE name = ?", name)
        return rows[0][0] if rows else None

    def write_document(self, name: str, body: bytes) -> None:
        self._write_blobs("documents", {name: body})

    def read_run(self) -> RunRecord | None:
        """Return the parameters of the latest run, or None if no run has started."""
        with self.begin_transaction("DEFERRED"):
            body = self.read_document(RUN_DOCUMENT)
            return None if body is None else msgspec.json.decode(body, type=RunRecord)

    def write_run(self, run: RunRecord) -> None:
        self.write_document(RUN_DOCUMENT, msgspec.json.encode(run))

    def read_files(self) -> dict[int, FileRecord]:
        """Return the records by id, least recently written first. Unchanged ones are cached."""
        with self.begin_transaction("DEFERRED"):
            cache = {}
            query = "SELECT id, revision FROM files ORDER BY revision"
            for file_id, revision in self.read_rows(query):
                entry = self._file_cache.get(file_id)
                if entry is None or entry[0] != revision:
                    ((body,),) = self.read_rows("SELECT body FROM files WHERE id = ?", file_id)
                    entry = revision, _FILE_DECODER.decode(body)
                cache[file_id] = entry
            self._file_cache = cache
        return {file_id: record for file_id, (_, record) in cache.items()}

    def write_file(self, file_id: int | None, record: FileRecord) -> int:
        """Store `record` as the row `file_id`, or as a new row if that is None; return its id."""
        query = "REPLACE INTO files VALUES (?, (SELECT ifnull(max(revision), 0) + 1 FROM files), ?)"
        with self.begin_transaction() as connection:
            return connection.execute(query, [file_id, msgspec.json.encode(record)]).lastrowid or 0

    def delete_files(self, file_ids: Iterable[int]) -> None:
        with self.begin_transaction() as connection:
            connection.executemany("DELETE FROM files WHERE id = ?", zip(file_ids))

    def read_results(self) -> tuple[RunRecord, list[StoredFile]]:
        """Return the latest run, which may be unfinished, and all files in name order."""
        with self.begin_transaction("DEFERRED"):
            run, records = self.read_run(), self.read_files()
        if run is None:
            raise InsulensError(
                f"the inspection in {self.output_directory} has no results yet: "
                "wait for `insulens inspect`, or run it again to resume"
            )
        return run, sorted(_assign_names(records), key=lambda file: file.name)

    def get_results_version(self) -> tuple[object, ...]:
        """Return a value that changes whenever the result of `read_results` does."""
        ((file_count, revision),) = self.read_rows("SELECT count(*), max(revision) FROM files")
        return file_count, revision, self.read_document(RUN_DOCUMENT)

    def read_decision_steps(self) -> dict[int, list[Decision]]:
        """Return the decisions of each undo step by its id, oldest first."""
        with self.begin_transaction("DEFERRED"):
            last_id = next(reversed(self._step_cache), 0)
            new_rows = self.read_rows("SELECT id, body FROM decisions WHERE id > ?", last_id)
            steps = self._step_cache | {key: _STEP_DECODER.decode(body) for key, body in new_rows}
            if len(steps) != self.get_decision_version()[0]:
                step_ids = self.read_rows("SELECT id FROM decisions ORDER BY id")
                steps = {step_id: steps[step_id] for (step_id,) in step_ids}
            self._step_cache = steps
        return steps

    def read_decisions(self) -> list[Decision]:
        """Return all decisions, oldest first."""
        return [decision for step in self.read_decision_steps().values() for decision in step]

    def add_decision_step(self, decisions: list[Decision]) -> None:
        with self.begin_transaction() as connection:
            body = msgspec.json.encode(decisions)
            connection.execute("INSERT INTO decisions (body) VALUES (?)", [body])

    def delete_decision_step(self, step_id: int) -> None:
        with self.begin_transaction() as connection:
            connection.execute("DELETE FROM decisions WHERE id = ?", [step_id])

    def get_decision_version(self) -> tuple[int, int]:
        """Return the count and the highest id of the undo steps, which together identify them."""
        return self.read_rows("SELECT count(*), ifnull(max(id), 0) FROM decisions")[0]

    def get_data_version(self) -> int:
        """Return a number that changes whenever another connection commits to the database."""
        return self.read_rows("PRAGMA data_version")[0][0]

    def read_crop(self, name: str) -> bytes | None:
        rows = self.read_rows("SELECT body FROM crops WHERE name = ?", name)
        return rows[0][0] if rows else None

    def write_crops(self, contents: Mapping[str, bytes]) -> None:
        self._write_blobs("crops", contents)

    def list_crop_names(self) -> set[str]:
        return {name for (name,) in self.read_rows("SELECT name FROM crops")}

    def delete_crops(self, names: Iterable[str]) -> None:
        with self.begin_transaction() as connection:
            connection.executemany("DELETE FROM crops WHERE name = ?", zip(names))

    def read_cache(self) -> dict[str, bytes]:
        """Return the derived data that `write_cache` stored."""
        return dict(self.read_rows("SELECT name, body FROM cache"))

    def write_cache(self, entries: Mapping[str, bytes]) -> None:
        """Replace the stored derived data with `entries`, whose keys determine their values."""
        stored_keys = {key for (key,) in self.read_rows("SELECT name FROM cache")}
        if stored_keys != entries.keys():
            with self.begin_transaction() as connection:
                stale_keys = stored_keys - entries.keys()
                connection.executemany("DELETE FROM cache WHERE name = ?", zip(stale_keys))
                self._write_blobs("cache", {x: entries[x] for x in entries.keys() - stored_keys})

    def _write_blobs(self, table: str, bodies: Mapping[str, bytes]) -> None:
        with self.begin_transaction() as connection:
            connection.executemany(f"REPLACE INTO {table} VALUES (?, ?)", bodies.items())

    def _validate_version(self) -> None:
        ((version,),) = self.read_rows("PRAGMA user_version")
        if version > SCHEMA_VERSION:
            raise InsulensError(
                f"a newer insulens wrote {self.output_directory} (schema version {version}; this "
                f"release supports up to {SCHEMA_VERSION}): upgrade insulens"
            )
        if version < SCHEMA_VERSION:
            with self.begin_transaction() as connection:
                migrate_schema(connection, self.output_directory)


def _assign_names(records: dict[int, FileRecord]) -> Iterator[StoredFile]:
    """Name the files as if one command had been given all of their input directories."""
    roots = {record.root: record.root.split("/") for record in records.values()}
    common_length = len(os.path.commonprefix(list(roots.values())))  # noqa: RUF071
    name_counts: Counter[str] = Counter()
    # Memory cards reuse paths. The most recently written record is the file that is there now.
    for file_id, record in reversed(records.items()):
        name = "/".join([*roots[record.root][common_length:], record.relative_path])
        name_counts[name] += 1
        if (count := name_counts[name]) > 1:
            name += " (earlier file)" if count == 2 else f" (earlier file {count - 1})"
        yield StoredFile(file_id, name, os.fsdecode(record.path), record.observations)


@contextmanager
def lock_output_directory(output_directory: Path, timeout_seconds: float = 5) -> Iterator[None]:
    """Hold an exclusive write lock on `output_directory`. It is released if the process dies.

    Raises:
        InsulensError: Another writer still holds the lock after `timeout_seconds`.
    """
    # SQLite's lock works on every operating system, between threads as well as processes.
    with (
        _translate_sqlite_errors(output_directory),
        closing(sqlite3.connect(output_directory / ".lock", timeout=timeout_seconds)) as connection,
    ):
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
        yield


def is_inspection(directory: Path) -> bool:
    return (directory / DATABASE_FILE_NAME).is_file()


def validate_inspection(directory: Path) -> None:
    """Raise `InsulensError` unless `directory` has an inspection's database."""
    if not is_inspection(directory):
        raise InsulensError(
            f"{directory} is not an inspection, as it has no {DATABASE_FILE_NAME}: "
            "specify the --out directory of `insulens inspect`"
        )


@contextmanager
def _translate_sqlite_errors(output_directory: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        error_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if error_code == sqlite3.SQLITE_BUSY:
            message = (
                f"another insulens is writing to {output_directory}: "
                "wait for it to finish, or use another output directory"
            )
        elif error_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            message = (
                f"{output_directory / DATABASE_FILE_NAME} is corrupt ({error}): "
                "restore it from a backup, or use a new output directory"
            )
        else:
            raise build_write_error(output_directory, error) from error
        raise InsulensError(message) from error


def build_write_error(output_directory: Path, error: Exception) -> InsulensError:
    """Return the user-facing error for a write to `output_directory` that raised `error`."""
    cause = getattr(error, "strerror", None) or error
    return InsulensError(
        f"cannot write to {output_directory} ({cause}): free some disk space or check the "
        "directory's permissions, then run the same command again to resume"
    )
