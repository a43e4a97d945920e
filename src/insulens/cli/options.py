"""Arguments, options and output helpers that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from insulens.runtime.options import DetectorOptions
from insulens.system.errors import InsulensError


def _validate_min_score(min_score: float | None) -> float | None:
    # Typer's own range check accepts NaN.
    if min_score is not None and not 0 <= min_score <= 1:
        raise InsulensError(f"--min-score is {min_score:g}: use a number from 0 to 1")
    return min_score


Inputs = Annotated[
    list[Path], typer.Argument(metavar="INPUT...", help="Photos, videos or directories of them.")
]
PhotoInputs = Annotated[
    list[Path], typer.Argument(metavar="INPUT...", help="Photos or directories of them.")
]
DatasetPath = Annotated[
    Path, typer.Argument(metavar="DATA", help="A dataset: a directory, YAML or COCO JSON.")
]
OutputDirectory = Annotated[Path, typer.Option("--out", help="The output directory.")]
ResumableOutputDirectory = Annotated[
    Path, typer.Option("--out", help="The output directory. Use the same one again to resume.")
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

Model = Annotated[
    Path | None,
    typer.Option(help="An ONNX file or a training directory.", show_default="the bundled model"),
]
Mode = Annotated[
    Literal["zoom", "whole", "tiles"] | None,
    typer.Option(help="The inference mode.", show_default="from the model card"),
]
Device = Annotated[str, typer.Option(help="cpu, openvino, cuda, tensorrt or coreml.")]
Finder = Annotated[
    Path | None, typer.Option(help="A second model that detects insulator strings for zoom mode.")
]
Roles = Annotated[
    list[str] | None,
    typer.Option("--role", metavar="CLASS=ROLE", help="A class's role: string, defect or healthy."),
]
MinScore = Annotated[
    float | None,
    typer.Option(
        callback=_validate_min_score,
        help="The minimum detection score.",
        show_default="the model's per-class thresholds",
    ),
]
WeatherVariantsFlag = Annotated[
    bool, typer.Option("--weather", help="Also show rain, snow, fog and low light.")
]

Crs = Annotated[
    str | None,
    typer.Option("--crs", help="The register's coordinate system, such as EPSG:32633."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=HEADING",
        help="The register's column for tower, line, latitude, longitude or strings.",
    ),
]

LabelDirectory = Annotated[
    Path | None,
    typer.Option("--labels", help="A new directory for a dataset of model-labelled boxes."),
]
LabelFormat = Annotated[
    Literal["yolo", "coco", "voc", "labelme"],
    typer.Option("--format", "--to", case_sensitive=False, help="The output label format."),
]
SplitName = Annotated[
    str | None,
    typer.Option("--split", help="The split to evaluate.", show_default="val, if it exists"),
]
ExcludedClasses = Annotated[
    list[str] | None,
    typer.Option("--without", metavar="CLASS", help="Exclude this class from the mean metrics."),
]

Epochs = Annotated[int | None, typer.Option(help="The number of epochs of a training run.")]
Minutes = Annotated[float | None, typer.Option(help="The time budget of a training run.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a field of the training recipe."),
]
TrainingDevice = Annotated[
    str | None,
    typer.Option(help="Train on cpu, cuda or cuda:N.", show_default="cuda if available"),
]


def parse_key_values(arguments: list[str] | None) -> dict[str, str]:
    """Parse the `key=value` `arguments` of a repeatable option into a mapping."""
    values = {}
    for argument in arguments or []:
        key, separator, value = argument.partition("=")
        if not separator:
            raise InsulensError(f"{argument!r} has no '=': write it as key=value")
        values[key.strip()] = value.strip()
    return values


def build_detector_options(
    model: Path | None, mode: str | None, device: str, finder: Path | None, roles: list[str] | None
) -> DetectorOptions:
    """Combine the values of `--model`, `--mode`, `--device`, `--finder` and `--role`."""
    return DetectorOptions(model, mode, device, finder, parse_key_values(roles))


def print_output_paths(paths: Iterable[Path | None]) -> None:
    """Print each of `paths`. If one is None, which marks an unreadable input, exit with 1."""
    has_unreadable_input = False
    for path in paths:
        if path is None:
            has_unreadable_input = True
        else:
            print(path)
    raise typer.Exit(1 if has_unreadable_input else 0)
