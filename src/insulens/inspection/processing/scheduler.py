"""Scheduling of the files that have no current result. Results are stored by whole file."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby

from insulens.inspection.processing.file_identity import FileIdentifier
from insulens.inspection.processing.file_index import FileIndex, PendingFile
from insulens.inspection.processing.tracking import Tracker
from insulens.inspection.processing.worker import (
    OUT_OF_MEMORY_ERROR,
    Job,
    WorkerResult,
    process_frame,
)
from insulens.inspection.storage.database import InspectionDatabase
from insulens.inspection.storage.records import Observation
from insulens.runtime.detector import Detector
from insulens.runtime.streaming import InputFrame, count_input_frames, iterate_input_frames
from insulens.system.parallel import map_parallel
from insulens.system.progress import show_progress

type Executor = Callable[[Detector, Iterable[Job]], Iterator[WorkerResult]]
"""Applies `process_frame` to each job and yields the results in job order."""
type ProgressCallback = Callable[[int, int], None]
"""Receives the completed and the total count of photos and video frames."""
_COMMIT_INTERVAL_SECONDS = 1.0
"""A commit waits for a disk sync, which may take longer than inference on a photo."""


class _StopRequested(Exception):
    """Unwinds the job generators when the stop event is set."""


def execute_locally(detector: Detector, jobs: Iterable[Job]) -> Iterator[WorkerResult]:
    """The `Executor` that uses a thread for each CPU."""
    return map_parallel(partial(process_frame, detector.with_thread_count(1)), jobs)


class Scheduler:
    """Runs `detector` through `executor` on the pending files of `file_index`."""

    def __init__(
        self,
        database: InspectionDatabase,
        file_index: FileIndex,
        detector: Detector,
        executor: Executor,
        stop_event: threading.Event | None = None,
    ) -> None:
        self._database, self._file_index = database, file_index
        self._execute_jobs = partial(executor, detector)
        self._stop_event = stop_event or threading.Event()
        self._identifier = FileIdentifier(database)
        self._uncommitted_results: list[tuple[PendingFile, list[Observation]]] = []
        self._last_commit_time = time.monotonic()
        self._uncommitted_crops: dict[str, bytes] = {}

    def process_pending_files(self, on_progress: ProgressCallback | None = None) -> bool:
        """Store a result for each pending file. Return False if the stop event interrupted that."""
        pending_files = self._file_index.list_pending_files()
        total = count_input_frames(file.input_file for file in pending_files)
        completed = 0
        with show_progress("Inspecting", total) as display_progress:

            def increment_progress() -> None:
                nonlocal completed
                completed = min(completed + 1, total)
                display_progress(completed)
                if on_progress:
                    on_progress(completed, total)
                if self._stop_event.is_set():
                    raise _StopRequested

            try:
                out_of_memory_files = []
                for file, observations in self._process_files(pending_files, increment_progress):
                    if any(x.error == OUT_OF_MEMORY_ERROR for x in observations):
                        out_of_memory_files.append(file)
                    else:
                        self._add_result(file, observations)
                # An allocation may have failed only because of another photo, so retry each alone.
                for file in out_of_memory_files:
                    for _, observations in self._process_files([file], increment_progress):
                        self._add_result(file, observations)
            except _StopRequested:
                return False
            finally:
                self._commit_results()
        self._file_index.finish_run()
        return True

    def _process_files(
        self, files: list[PendingFile], increment_progress: Callable[[], None]
    ) -> Iterator[tuple[PendingFile, list[Observation]]]:
        """Yield the observations of each of `files` that requires inference."""
        job_files: deque[PendingFile] = deque()

        def iterate_jobs() -> Iterator[Job]:
            identify_file = self._identifier.identify_file
            headers = map_parallel(lambda file: identify_file(file.input_file, file.record), files)
            for file, header in zip(files, headers, strict=True):
                observation = self._file_index.merge_stored_result(header)
                if observation.width:
                    self._add_result(file, [observation])
                    increment_progress()
                    continue
                input_frames = iterate_input_frames([file.input_file])
                if header.error:
                    input_frames = iter([InputFrame(file.input_file.name, b"", error=header.error)])
                for input_frame in input_frames:
                    job_files.append(file)
                    yield Job(input_frame, observation)

        results = self._execute_jobs(iterate_jobs())
        for file, file_results in groupby(results, lambda _: job_files.popleft()):
            yield file, self._collect_observations(file_results, increment_progress)

    def _collect_observations(
        self, results: Iterable[WorkerResult], increment_progress: Callable[[], None]
    ) -> list[Observation]:
        """Queue the crops of one file's `results`, and track a video's defects."""
        observations: list[Observation] = []
        tracker = Tracker()
        for result in results:
            observation = result.observation
            self._uncommitted_crops |= result.crop_files
            image, frame_time = result.tracking_image, observation.time
            if image is not None and observation.width and frame_time is not None:
                observation.track_ids = tracker.update_tracks(
                    image, observation.width, frame_time, observation.defects
                )
            if observation.error and observations:  # A truncated video keeps its last known pose.
                observation.pose = observations[-1].pose
                observation.captured = observations[-1].captured
            observations.append(observation)
            increment_progress()
        return observations

    def _add_result(self, file: PendingFile, observations: list[Observation]) -> None:
        self._uncommitted_results.append((file, observations))
        if time.monotonic() - self._last_commit_time >= _COMMIT_INTERVAL_SECONDS:
            self._commit_results()

    def _commit_results(self) -> None:
        results, self._uncommitted_results = self._uncommitted_results, []
        crops, self._uncommitted_crops = self._uncommitted_crops, {}
        with self._database.begin_transaction():
            self._identifier.store_legacy_digests()
            self._database.write_crops(crops)
            for file, observations in results:
                self._file_index.store_result(file, observations)
        self._last_commit_time = time.monotonic()
