"""The `insulens detect` command."""

import logging
import math
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from insulens.cli import options
from insulens.system.errors import InsulensError
from insulens.system.progress import track_progress

if TYPE_CHECKING:
    from insulens.core.records import PhotoResult

logger = logging.getLogger(__name__)
app = typer.Typer()
_BROKEN_PIPE_EXIT_CODE = 141
"""128 + SIGPIPE, as a shell reports for a process whose output pipe is closed."""


def _validate_positive_number(parameter: typer.CallbackParam, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise InsulensError(f"{parameter.opts[0]} is {value:g}: use a number greater than 0")
    return value


@app.command("detect")
def run_detect_command(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Photos, videos or directories, or rtsp://HOST/PATH, camera:0 or /dev/video0.",
        ),
    ],
    min_score: options.MinScore = None,
    annotation_directory: Annotated[
        Path | None,
        typer.Option("--draw", help="A directory for copies of the inputs with their boxes."),
    ] = None,
    frame_rate: Annotated[
        float | None,
        typer.Option(
            "--fps",
            callback=_validate_positive_number,
            help="The frames to examine in each second of video.",
            show_default="2; for a live source, as many as possible",
        ),
    ] = None,
    duration_seconds: Annotated[
        float | None,
        typer.Option(
            "--seconds",
            callback=_validate_positive_number,
            help="How long to read a live source.",
            show_default="until Ctrl+C",
        ),
    ] = None,
    label_directory: options.LabelDirectory = None,
    label_format: options.LabelFormat = "yolo",
    model: options.Model = None,
    mode: options.Mode = None,
    device: options.Device = "cpu",
    finder: options.Finder = None,
    roles: options.Roles = None,
) -> None:
    """Print the detections in each photo as one line of JSON."""
    from insulens.media.discovery import find_inputs
    from insulens.media.live import parse_live_source
    from insulens.media.video import SAMPLE_INTERVAL_SECONDS
    from insulens.runtime.detector import Detector
    from insulens.runtime.streaming import count_input_frames, stream_live_results, stream_results
    from insulens.system.filesystem import prepare_output_directory, validate_output_directory

    sources = [source for text in inputs if (source := parse_live_source(text))]
    if sources and (len(sources) < len(inputs) or label_directory):
        raise InsulensError("a live source excludes files and --labels: run a separate command")
    if duration_seconds and not sources:
        raise InsulensError("--seconds applies only to a live source: remove it")
    input_files = [] if sources else find_inputs(inputs)
    detector_options = options.build_detector_options(model, mode, device, finder, roles)
    # Files are processed in parallel. A live frame gets every core, for the lowest latency.
    detector = Detector.from_options(detector_options, thread_count=None if sources else 1)
    if annotation_directory:
        validate_output_directory(annotation_directory, [file.path for file in input_files])
        prepare_output_directory(annotation_directory, "detect")
    if sources:
        timing = 1 / (frame_rate or math.inf), duration_seconds or math.inf
        results = stream_live_results(detector, sources, min_score, annotation_directory, *timing)
        # A service manager stops the command with SIGTERM, which must also finish the videos.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), closing(results):
            _print_records(results)
        return
    interval_seconds = 1 / frame_rate if frame_rate else SAMPLE_INTERVAL_SECONDS
    records = stream_results(
        detector, input_files, min_score, annotation_directory, interval_seconds
    )
    if label_directory:
        from insulens.data.io.model_labels import ModelLabelWriter

        label_writer = ModelLabelWriter(label_directory, input_files, detector.card, label_format)
        records = label_writer.record_results(records)
    if not sys.stdout.isatty():  # On a terminal, the printed records already show the progress.
        records = track_progress(
            records, "Detecting", count_input_frames(input_files, interval_seconds)
        )
    _print_records(records)


def _print_records(records: Iterable["PhotoResult"]) -> None:
    """Print each of `records` as it arrives, and exit with 1 if one has an error."""
    import msgspec

    has_unreadable_input = False
    for record in records:
        if record.error:
            has_unreadable_input = True
            logger.warning("insulens: %s: %s", record.path, record.error)
        _write_line(msgspec.json.encode(record))
    raise typer.Exit(1 if has_unreadable_input else 0)


def _write_line(line: bytes) -> None:
    try:
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would print a second BrokenPipeError.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(_BROKEN_PIPE_EXIT_CODE) from None
