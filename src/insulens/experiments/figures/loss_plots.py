"""Plots of the training losses and of the gradient gain of WIoU."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from insulens.evaluation.reporting.plots import create_panels
from insulens.system.errors import InsulensError

_LOSS_TITLES = {
    "box_loss": "box loss (scale depends on the loss function)",
    "class_loss": "class loss",
    "dfl_loss": "DFL",
}
"""The panel title, by column of `history.csv`."""


def plot_wiou_gain(path: Path, alpha: float, deltas: Sequence[float]) -> None:
    """Plot the gradient gain of WIoU v3 for `alpha` to `path`, with a curve per δ in `deltas`."""
    from insulens.losses.boxes import compute_wiou_gain  # Imports torch.

    outlier_degrees = np.linspace(0, 10, 401)
    with create_panels(path, 1, (4.5, 3.2)) as (axes,):
        for delta in deltas:
            gains = compute_wiou_gain(outlier_degrees, alpha, delta)
            axes.plot(outlier_degrees, gains, label=f"δ = {delta:g}")
        axes.set(title=f"WIoU v3, α = {alpha:g}", xlabel="outlier degree β", ylabel="gradient gain")
        axes.set(xlim=(0, 10), ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()


def read_history(run_path: Path) -> dict[str, list[float]]:
    """Return the epoch and loss columns of `run_path`, a training directory or `history.csv`."""
    path = run_path / "history.csv" if run_path.is_dir() else run_path
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        return {name: [float(row[name]) for row in rows] for name in ("epoch", *_LOSS_TITLES)}
    except (FileNotFoundError, KeyError, TypeError, ValueError, csv.Error):
        raise InsulensError(
            f"{path} is missing or is not a valid training history: "
            "specify an output directory of `insulens train`"
        ) from None


def plot_losses(path: Path, histories: Mapping[str, Mapping[str, list[float]]]) -> None:
    """Plot each loss by epoch to `path`. `histories` maps labels to results of `read_history`."""
    with create_panels(path, len(_LOSS_TITLES), (3.6, 3.0)) as panels:
        for axes, (column, title) in zip(panels, _LOSS_TITLES.items(), strict=True):
            lines = [
                axes.plot(history["epoch"], history[column], ".-", markersize=3)[0]
                for history in histories.values()
            ]
            axes.set(title=title, xlabel="epoch")
            axes.grid(alpha=0.3)
        panels[0].legend(lines, list(histories), fontsize=7)
