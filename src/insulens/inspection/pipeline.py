"""The `inspect` pipeline: validates the inputs, runs the detector and writes the outputs."""

import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from insulens import __version__
from insulens.core.model_card import Mode
from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.aggregation.severities import load_stored_severities, read_severity_table
from insulens.inspection.processing.file_index import FileIndex
from insulens.inspection.processing.scheduler import (
    Executor,
    ProgressCallback,
    Scheduler,
    execute_locally,
)
from insulens.inspection.quality.rules import DEFAULT_LIMITS
from insulens.inspection.reporting import outputs
from insulens.inspection.reporting.severity_file import write_severity_file
from insulens.inspection.review.result_loader import ResultLoader, lock_database
from insulens.inspection.run_inputs import (
    merge_registers,
    read_previous_flight,
    read_validated_register,
)
from insulens.inspection.storage.database import InspectionDatabase
from insulens.inspection.storage.records import InspectionSettings, RunRecord
from insulens.inspection.towers.matching import DEFAULT_MAX_DISTANCE
from insulens.media.discovery import InputFile, find_inputs
from insulens.runtime.detector import Detector
from insulens.runtime.options import DetectorOptions
from insulens.system.errors import InsulensError, translate_import_errors
from insulens.system.filesystem import validate_output_directory

type PathLike = str | os.PathLike[str]


def inspect(
    inputs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    towers: PathLike | None = None,
    crs: str | None = None,
    columns: Mapping[str, str] | None = None,
    previous: PathLike | None = None,
    model: PathLike | Detector | None = None,
    mode: Mode | None = None,
    device: str = "cpu",
    finder: PathLike | None = None,
    roles: Mapping[str, str] | None = None,
    max_distance: float | None = None,
    severities: PathLike | None = None,
    ray: str | None = None,
    note: str | None = None,
    on_progress: ProgressCallback | None = None,
    stop_event: threading.Event | None = None,
) -> InspectionResult:
    """Detect the defects in a flight, and write the report and the work list to `out`.

    Args:
        inputs: Photos, videos, or directories, which are searched recursively.
        out: The output directory. If it contains an inspection, `inputs` are added to it, and it
            keeps its `towers`, `previous`, `max_distance` and `note` where these are None.
        towers: A tower register. Without one, photos are grouped into sites.
        crs: The register's coordinate system, such as EPSG:32632, if the file declares none.
        columns: The register's heading for each role, such as {"tower": "FACILITYID"}.
        previous: The inspection directory of the previous flight, to compare the findings with.
        model: An ONNX file, a training directory or a loaded `Detector`; None selects the bundled
            model. A `Detector` excludes `mode`, `device`, `finder` and `roles`.
        mode: One of zoom, whole and tiles; None selects the mode in the model card.
        device: One of cpu, openvino, cuda, cuda:N, tensorrt and coreml.
        finder: A second model, which proposes the insulator strings for zoom mode.
        roles: Overrides of the card's roles: class name to string, defect or healthy.
        max_distance: The maximum distance from the camera to its tower, in meters (100).
        severities: A CSV file with the columns `class` and `severity`.
        ray: The address of a running Ray cluster; None runs inference in local threads.
        note: Text to display at the top of the report.
        on_progress: Called with the completed and the total count of photos and video frames.
        stop_event: When set, the run writes its partial result and returns. Another call resumes.

    Returns:
        The photos, findings and sites. An input that cannot be decoded raises no exception: it is
        listed in `unreadable`.

    Raises:
        InsulensError: An argument is invalid, or `out` cannot be written.
    """
    detector: Detector | DetectorOptions
    if not isinstance(model, Detector):
        detector = DetectorOptions(_to_path(model), mode, device, _to_path(finder), roles)
    elif mode or finder or roles or device != "cpu":
        raise InsulensError(
            "model is a loaded Detector, so mode, device, finder and roles cannot be set: "
            "pass them to Detector.load"
        )
    else:
        detector = model
    input_paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    input_files, output_directory = find_inputs(map(Path, input_paths)), Path(out)
    validate_output_directory(output_directory, (input_file.path for input_file in input_files))
    return run_inspection(
        input_files,
        output_directory,
        detector,
        register_path=None if towers is None else Path(towers),
        crs=crs,
        columns=columns,
        previous_directory=_to_path(previous),
        max_distance=max_distance,
        severities_path=_to_path(severities),
        ray_address=ray,
        note=note,
        on_progress=on_progress,
        stop_event=stop_event,
    )


def run_inspection(
    input_files: list[InputFile],
    output_directory: Path,
    detector: Detector | DetectorOptions,
    *,
    register_path: Path | None = None,
    crs: str | None = None,
    columns: Mapping[str, str] | None = None,
    previous_directory: Path | None = None,
    max_distance: float | None = None,
    severities_path: Path | None = None,
    ray_address: str | None = None,
    note: str | None = None,
    on_progress: ProgressCallback | None = None,
    stop_event: threading.Event | None = None,
) -> InspectionResult:
    """Implement `inspect`, without checking whether `output_directory` contains `input_files`.

    With no `input_files`, this resumes the files that an earlier run has left unprocessed.
    """
    if max_distance is not None and not 0 < max_distance < math.inf:
        raise InsulensError(
            f"--max-distance is {max_distance:g}: use a finite number of meters greater than 0"
        )
    towers = read_validated_register(register_path, crs, columns, input_files, output_directory)
    baseline, previous_crops = read_previous_flight(previous_directory, output_directory)
    given_table = read_severity_table(severities_path) if severities_path else None
    device = "cpu"
    if isinstance(detector, DetectorOptions):
        device, detector = detector.device, Detector.from_options(detector, thread_count=1)
    settings = _build_settings(detector, device)
    with _open_executor(ray_address) as executor, lock_database(output_directory) as database:
        run = _build_run_record(
            database,
            settings,
            note=note,
            towers=towers and merge_registers(database, towers),
            max_distance=max_distance,
            previous=baseline,
        )
        severity_table = given_table or load_stored_severities(output_directory)
        severity_table.validate_columns(run.towers)
        write_severity_file(database, severity_table, settings, severities_path)
        outputs.remove_outputs(database)
        file_index = FileIndex(database, settings.compute_digest())
        file_index.register_inputs(input_files)
        with database.begin_transaction():
            database.write_crops(previous_crops)
            database.write_run(run)
        scheduler = Scheduler(database, file_index, detector, executor, stop_event)
        if scheduler.process_pending_files(on_progress):
            finished_at = datetime.now().astimezone().isoformat(timespec="seconds")
            database.write_run(replace(run, finished_at=finished_at))
        return ResultLoader(database).finalize_outputs()


def _build_run_record(
    database: InspectionDatabase, settings: InspectionSettings, **parameters: Any
) -> RunRecord:
    """Return the record of an unfinished run. Each of `parameters` that is None is inherited."""
    stored_run = database.read_run() or RunRecord(
        settings=settings,
        finished_at=None,
        note=None,
        towers=None,
        max_distance=DEFAULT_MAX_DISTANCE,
    )
    given_parameters = {name: value for name, value in parameters.items() if value is not None}
    return replace(stored_run, settings=settings, finished_at=None, **given_parameters)


def _to_path(path: PathLike | None) -> Path | None:
    return Path(path) if path else None


def _build_settings(detector: Detector, device: str) -> InspectionSettings:
    card = detector.card
    return InspectionSettings(
        version=__version__,
        model_name=card.name,
        fingerprint=detector.fingerprint,
        mode=detector.mode,
        device=device,
        classes=card.classes,
        roles=card.roles,
        thresholds={label: card.get_threshold(label) for label in card.classes},
        limits=DEFAULT_LIMITS,
        training_data=card.data,
        training_data_gaps=card.limitations,
    )


@contextmanager
def _open_executor(ray_address: str | None) -> Iterator[Executor]:
    if ray_address is None:
        yield execute_locally
        return
    with translate_import_errors():
        from insulens.inspection.processing import ray_executor
    with ray_executor.connect_to_cluster(ray_address):
        yield ray_executor.execute_on_cluster
