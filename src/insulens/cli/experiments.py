"""The `insulens compare`, `study` and `figure` commands."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from insulens.cli import options
from insulens.experiments.studies.definitions import STUDIES
from insulens.system.errors import InsulensError

app = typer.Typer()
figure_app = typer.Typer(no_args_is_help=True, help="Reproduce the papers' figures.")
app.add_typer(figure_app, name="figure")

_STUDY_DESCRIPTIONS = "\n\n".join(
    f"{name}: {study.description}. Rows: {', '.join(study.row_labels)}."
    for name, study in STUDIES.items()
)


@app.command("compare")
def run_compare_command(
    dataset_path: options.DatasetPath,
    model_paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODELS...",
            help="ONNX files, training directories, 'bundled' or COCO results, the baseline first.",
        ),
    ],
    output_directory: options.OutputDirectory,
    split_name: options.SplitName = None,
    excluded_classes: options.ExcludedClasses = None,
    mode: options.Mode = None,
    device: options.Device = "cpu",
    finder: options.Finder = None,
    roles: options.Roles = None,
) -> None:
    """Evaluate several models on the same photos, with confidence intervals."""
    from insulens.experiments.compare import compare_models

    comparison = compare_models(
        dataset_path,
        model_paths,
        output_directory,
        split_name=split_name,
        excluded_classes=excluded_classes or (),
        options=options.build_detector_options(None, mode, device, finder, roles),
    )
    print("\n\n".join(table.to_markdown() for table in comparison.build_tables().values()))
    raise typer.Exit(1 if comparison.has_unreadable_photos else 0)


@app.command("study", epilog=_STUDY_DESCRIPTIONS)
def run_study_command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="One of the studies below.")],
    dataset_path: options.DatasetPath,
    output_directory: options.ResumableOutputDirectory,
    seed_count: Annotated[
        int, typer.Option("--seeds", min=1, max=100, help="Training runs for each row.")
    ] = 3,
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    settings: options.Settings = None,
    row_keys: Annotated[
        list[str] | None, typer.Option("--row", help="Run this row.", show_default="all rows")
    ] = None,
    third_party_paths: Annotated[
        list[Path] | None,
        typer.Option("--outside", help="An additional row: an ONNX file or COCO results."),
    ] = None,
    weather: Annotated[
        bool,
        typer.Option("--weather", help="Add a weather-augmented copy of each photo, as LID-YOLO."),
    ] = False,
    hard_class: Annotated[
        str, typer.Option(help="The class that balancing oversamples.")
    ] = "breakage",
    split_name: Annotated[
        str | None,
        typer.Option("--split", help="The split to evaluate.", show_default="test, or else val"),
    ] = None,
    excluded_classes: options.ExcludedClasses = None,
    device: options.TrainingDevice = None,
) -> None:
    """Reproduce a paper's table on your data, over several seeds."""
    from insulens.experiments.studies.runner import run_study
    from insulens.training.distributed import configure_allocator

    configure_allocator()
    result = run_study(
        name,
        dataset_path,
        output_directory,
        seed_count=seed_count,
        epochs=epochs,
        minutes=minutes,
        settings=options.parse_key_values(settings),
        row_keys=row_keys or (),
        third_party_paths=third_party_paths or (),
        weather=weather,
        hard_class=hard_class,
        split_name=split_name,
        excluded_classes=excluded_classes or (),
        device=device,
    )
    print(result.build_table().to_markdown())
    raise typer.Exit(1 if result.has_unreadable_photos else 0)


@figure_app.command("gain")
def run_gain_command(
    output_directory: options.OutputDirectory,
    alpha: Annotated[float, typer.Option(min=1, max=100, help="WIoU's α.")] = 1.9,
    deltas: Annotated[
        list[float] | None,
        typer.Option("--delta", help="A curve's δ.", show_default="1, 2, 3 and 4"),
    ] = None,
) -> None:
    """Plot WIoU's gradient gain against a box's outlier degree."""
    from insulens.experiments.figures.loss_plots import plot_wiou_gain
    from insulens.system.filesystem import prepare_output_directory

    deltas = deltas or [1, 2, 3, 4]
    for delta in deltas:
        if not 0 < delta <= 100:
            raise InsulensError(f"--delta {delta:g} is out of range: use more than 0, up to 100")
    prepare_output_directory(output_directory, "figure")
    plot_path = output_directory / "wiou-gain.png"
    plot_wiou_gain(plot_path, alpha, deltas)
    print(plot_path)


@figure_app.command("losses")
def run_losses_command(
    run_directories: Annotated[
        list[Path], typer.Argument(metavar="RUNS...", help="Training directories.")
    ],
    output_directory: options.OutputDirectory,
) -> None:
    """Plot the losses of several training runs by epoch."""
    from insulens.experiments.display_names import build_display_names
    from insulens.experiments.figures.loss_plots import plot_losses, read_history
    from insulens.system.filesystem import prepare_output_directory

    names = build_display_names(run_directories)
    histories = dict(zip(names, map(read_history, run_directories), strict=True))
    prepare_output_directory(output_directory, "figure")
    plot_path = output_directory / "losses.png"
    plot_losses(plot_path, histories)
    print(plot_path)


@figure_app.command("weather")
def run_weather_command(
    input_paths: options.PhotoInputs, output_directory: options.OutputDirectory
) -> None:
    """Show each photo with every weather type and strength."""
    from insulens.experiments.figures.image_grids import build_weather_grid, write_image_grids

    options.print_output_paths(
        write_image_grids(input_paths, output_directory, "weather", build_weather_grid)
    )


@figure_app.command("detections")
def run_detections_command(
    input_paths: options.PhotoInputs,
    output_directory: options.OutputDirectory,
    model_paths: Annotated[
        list[Path] | None,
        typer.Option("--model", help="A model. Repeatable.", show_default="the bundled model"),
    ] = None,
    include_weather: options.WeatherVariantsFlag = False,
    mode: options.Mode = None,
    device: options.Device = "cpu",
    finder: options.Finder = None,
    roles: options.Roles = None,
) -> None:
    """Show several models' detections on each photo, side by side."""
    from insulens.experiments.display_names import build_display_names
    from insulens.experiments.figures.image_grids import build_detections_grid, write_image_grids
    from insulens.runtime.detector import Detector

    model_paths = model_paths or [Path("bundled")]
    detectors = {
        name: Detector.from_options(
            options.build_detector_options(path, mode, device, finder, roles)
        )
        for name, path in zip(build_display_names(model_paths), model_paths, strict=True)
    }
    build_grid = partial(build_detections_grid, detectors, include_weather)
    options.print_output_paths(
        write_image_grids(input_paths, output_directory, "detections", build_grid)
    )
