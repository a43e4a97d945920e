"""Runs the inspection pipeline in the background, for one inspection at a time."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from insulens.inspection.pipeline import run_inspection
from insulens.media.discovery import find_inputs
from insulens.runtime.detector import Detector
from insulens.runtime.options import DetectorOptions
from insulens.server.workspace.catalog import Catalog, RunRequest
from insulens.system.errors import InsulensError, translate_import_errors
from insulens.system.filesystem import validate_output_directory

logger = logging.getLogger(__name__)
_MIN_ESTIMATE_SECONDS = 2
"""The remaining time is estimated after this much progress."""


class RunStatus(msgspec.Struct):
    state: Literal["queued", "running", "stopping", "failed"]
    completed: int = 0
    total: int | None = None
    """In photos and video frames; None until the inputs are indexed."""
    remaining_seconds: float | None = None
    error: str | None = None


@dataclass
class _Job:
    status: RunStatus = field(default_factory=lambda: RunStatus("queued"))
    stop_event: threading.Event = field(default_factory=threading.Event)
    future: "Future[None] | None" = None


class Runner:
    """Processes the pending requests of `catalog`. Calls `on_finish(name)` after each job."""

    def __init__(
        self,
        catalog: Catalog,
        detector: Detector | DetectorOptions,
        on_finish: Callable[[str], None],
    ) -> None:
        self._catalog, self._detector, self._on_finish = catalog, detector, on_finish
        self._jobs: dict[str, _Job] = {}
        self._lock = threading.RLock()
        # One run uses every CPU.
        self._executor = ThreadPoolExecutor(1, "insulens-run")

    def get_status(self, name: str) -> RunStatus | None:
        """Return the status of an active or failed job, or None."""
        job = self._jobs.get(name)
        return job.status if job else None

    def is_running(self, name: str) -> bool:
        status = self.get_status(name)
        return status is not None and status.state in ("running", "stopping")

    def start_job(self, name: str) -> None:
        """Queue the pending requests of the inspection `name`, or else its unprocessed photos."""
        with self._lock:
            status = self.get_status(name)
            if status is None or status.state in ("failed", "stopping"):
                job = self._jobs[name] = _Job()
                job.future = self._executor.submit(self._run_job, name, job)

    def stop_job(self, name: str) -> None:
        """Stop or dequeue the job of the inspection `name`, or forget its failure."""
        with self._lock:
            if (job := self._jobs.get(name)) is None:
                return
            job.stop_event.set()
            if job.status.state == "failed" or (job.future and job.future.cancel()):
                del self._jobs[name]
            else:
                job.status.state = "stopping"

    def close(self) -> None:
        for name in list(self._jobs):
            self.stop_job(name)
        self._executor.shutdown()

    def _run_job(self, name: str, job: _Job) -> None:
        try:
            is_finished = False
            while not is_finished:
                self._run_next_request(name, job)
                # Under the lock, so that `start_job` sees a card that is added at this moment.
                with self._lock:
                    has_requests = bool(self._catalog.get_entry(name).pending_requests)
                    is_finished = job.stop_event.is_set() or not has_requests
                    if is_finished and self._jobs.get(name) is job:
                        del self._jobs[name]
        except (InsulensError, OSError) as error:
            job.status = RunStatus("failed", error=str(error))
        except Exception as error:
            logger.exception("The run of %s failed.", name)
            message = f"unexpected error ({error!r}): try again, and report it if it recurs"
            job.status = RunStatus("failed", error=message)
        self._on_finish(name)

    def _run_next_request(self, name: str, job: _Job) -> None:
        job.status = RunStatus("stopping" if job.stop_event.is_set() else "running")
        pending_requests = self._catalog.get_entry(name).pending_requests
        request = pending_requests[0] if pending_requests else RunRequest()
        first_sample: tuple[float, int] | None = None

        def record_progress(completed: int, total: int) -> None:
            nonlocal first_sample
            if first_sample is None:
                first_sample = time.monotonic(), completed
                self._mark_started(name, request)
            elapsed_seconds = time.monotonic() - first_sample[0]
            increment = completed - first_sample[1]
            job.status.completed, job.status.total = completed, total
            if increment > 0 and elapsed_seconds >= _MIN_ESTIMATE_SECONDS:
                job.status.remaining_seconds = (total - completed) * elapsed_seconds / increment

        directory, previous_name = self._catalog.get_directory(name), request.previous
        input_files = find_inputs(request.cards) if request.cards else []
        validate_output_directory(directory, (input_file.path for input_file in input_files))
        with translate_import_errors():
            run_inspection(
                input_files,
                directory,
                self._detector,
                register_path=Path(request.register) if request.register else None,
                crs=request.crs,
                columns=request.columns,
                previous_directory=(
                    self._catalog.get_directory(previous_name) if previous_name else None
                ),
                max_distance=request.max_distance,
                severities_path=Path(request.severities) if request.severities else None,
                on_progress=record_progress,
                stop_event=job.stop_event,
            )
        self._mark_started(name, request)

    def _mark_started(self, name: str, request: RunRequest) -> None:
        """Record that the database has the inputs of `request`, so that it alone can resume."""
        with self._catalog.edit_entry(name) as entry:
            if entry.pending_requests and entry.pending_requests[0] is request:
                entry.started_requests.append(entry.pending_requests.pop(0))
