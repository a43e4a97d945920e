"""One inspection as the server provides it: decisions, result updates and downloads."""

import threading
from collections.abc import Callable
from pathlib import Path

from fastapi import HTTPException

from insulens.inspection.aggregation.display_labels import format_label
from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.reporting.outputs import REPORT_FILE_NAME
from insulens.inspection.reporting.writers import build_severity_colors
from insulens.inspection.review.session import ReviewSession
from insulens.server.files import read_contained_file
from insulens.server.review import downloads
from insulens.server.review.actions import Action, apply_action
from insulens.server.review.debounced_writer import DebouncedWriter
from insulens.server.review.result_feed import ResultFeed, ResultUpdate, summarize_result
from insulens.system.errors import InsulensError


class ReviewService:
    """Serves `session`, and keeps its output files current.

    Args:
        session: The open inspection. The caller closes it after `close`.
        overview_url: The URL of the page that the review page links back to, if any.
        is_running: Returns True while this process runs the pipeline on the inspection.
    """

    def __init__(
        self,
        session: ReviewSession,
        overview_url: str | None = None,
        is_running: Callable[[], bool] = lambda: False,
    ) -> None:
        self.session, self.directory = session, session.output_directory
        self._overview_url, self._is_running = overview_url, is_running
        self._feed, self._writer = ResultFeed(session), DebouncedWriter(self._write_if_idle)
        self._download_lock = threading.Lock()
        self._work_order: tuple[InspectionResult, bool, dict[str, bytes]] | None = None
        """The result and the `include_open` of the last work order, and its files by name."""
        if not (self.directory / REPORT_FILE_NAME).exists():
            self.schedule_write()  # The previous session was killed before its write.

    def schedule_write(self) -> None:
        self._writer.schedule_write()

    def close(self) -> None:
        """Write the outputs if a decision has made them stale."""
        self._writer.close()

    def submit_action(self, action: Action) -> dict[str, object]:
        response = apply_action(self.session, action)
        self.schedule_write()
        return response

    def get_update(self, since: str) -> ResultUpdate:
        update, result = self._feed.get_update(since)
        roles = result.settings.roles
        classes = list(dict.fromkeys([*result.defect_classes, *result.settings.classes]))
        colors = build_severity_colors(result.severities)
        update.metadata = {
            "name": self.directory.resolve().name,
            "note": result.note,
            "overview_url": self._overview_url,
            "summary": summarize_result(result),
            "severities": result.severities,
            "severity_colors": {level: f"#{color}" for level, color in colors.items()},
            "classes": classes,
            "defect_classes": result.defect_classes,
            "string_classes": [name for name, role in roles.items() if role == "string"],
            "class_labels": {name: format_label(name) for name in classes},
            "downloads": downloads.list_downloads(result),
        }
        return update

    def read_download(self, name: str, include_open: bool) -> bytes:
        """Return the content of the download `name`, with all decisions made so far."""
        if all(item.name != name for item in downloads.list_downloads(self.session.result)):
            raise HTTPException(404, "no such file in this inspection")
        if name in downloads.WORK_ORDER_NAMES:
            return self._build_work_order(include_open)[name]
        return self.read_output(name)

    def read_output(self, name: str) -> bytes:
        """Rewrite the outputs, and return the one called `name`."""
        if self._is_running():
            raise InsulensError(
                "this file is written when all photos are processed: wait, or stop the processing"
            )
        with self._download_lock:
            if name in self.session.write_outputs():
                raise _build_locked_error(self.directory / name)
            if name == downloads.REPORT_ARCHIVE_NAME:
                return downloads.build_report_archive(self.directory)
            return read_contained_file(self.directory, self.directory / name)

    def _build_work_order(self, include_open: bool) -> dict[str, bytes]:
        # Both files are written together, and are usually downloaded one after the other.
        with self._download_lock:
            result, cached = self.session.result, self._work_order
            if not (cached and cached[0] is result and cached[1] == include_open):
                paths = self.session.write_work_order(include_open=include_open)
                cached = result, include_open, {path.name: path.read_bytes() for path in paths}
            self._work_order = cached
            return cached[2]

    def _write_if_idle(self) -> None:
        # A run holds the directory's lock, and its owner calls `schedule_write` when it ends.
        if self._is_running():
            return
        if locked_names := self.session.write_outputs(discard_if_superseded=True):
            raise _build_locked_error(self.directory / locked_names[0])


def _build_locked_error(path: Path) -> InsulensError:
    return InsulensError(f"{path} is open in another program: close it and try again")
