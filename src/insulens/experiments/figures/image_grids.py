"""Image grids that show one photo under several weather conditions or with several models."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from insulens.core.boxes import Image
from insulens.core.drawing import draw_boxes, resize_long_side
from insulens.core.view import Frame
from insulens.data.weather import CAMERA_FAULTS, WEATHERS
from insulens.evaluation.reporting.plots import DOTS_PER_INCH, create_panels
from insulens.evaluation.robustness import STRENGTHS, apply_seeded_weather
from insulens.media.discovery import find_inputs
from insulens.media.photos import read_photo
from insulens.runtime.detector import Detector
from insulens.system.errors import InsulensError, UnreadableError
from insulens.system.filesystem import prepare_output_directory
from insulens.system.progress import track_progress

logger = logging.getLogger(__name__)

_CELL_LONG_SIDE = 480
"""In pixels."""
type ImageGrid = list[list[tuple[str, Image]]]
"""Rows of (title, image) cells. All images have the same size."""


def generate_weather_frames(frame: Frame, file_name: str) -> Iterator[tuple[str, Frame]]:
    """Yield ("clear", `frame`), then each of `WEATHERS` at medium strength with its name."""
    yield "clear", frame
    for weather in WEATHERS:
        yield weather, apply_seeded_weather(frame, file_name, weather, "medium")


def build_weather_grid(frame: Frame, file_name: str) -> ImageGrid:
    """Return a row per strength: `frame`, then each weather and camera fault applied to it.

    `file_name` seeds the simulation.
    """
    grid: ImageGrid = []
    for strength in STRENGTHS:
        row = [("clear", _resize_frame(frame))]
        for weather in (*WEATHERS, *CAMERA_FAULTS):
            degraded_frame = apply_seeded_weather(frame, file_name, weather, strength)
            row.append((f"{weather}, {strength}", _resize_frame(degraded_frame)))
        grid.append(row)
    return grid


def build_detections_grid(
    detectors: Mapping[str, Detector], include_weather: bool, frame: Frame, file_name: str
) -> ImageGrid:
    """Return the annotated detections of each of `detectors`, by display name, in `frame`.

    The grid has one row with a column per detector or, if `include_weather` is set, a row per
    detector and a column per weather condition. `file_name` seeds the simulation.
    """
    if not include_weather:
        return [[(name, _annotate_frame(detector, frame)) for name, detector in detectors.items()]]
    grid: ImageGrid = [[] for _ in detectors]
    for weather, weather_frame in generate_weather_frames(frame, file_name):
        for row, (name, detector) in zip(grid, detectors.items(), strict=True):
            row.append((f"{name}, {weather}", _annotate_frame(detector, weather_frame)))
    return grid


def write_image_grids(
    inputs: Sequence[Path],
    output_directory: Path,
    suffix: str,
    build_grid: Callable[[Frame, str], ImageGrid],
    command: str = "figure",
) -> Iterator[Path | None]:
    """Write one PNG file per photo, as the returned iterator is consumed.

    Args:
        inputs: Photos or directories. Videos are skipped.
        output_directory: Receives `{photo name}-{suffix}.png`.
        suffix: The end of each file's stem.
        build_grid: Builds the grid from a photo and its file name.
        command: The command that owns `output_directory`.

    Yields:
        The path of each written file, or None for an unreadable photo, which is logged.
    """
    photos = [input_file for input_file in find_inputs(inputs) if not input_file.is_video]
    if not photos:
        raise InsulensError("the inputs contain only videos: specify photos")
    prepare_output_directory(output_directory, command)
    for photo in track_progress(photos, "Rendering", len(photos)):
        try:
            grid = build_grid(read_photo(photo.path), photo.path.name)
        except UnreadableError as error:
            logger.warning("%s: %s", photo.name, error)
            yield None
            continue
        path = output_directory / f"{photo.name}-{suffix}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        _plot_grid(path, grid)
        yield path


def _resize_frame(frame: Frame) -> Image:
    return resize_long_side(frame.pixels, _CELL_LONG_SIDE, upscale=True)


def _annotate_frame(detector: Detector, frame: Frame) -> Image:
    detections, image = detector(frame.pixels), _resize_frame(frame)
    scale = max(image.shape[:2]) / max(frame.pixels.shape[:2])
    return draw_boxes(image, detections.with_boxes(detections.boxes * scale))


def _plot_grid(path: Path, grid: ImageGrid) -> None:
    cells = [cell for row in grid for cell in row]
    height, width = cells[0][1].shape[:2]
    panel_size = width / DOTS_PER_INCH, height / DOTS_PER_INCH
    margins = {"left": 0.04, "right": 0.04, "top": 0.3, "bottom": 0.04}
    with create_panels(path, len(cells), panel_size, len(grid[0]), **margins) as panels:
        for axes, (title, image) in zip(panels, cells, strict=True):
            axes.imshow(image, interpolation="none")
            axes.set_title(title)
            axes.set_axis_off()
