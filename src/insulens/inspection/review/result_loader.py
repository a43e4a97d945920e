"""Opening of an inspection directory, and a cache of its result that follows other writers."""

import errno
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from insulens.inspection.aggregation.flight import Flight, load_flight
from insulens.inspection.aggregation.result import InspectionResult, aggregate_results
from insulens.inspection.aggregation.severities import SeverityTable, load_stored_severities
from insulens.inspection.reporting import outputs
from insulens.inspection.reporting.severity_file import back_up_severity_file, restore_severity_file
from insulens.inspection.storage.database import (
    InspectionDatabase,
    build_write_error,
    is_inspection,
    lock_output_directory,
)
from insulens.system.filesystem import (
    prepare_output_directory,
    read_output_command,
    write_output_marker,
)

_RELOAD_COST_RATIO = 10
"""During a run, the flight is kept for this many times as long as it took to load."""


def open_database(output_directory: Path) -> InspectionDatabase:
    """Open the database, and complete a directory into which only that file was restored."""
    database = InspectionDatabase(output_directory)
    if read_output_command(output_directory) is None:
        restore_severity_file(database)
        write_output_marker(output_directory, "inspect")
    return database


@contextmanager
def lock_database(output_directory: Path) -> Iterator[InspectionDatabase]:
    """Create and lock `output_directory`. A full disk in the block raises `InsulensError`."""
    try:
        if not is_inspection(output_directory):
            prepare_output_directory(output_directory, "inspect")
        with (
            lock_output_directory(output_directory),
            closing(open_database(output_directory)) as database,
        ):
            yield database
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise build_write_error(output_directory, error) from error
        raise


class ResultLoader:
    """Computes the result of `database`, again only if its content or severities.csv changes."""

    def __init__(self, database: InspectionDatabase) -> None:
        self.lock = threading.RLock()
        self._database = database
        self._flight: Flight | None = None
        self._result: InspectionResult | None = None
        self._severity_table: SeverityTable | None = None
        self._data_version = -1
        self._results_version: object = None
        self._decision_version = (-1, -1)
        self._next_reload_time = 0.0

    def load_result(self) -> InspectionResult:
        with self.lock:
            start_time = time.monotonic()
            flight = self._load_flight()
            severity_table = load_stored_severities(self._database.output_directory)
            if severity_table != self._severity_table:
                severity_table.validate_columns(flight.run.towers)
                back_up_severity_file(self._database)
                self._severity_table, self._result = severity_table, None
            is_new_flight = self._result is None or self._result.flight is not flight
            with self._database.begin_transaction("DEFERRED"):
                version = self._database.get_decision_version()
                if self._result and not is_new_flight and version == self._decision_version:
                    return self._result
                decisions = self._database.read_decisions()
            self._result = aggregate_results(flight, decisions, severity_table)
            self._decision_version = version
            self._database.write_cache(self._result.geometry_cache)
            if is_new_flight:
                now = time.monotonic()
                self._next_reload_time = now + _RELOAD_COST_RATIO * (now - start_time)
            return self._result

    def write_outputs(self, *, discard_if_superseded: bool = False) -> list[str]:
        """Write the derived files and return the names of those that another program has locked.

        The caller locks the directory. Decisions can be made while the files are rendered. If
        there is one, the files are discarded and, unless `discard_if_superseded`, rendered again.
        """
        locked_names = self._try_write_outputs()
        while locked_names is None and not discard_if_superseded:
            with self.lock:
                locked_names = self._try_write_outputs()
        return locked_names or []

    def finalize_outputs(self) -> InspectionResult:
        """Write the outputs after a change of the files, delete unused ones, return the result."""
        self.write_outputs()
        result = self.load_result()
        outputs.remove_stale_files(self._database, result)
        return result

    def _try_write_outputs(self) -> list[str] | None:
        with self.lock:
            self._next_reload_time = 0
            result, version = self.load_result(), self._decision_version
        return outputs.write_outputs(self._database, result, version)

    def _load_flight(self) -> Flight:
        data_version = self._database.get_data_version()
        if self._flight and data_version == self._data_version:
            return self._flight
        results_version = self._database.get_results_version()
        if self._flight is None or results_version != self._results_version:
            if self._flight and time.monotonic() < self._next_reload_time and self._is_running():
                return self._flight
            self._flight = load_flight(self._database)
        self._data_version, self._results_version = data_version, results_version
        return self._flight

    def _is_running(self) -> bool:
        run = self._database.read_run()
        return run is not None and run.finished_at is None
