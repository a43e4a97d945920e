"""The `insulens evaluate` command."""

from pathlib import Path
from typing import Annotated

import typer

from insulens.cli import options

app = typer.Typer()


@app.command("evaluate")
def run_evaluate_command(
    dataset_path: options.DatasetPath,
    split_name: options.SplitName = None,
    predictions: Annotated[
        Path | None, typer.Option(help="Evaluate this COCO results file instead of a model.")
    ] = None,
    weather: Annotated[
        bool, typer.Option("--weather", help="Also evaluate each weather type and strength.")
    ] = False,
    excluded_classes: options.ExcludedClasses = None,
    ultralytics_ap: Annotated[
        bool, typer.Option("--ultralytics-ap", help="Also compute AP as Ultralytics 8.3 does.")
    ] = False,
    as_json: options.JsonFlag = False,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", help="A directory for the metrics, plots and error gallery."),
    ] = None,
    model: options.Model = None,
    mode: options.Mode = None,
    device: options.Device = "cpu",
    finder: options.Finder = None,
    roles: options.Roles = None,
) -> None:
    """Evaluate a model on labeled photos."""
    import msgspec

    from insulens.evaluation.evaluate import evaluate
    from insulens.evaluation.reporting.summary import format_evaluation

    result = evaluate(
        dataset_path,
        model=model,
        split=split_name,
        predictions=predictions,
        mode=mode,
        device=device,
        finder=finder,
        roles=options.parse_key_values(roles),
        without=excluded_classes or (),
        weather=weather,
        ultralytics_ap=ultralytics_ap,
        out=output_directory,
    )
    print(msgspec.json.encode(result).decode() if as_json else format_evaluation(result).rstrip())
    raise typer.Exit(1 if result.unreadable else 0)
