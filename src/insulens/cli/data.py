"""The `insulens data` commands."""

import csv
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from insulens.cli import options

if TYPE_CHECKING:
    from insulens.data.io.derivation import DerivationResult

logger = logging.getLogger(__name__)
app = typer.Typer(no_args_is_help=True, help="Check, split, convert, augment and rank photos.")

DatasetPaths = Annotated[
    list[Path], typer.Argument(metavar="DATA...", help="Datasets: directories, YAML or COCO JSON.")
]
OutputDirectory = Annotated[Path, typer.Option("--out", help="A new directory for the dataset.")]
YoloOutputDirectory = Annotated[
    Path, typer.Option("--out", help="A new directory for the dataset, in YOLO format.")
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same output.")]


@app.command("check")
def run_check_command(
    dataset_path: options.DatasetPath,
    as_json: options.JsonFlag = False,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", help="A new directory for a report with plots, samples and leaks."),
    ] = None,
) -> None:
    """Count photos and boxes, and list invalid labels, unreadable photos and leaks."""
    from insulens.data.io.loader import parse_dataset
    from insulens.data.validation import report
    from insulens.data.validation.checks import check_dataset
    from insulens.system.filesystem import prepare_output_directory, validate_output_directory

    parsed_dataset = parse_dataset(dataset_path)
    if output_directory:
        validate_output_directory(output_directory, parsed_dataset.input_directories)
        prepare_output_directory(output_directory, "data check")
    result = check_dataset(parsed_dataset)
    print(report.format_json_report(result) if as_json else report.format_text_report(result))
    if output_directory:
        logger.info("Wrote %s", report.write_html_report(result, output_directory))
    elif not as_json:
        logger.info("Add --out DIR for an HTML report with plots, sample photos and the leaks.")
    raise typer.Exit(1 if result.has_errors else 0)


@app.command("split")
def run_split_command(
    dataset_paths: DatasetPaths,
    output_directory: OutputDirectory,
    ratio: Annotated[str, typer.Option(help="train:val:test, or train:val.")] = "7:2:1",
    group_by: Annotated[
        Literal["folder", "gps"] | None,
        typer.Option(help="Also group photos by directory, or by GPS distance."),
    ] = None,
    radius_meters: Annotated[
        float,
        typer.Option("--metres", min=0.1, max=100_000, help="The distance for --group-by gps."),
    ] = 30,
    seed: Seed = 0,
    label_format: options.LabelFormat = "yolo",
) -> None:
    """Create new splits, stratified by class, keeping duplicates and groups together."""
    from insulens.data.io.loader import load_datasets
    from insulens.data.io.writer import copy_dataset, prepare_dataset_output
    from insulens.data.splitting.stratified import parse_split_ratio, split_dataset

    fractions, dataset = parse_split_ratio(ratio), load_datasets(dataset_paths)
    prepare_dataset_output(output_directory, "data split", [dataset])
    dataset, unreadable = split_dataset(dataset, fractions, seed, group_by, radius_meters)
    print("\n".join(copy_dataset(dataset, output_directory, label_format, unreadable)))
    raise typer.Exit(1 if unreadable else 0)


@app.command("convert")
def run_convert_command(
    dataset_paths: DatasetPaths,
    output_directory: OutputDirectory,
    label_format: options.LabelFormat = "yolo",
    renames: Annotated[
        list[str] | None,
        typer.Option(
            "--rename", metavar="OLD=NEW", help="Rename a class. Classes with one name are merged."
        ),
    ] = None,
    dropped_classes: Annotated[
        list[str] | None, typer.Option("--drop", metavar="CLASS", help="Remove a class's boxes.")
    ] = None,
) -> None:
    """Merge datasets and write them in YOLO, COCO, VOC or LabelMe format, keeping their splits."""
    from insulens.data.dataset import rename_classes
    from insulens.data.io.loader import load_datasets
    from insulens.data.io.writer import copy_dataset, find_unreadable_photos, prepare_dataset_output

    new_names = options.parse_key_values(renames)
    dataset = rename_classes(load_datasets(dataset_paths), new_names, dropped_classes or ())
    prepare_dataset_output(output_directory, "data convert", [dataset])
    unreadable = find_unreadable_photos(dataset)
    print("\n".join(copy_dataset(dataset, output_directory, label_format, unreadable)))
    raise typer.Exit(1 if unreadable else 0)


@app.command("weather")
def run_weather_command(
    dataset_paths: DatasetPaths, output_directory: YoloOutputDirectory, seed: Seed = 0
) -> None:
    """Add one copy of each photo with rain, snow, fog or low light, to the same split."""
    from insulens.data.io.loader import load_datasets
    from insulens.data.weathered import write_weathered

    result = write_weathered(load_datasets(dataset_paths), output_directory, seed)
    _report_derivation(result, "Weather-augmented copies", output_directory)


@app.command("balance")
def run_balance_command(
    dataset_paths: DatasetPaths,
    output_directory: YoloOutputDirectory,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", help="A class to oversample. Repeatable.", show_default="breakage"),
    ] = None,
    copy_count: Annotated[
        int, typer.Option("--copies", min=1, max=20, help="Extra copies of each photo.")
    ] = 1,
    seed: Seed = 0,
) -> None:
    """Add flipped, rotated and scaled copies of the training photos that contain a class."""
    from insulens.data.balance import write_balanced
    from insulens.data.io.loader import load_datasets

    dataset = load_datasets(dataset_paths)
    result = write_balanced(dataset, output_directory, classes or ["breakage"], copy_count, seed)
    _report_derivation(result, "Extra training photos", output_directory)


@app.command("crops")
def run_crops_command(
    dataset_paths: DatasetPaths,
    output_directory: YoloOutputDirectory,
    roles: options.Roles = None,
    seed: Seed = 0,
) -> None:
    """Crop each insulator string, to train a second stage. Test photos are not cropped."""
    from insulens.data.crops import write_crops
    from insulens.data.io.loader import load_datasets

    dataset = load_datasets(dataset_paths)
    result = write_crops(dataset, output_directory, options.parse_key_values(roles), seed)
    _report_derivation(result, "Crops", output_directory)


@app.command("rank")
def run_rank_command(
    input_paths: options.Inputs,
    photo_count: Annotated[
        int | None, typer.Option("--top", min=1, help="Keep only this many photos.")
    ] = None,
    label_directory: options.LabelDirectory = None,
    label_format: options.LabelFormat = "yolo",
    model: options.Model = None,
    mode: options.Mode = None,
    device: options.Device = "cpu",
    finder: options.Finder = None,
    roles: options.Roles = None,
) -> None:
    """Print unlabelled photos as CSV, ordered by the expected benefit of labelling them."""
    from insulens.data.io.model_labels import ModelLabelWriter
    from insulens.experiments.active_learning import collect_candidates, rank_candidates
    from insulens.media.discovery import find_inputs
    from insulens.runtime.detector import Detector
    from insulens.system.csv_io import escape_formula

    input_files = find_inputs(input_paths)
    detector_options = options.build_detector_options(model, mode, device, finder, roles)
    detector = Detector.from_options(detector_options, thread_count=1)
    label_writer = label_directory and ModelLabelWriter(
        label_directory, input_files, detector.card, label_format
    )
    candidates = collect_candidates(detector, input_files)
    failures = [candidate.result for candidate in candidates if candidate.result.error]
    for result in failures:
        logger.warning("insulens: %s: %s", result.path, result.error)
    ranking = rank_candidates(candidates, detector.card)[:photo_count]
    if label_writer:
        label_writer.write_results(entry.candidate.result for entry in ranking)
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["rank", "path", "time", "uncertainty", "distance"])
    for rank, entry in enumerate(ranking, 1):
        result, uncertainty = entry.candidate.result, round(entry.candidate.uncertainty, 3)
        time = result.time if isinstance(result.time, float) else None
        distance = entry.distance and round(entry.distance, 4)
        table.writerow([rank, escape_formula(result.path), time, uncertainty, distance])
    raise typer.Exit(1 if failures else 0)


def _report_derivation(result: "DerivationResult", title: str, output_directory: Path) -> None:
    logger.info("%s: %d", title, len(result.generated))
    print(output_directory)
    raise typer.Exit(1 if result.unreadable else 0)
