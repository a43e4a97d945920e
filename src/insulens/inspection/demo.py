"""`insulens demo`: renders two synthetic flights of a short line, and inspects both."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from insulens.core.records import Position
from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.demo_scenes import PhotoSpec, encode_photo
from insulens.inspection.pipeline import run_inspection
from insulens.media.discovery import InputFile, find_inputs
from insulens.runtime.detector import Detector
from insulens.system.errors import InsulensError
from insulens.system.filesystem import (
    prepare_output_directory,
    read_output_command,
    write_atomically,
)
from insulens.system.parallel import map_parallel

logger = logging.getLogger(__name__)

FLIGHT_DIRECTORY_NAME = "drawn-flight"
PREVIOUS_DIRECTORY_NAME = "previous-flight"
NOTE = (
    "These photos are synthetic, and the towers are fictional. The findings are the model's actual "
    "output, but they do not measure its accuracy on real photos."
)
TOWERS = {f"T-{index + 1}": Position(52 + 0.002 * index, 5 + 0.002 * index) for index in range(5)}
"""About 260 m apart. The last tower has no photo."""
_PREVIOUS_START, _START = datetime(2026, 4, 14, 10), datetime(2026, 10, 6, 10)

_OLD_DEFECT, _NEW_DEFECT = (0, 3, "string_drop"), (2, 6, "string_drop")
PREVIOUS_PHOTO_SPECS = (
    *(PhotoSpec("T-1", "glass", heading, (_OLD_DEFECT,)) for heading in (-15, 20)),
    *(PhotoSpec("T-3", "glass", heading, ((1, 5, "string_drop"),)) for heading in (-20, 15)),
)
PHOTO_SPECS = (
    *(PhotoSpec("T-1", "glass", heading, (_OLD_DEFECT, _NEW_DEFECT)) for heading in (-25, 5, 30)),
    *(
        PhotoSpec("T-2", "porcelain", heading, ((2, 4, "breakage"), (0, 7, "flashover")))
        for heading in (-20, 20)
    ),
    *(PhotoSpec("T-3", "glass", heading) for heading in (-25, 10)),
    PhotoSpec("T-4", "porcelain", 10, has_motion_blur=True),
)


def run_demo(output_directory: Path, detector: Detector | None = None) -> InspectionResult:
    """Write the synthetic flights to subdirectories of `output_directory`, and inspect them.

    Args:
        output_directory: A new or empty directory, or the output of an earlier demo.
        detector: None selects the bundled model.
    """
    detector = detector or Detector.load(thread_count=1)
    flight_directory = output_directory / FLIGHT_DIRECTORY_NAME
    if read_output_command(flight_directory) != "demo":
        # The pipeline would accept the output of a real inspection, and add to it.
        if output_directory.is_dir() and any(output_directory.glob("[!.]*")):
            raise InsulensError(
                f"output directory {output_directory} contains other files: "
                "use a new or empty directory"
            )
        prepare_output_directory(output_directory, "inspect")
        prepare_output_directory(flight_directory, "demo")
    logger.info(NOTE)
    register_path = flight_directory / "register.csv"
    rows = (f"{name},{x.latitude:.4f},{x.longitude:.4f},110,3\n" for name, x in TOWERS.items())
    write_atomically(register_path, "tower,latitude,longitude,voltage,strings\n" + "".join(rows))
    previous_directory = output_directory / PREVIOUS_DIRECTORY_NAME
    prepare_output_directory(previous_directory, "inspect")
    previous_photo_directory = previous_directory / FLIGHT_DIRECTORY_NAME
    previous_photo_directory.mkdir(exist_ok=True)
    previous_files = _write_photos(previous_photo_directory, PREVIOUS_PHOTO_SPECS, _PREVIOUS_START)
    run_inspection(
        previous_files, previous_directory, detector, register_path=register_path, note=NOTE
    )
    return run_inspection(
        _write_photos(flight_directory, PHOTO_SPECS, _START),
        output_directory,
        detector,
        register_path=register_path,
        previous_directory=previous_directory,
        note=NOTE,
    )


def _write_photos(directory: Path, specs: Sequence[PhotoSpec], start: datetime) -> list[InputFile]:
    def write_photo(index: int) -> None:
        spec = specs[index]
        captured = start + timedelta(minutes=4 * list(TOWERS).index(spec.tower), seconds=8 * index)
        content = encode_photo(spec, TOWERS[spec.tower], captured)
        write_atomically(directory / f"drawn_{index + 1:02}.jpg", content)

    list(map_parallel(write_photo, range(len(specs))))
    return find_inputs([directory])
