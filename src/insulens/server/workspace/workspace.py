"""A directory of inspections, with their runs and their open review sessions."""

import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import filelock
import msgspec
from msgspec.structs import replace

from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.aggregation.severities import read_severity_table
from insulens.inspection.removal import remove_photos
from insulens.inspection.review.session import ReviewSession
from insulens.inspection.storage.database import DATABASE_FILE_NAME, is_inspection
from insulens.runtime.detector import Detector
from insulens.runtime.options import DetectorOptions
from insulens.server.review.result_feed import InspectionSummary, summarize_result
from insulens.server.review.service import ReviewService
from insulens.server.workspace.catalog import Catalog, RunRequest
from insulens.server.workspace.runner import Runner, RunStatus
from insulens.system.errors import InsulensError


class InspectionStatus(msgspec.Struct):
    name: str
    created_at: str
    run: RunStatus | None
    pending_requests: list[RunRequest]
    summary: InspectionSummary | None
    """None if there is no result yet, or if `Workspace.refresh_summary` must compute it."""


class Workspace:
    """The inspections in `directory`, which is created and locked until `close` is called."""

    def __init__(self, directory: Path, detector: Detector | DetectorOptions) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.catalog = Catalog(directory.resolve())
        self._file_lock = filelock.FileLock(directory / ".insulens-app.lock", thread_local=False)
        try:
            self._file_lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InsulensError(
                f"`insulens app` is already running on {directory}: "
                "open the address in its window, or close that window"
            ) from None
        self.runner = Runner(self.catalog, detector, self._handle_finished_job)
        self._services: dict[str, ReviewService] = {}
        self._services_lock = threading.Lock()

    def close(self) -> None:
        """Stop the run, write the stale outputs and release the directory."""
        self.runner.close()
        with ExitStack() as stack:
            stack.callback(self._file_lock.release)
            for name, service in self._services.items():
                stack.callback(service.session.close)
                if is_inspection(service.directory):
                    stack.callback(self.refresh_summary, name)
                    stack.callback(service.close)

    def get_service(self, name: str) -> ReviewService:
        """Return the review service of the inspection `name`, and open it if necessary."""
        directory = self.catalog.get_directory(name)
        with self._services_lock:
            if name not in self._services:
                self._services[name] = ReviewService(
                    ReviewSession(directory),
                    overview_url=f"../../#/inspection/{quote(name, safe='')}",
                    is_running=lambda: self.runner.is_running(name),
                )
            return self._services[name]

    def create_inspection(self, name: str, request: RunRequest) -> None:
        if not request.cards:
            raise InsulensError("the inspection has no photos: add a card")
        self._validate_request(name, request)
        self.catalog.create_entry(name, request)
        # An inspection of the same name may have been deleted while it was open.
        if service := self._services.pop(name, None):
            service.session.close()
        self.runner.start_job(name)

    def add_request(self, name: str, request: RunRequest) -> None:
        """Queue a run that adds cards to the inspection `name`, or changes its settings."""
        self._validate_request(name, request)
        with self.catalog.edit_entry(name) as entry:
            entry.pending_requests.append(request)
        self.runner.start_job(name)

    def discard_request(self, name: str) -> None:
        """Discard the oldest request that has not started, such as one that has failed."""
        self._validate_idle(name)
        self.runner.stop_job(name)
        with self.catalog.edit_entry(name) as entry:
            del entry.pending_requests[:1]

    def remove_card(self, name: str, card: str) -> None:
        """Remove the photos that were read from the directory `card` from the inspection."""
        self._validate_idle(name)
        remove_photos(self.catalog.get_directory(name), [card])
        with self.catalog.edit_entry(name) as entry:
            entry.started_requests = [
                replace(request, cards=[path for path in request.cards if path != card])
                for request in entry.started_requests
            ]

    def get_status(self, name: str) -> InspectionStatus:
        """Return the status of the inspection `name`, without opening its database."""
        entry = self.catalog.get_entry(name)
        is_current = entry.summary_key == self._compute_summary_key(name)
        return InspectionStatus(
            name,
            entry.created_at,
            self.runner.get_status(name),
            entry.pending_requests,
            entry.summary if is_current else None,
        )

    def load_result(self, name: str) -> InspectionResult | None:
        """Return the current result, or None while the first run has not indexed its inputs."""
        entry = self.catalog.get_entry(name)
        # An inspection from `insulens inspect` has a summary instead of a started request.
        if entry.pending_requests and not (entry.started_requests or entry.summary):
            return None
        return self.get_service(name).session.result

    def refresh_summary(self, name: str) -> InspectionSummary:
        """Compute the summary, and store it so that the list of inspections opens quickly."""
        summary_key = self._compute_summary_key(name)
        # The list requests the newest inspection first, which is likely to be opened next.
        if name in self._services or not self._services:
            summary = summarize_result(self.get_service(name).session.result)
        else:
            with ReviewSession(self.catalog.get_directory(name)) as session:
                summary = summarize_result(session.result)
        if not self.runner.is_running(name) and self.get_status(name).summary != summary:
            with self.catalog.edit_entry(name) as entry:
                entry.summary, entry.summary_key = summary, summary_key
        return summary

    def _compute_summary_key(self, name: str) -> str:
        path = self.catalog.get_directory(name) / DATABASE_FILE_NAME
        return f"{path.stat().st_size} {path.stat().st_mtime_ns}" if path.exists() else "missing"

    def _validate_idle(self, name: str) -> None:
        if self.runner.is_running(name):
            raise InsulensError("photos are being processed: stop that first")

    def _validate_request(self, name: str, request: RunRequest) -> None:
        if request.previous == name:
            raise InsulensError("an inspection cannot be its own previous flight: choose another")
        if request.previous:
            self.catalog.get_entry(request.previous)
        if request.severities:
            read_severity_table(Path(request.severities))

    def _handle_finished_job(self, name: str) -> None:
        # A decision made while the run wrote the outputs has deleted them.
        if service := self._services.get(name):
            service.schedule_write()
