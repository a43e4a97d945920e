"""The `insulens models`, `export` and `explain` commands."""

from pathlib import Path
from typing import Annotated

import typer

from insulens.cli import options

app = typer.Typer()
_CLASS_COUNT = 4
_WEIGHTS_HELP = "safetensors, a training directory or 'bundled'"


@app.command("models")
def run_models_command(as_json: options.JsonFlag = False) -> None:
    """List the presets, with their parameter count for 4 classes and GFLOPs at 640×640."""
    import msgspec
    from tabulate import tabulate

    from insulens.config.presets import PRESETS
    from insulens.nn.complexity import compute_gflops, count_parameters
    from insulens.nn.network import Network

    rows = []
    for name, recipe in PRESETS.items():
        network = Network(recipe.model, _CLASS_COUNT)
        rows.append(
            {
                "name": name,
                "parameters": count_parameters(network),
                "gflops": round(compute_gflops(network), 3),
                "box_loss": recipe.loss.box,
            }
        )
    if as_json:
        print(msgspec.json.encode(rows).decode())
    else:
        headers = {"gflops": "GFLOPs", "box_loss": "box loss"}
        print(tabulate(rows, headers, tablefmt="plain", floatfmt=".2f", intfmt=","))


@app.command("export")
def run_export_command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help=f"The model: {_WEIGHTS_HELP}.")],
    output_path: Annotated[
        Path,
        typer.Option("--out", help="A .onnx file, or a .safetensors file for float16 weights."),
    ],
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantize to 8 bits. Requires --data.")
    ] = False,
    dataset_path: Annotated[
        Path | None,
        typer.Option("--data", help="A dataset: train calibrates INT8, and val validates it."),
    ] = None,
    refiner: Annotated[
        bool, typer.Option(help="Keep the second, larger network. INT8 always omits it.")
    ] = True,
) -> None:
    """Export a trained model for deployment."""
    from insulens.export.export import export_model

    print(export_model(model, output_path, int8=int8, data=dataset_path, refiner=refiner))


@app.command("explain")
def run_explain_command(
    input_paths: options.PhotoInputs,
    output_directory: options.OutputDirectory,
    model_paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--model",
            help=f"A model: {_WEIGHTS_HELP}. Repeat it to compare.",
            show_default="bundled",
        ),
    ] = None,
    include_weather: options.WeatherVariantsFlag = False,
    classes: Annotated[
        list[str] | None, typer.Option("--class", help="Explain only this class. Repeatable.")
    ] = None,
    min_score: options.MinScore = None,
    mode: options.Mode = None,
) -> None:
    """Show Grad-CAM heatmaps of a model's detections."""
    from insulens.experiments.figures.explain import write_explanations

    options.print_output_paths(
        write_explanations(
            input_paths,
            output_directory,
            model_paths or [Path("bundled")],
            include_weather=include_weather,
            classes=classes or (),
            mode=mode,
            min_score=min_score,
        )
    )
