"""Reconciliation of a run's input files with the stored records.

An inspection only grows. A record is identified by its image data, so it follows a file that is
moved or retagged, and remains when the file is deleted or another one takes its path.
"""

import logging
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from insulens.inspection.processing.file_identity import read_file_signature, read_header
from insulens.inspection.storage.database import InspectionDatabase
from insulens.inspection.storage.records import FileRecord, Observation
from insulens.media.discovery import InputFile
from insulens.system.parallel import map_parallel

logger = logging.getLogger(__name__)

_PENDING_ERROR = "not inspected yet"
_UNAVAILABLE_ERROR = "not inspected: the file was no longer available; connect it and inspect again"


class PendingFile(NamedTuple):
    """A file that the run must process, and its row in the database."""

    file_id: int
    input_file: InputFile
    record: FileRecord


class FileIndex:
    """The file records of `database` during a run whose settings have `settings_digest`."""

    def __init__(self, database: InspectionDatabase, settings_digest: str) -> None:
        self._database, self._settings_digest = database, settings_digest
        self._records: dict[int, FileRecord] = {}
        self._ids_by_digest: dict[str, list[int]] = defaultdict(list)
        self._failed_ids_by_name: dict[str, set[int]] = defaultdict(set)
        self._input_ids: set[int] = set()
        """The records of this run's inputs, which a duplicate file must not take over."""
        for file_id, record in database.read_files().items():
            self._add_to_index(file_id, record)

    def register_inputs(self, input_files: list[InputFile]) -> None:
        """Store a pending record for each new or modified file, so that its tower is incomplete."""
        stored_ids = {
            (record.path, record.signature): file_id for file_id, record in self._records.items()
        }
        new_files = []
        for input_file in input_files:
            path, signature = os.fsencode(input_file.path), read_file_signature(input_file)
            if (file_id := stored_ids.get((path, signature))) is not None:
                self._input_ids.add(file_id)
            else:
                new_files.append(
                    (input_file, FileRecord.from_path(path, input_file.name, signature))
                )
        headers = list(map_parallel(read_header, (input_file for input_file, _ in new_files)))
        with self._database.begin_transaction():
            for (_, record), header in zip(new_files, headers, strict=True):
                digest = record.compute_fallback_digest()
                observation = replace(header, digest=digest, error=_PENDING_ERROR, is_pending=True)
                record.observations = [observation]
                self._input_ids.add(self._write_record(None, record))

    def list_pending_files(self) -> list[PendingFile]:
        """Return the available files that have no current result, earlier inputs included."""
        pending_files = []
        for file_id, record in self._records.items():
            input_file = InputFile(Path(os.fsdecode(record.path)), record.relative_path)
            if record.settings_digest != self._settings_digest and (
                file_id in self._input_ids or read_file_signature(input_file) == record.signature
            ):
                pending_files.append(PendingFile(file_id, input_file, record))
        return sorted(pending_files, key=lambda file: file.record.path)

    def merge_stored_result(self, header: Observation) -> Observation:
        """Add what is stored about the same photo to `header`, which has its current metadata.

        Returns:
            The whole result, with `width` set, if the current settings have produced one.
        """
        records = [self._records[file_id] for file_id in self._ids_by_digest[header.digest]]
        records.sort(key=lambda record: record.settings_digest != self._settings_digest)
        if not records or (stored := records[0].observations[0]).time is not None:
            return header
        is_current = records[0].settings_digest == self._settings_digest
        is_reusable = is_current and stored.camera.is_thermal == header.camera.is_thermal
        # An editor that strips the metadata does not change where and when the photo was taken.
        return replace(
            stored if is_reusable else header,
            pose=header.pose or stored.pose,
            captured=header.captured or stored.captured,
            camera=header.camera,
        )

    def store_result(self, pending_file: PendingFile, observations: list[Observation]) -> None:
        """Store `observations` in the record that has the same image data, or in a new one."""
        # An empty digest makes the next run retry the file, as a read error may be transient.
        settings_digest = "" if observations[-1].error else self._settings_digest
        record = replace(
            pending_file.record, settings_digest=settings_digest, observations=observations
        )
        file_id = self._select_record_id(pending_file, record)
        stored_record = None if file_id is None else self._records.get(file_id)
        if stored_record and stored_record.readable_count > record.readable_count:
            logger.warning(
                "%s: %s; its earlier result is kept", record.relative_path, observations[-1].error
            )
            record.observations = stored_record.observations
        file_id = self._write_record(file_id, record)
        self._input_ids.add(file_id)
        for failed_id in self._failed_ids_by_name[record.file_name] - {file_id}:
            if failed_id == pending_file.file_id or self._is_superseded(failed_id, record):
                self._remove_from_index(failed_id)
                self._database.delete_files([failed_id])

    def finish_run(self) -> None:
        """Turn the records that are still pending into errors, and log the outdated results."""
        outdated_count = 0
        with self._database.begin_transaction():
            for file_id, record in list(self._records.items()):
                observation = record.observations[0]
                if observation.is_pending:
                    observation = replace(observation, error=_UNAVAILABLE_ERROR, is_pending=False)
                    self._write_record(file_id, replace(record, observations=[observation]))
                elif record.settings_digest != self._settings_digest:
                    outdated_count += record.observations[-1].error is None
        if outdated_count:
            logger.warning(
                "Files that are not available, and keep the results of an earlier model or "
                "version: %d",
                outdated_count,
            )

    def _select_record_id(self, pending_file: PendingFile, record: FileRecord) -> int | None:
        """Return the row to store `record` in, or None if it needs a new one."""
        same_data_ids = self._ids_by_digest[record.digest]
        if pending_file.file_id in same_data_ids:
            return pending_file.file_id
        if candidate_ids := [x for x in same_data_ids if x not in self._input_ids]:
            return min(candidate_ids, key=lambda x: self._records[x].path != record.path)
        has_other_data = pending_file.record.readable_count and record.readable_count
        return None if has_other_data else pending_file.file_id

    def _is_superseded(self, failed_id: int, record: FileRecord) -> bool:
        """Return whether `record` is another attempt to read the photo of row `failed_id`."""
        failed_record = self._records[failed_id]
        if failed_id in self._input_ids:
            return False
        if captured := failed_record.observations[0].captured:
            return captured == record.observations[0].captured
        return failed_record.path == record.path

    def _write_record(self, file_id: int | None, record: FileRecord) -> int:
        file_id = self._database.write_file(file_id, record)
        self._remove_from_index(file_id)
        self._add_to_index(file_id, record)
        return file_id

    def _add_to_index(self, file_id: int, record: FileRecord) -> None:
        self._records[file_id] = record
        self._ids_by_digest[record.digest].append(file_id)
        if not record.readable_count:
            self._failed_ids_by_name[record.file_name].add(file_id)

    def _remove_from_index(self, file_id: int) -> None:
        if record := self._records.pop(file_id, None):
            self._ids_by_digest[record.digest].remove(file_id)
            self._failed_ids_by_name[record.file_name].discard(file_id)
