"""The `insulens train` command."""

from pathlib import Path
from typing import Annotated

import typer

from insulens.cli import options

app = typer.Typer()


@app.command("train")
def run_train_command(
    dataset_path: options.DatasetPath,
    output_directory: options.ResumableOutputDirectory,
    preset: Annotated[str, typer.Option(help="A recipe from `insulens models`.")] = "default",
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    settings: options.Settings = None,
    start: Annotated[
        Path | None,
        typer.Option(help="Fine-tune this model: safetensors, a training directory or 'bundled'."),
    ] = None,
    device: options.TrainingDevice = None,
) -> None:
    """Train a model on labeled photos."""
    from insulens.training.distributed import configure_allocator
    from insulens.training.train import run_training

    configure_allocator()
    unreadable = run_training(
        dataset_path,
        output_directory,
        preset=preset,
        epochs=epochs,
        minutes=minutes,
        settings=options.parse_key_values(settings),
        start=start,
        device=device,
    )
    raise typer.Exit(1 if unreadable else 0)
