"""Precision-recall curves and confusion matrices. Requires the `train` extra."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from insulens.evaluation.evaluator import Evaluator
from insulens.evaluation.metrics.average_precision import RECALL_THRESHOLDS, interpolate_precision
from insulens.evaluation.metrics.confusion import compute_confusion_matrix
from insulens.system.filesystem import replace_atomically

DOTS_PER_INCH = 150
_MARGINS = {"left": 0.75, "right": 0.25, "top": 0.4, "bottom": 0.55}
"""Around each panel, in inches. They are fixed because a layout engine renders the figure twice."""


@contextmanager
def create_panels(
    path: Path,
    panel_count: int,
    panel_size: tuple[float, float],
    max_column_count: int = 3,
    **margins: float,
) -> Iterator[list[Axes]]:
    """Yield a grid of axes in row-major order, and save the figure when the block exits.

    Args:
        path: The output image file.
        panel_count: The number of axes.
        panel_size: The width and height of each axes, in inches.
        max_column_count: The maximum number of axes per row.
        **margins: Overrides of the `left`, `right`, `top` and `bottom` margins, in inches.
    """
    left, right, top, bottom = ({**_MARGINS, **margins}[side] for side in _MARGINS)
    column_count = min(panel_count, max_column_count)
    row_count = math.ceil(panel_count / column_count)
    cell_size = np.array([left + panel_size[0] + right, top + panel_size[1] + bottom])
    figure_size = cell_size * (column_count, row_count)
    # Model and class names are user input, so a $ in them must not start mathtext.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(figure_size[0], figure_size[1]))
        panels = []
        for index in range(panel_count):
            row, column = divmod(index, column_count)
            origin = cell_size * (column, row_count - 1 - row) + (left, bottom)
            (x, y), (width, height) = origin / figure_size, panel_size / figure_size
            panels.append(figure.add_axes((x, y, width, height)))
        yield panels
        with replace_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=DOTS_PER_INCH, pil_kwargs={"compress_level": 3})


def plot_pr_curves(path: Path, evaluators: Mapping[str, Evaluator]) -> None:
    """Plot precision against recall at IoU 0.5: one panel for the mean, then one per class.

    Args:
        path: The output image file.
        evaluators: By model name, all on the same split. Each panel has one curve per model.
    """
    reference = next(iter(evaluators.values()))
    classes = [
        name for name in reference.included_classes if reference.class_matches[name].target_count
    ]
    class_groups = [("all classes", classes), *((name, [name]) for name in classes)]
    with create_panels(path, len(class_groups), (3.6, 3.0)) as panels:
        for axes, (title, class_names) in zip(panels, class_groups, strict=True):
            axes.set(title=title, xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
            axes.grid(alpha=0.3)
            if not class_names:
                continue
            for model_name, evaluator in evaluators.items():
                class_matches = [evaluator.class_matches[name] for name in class_names]
                precision = np.mean(list(map(interpolate_precision, class_matches)), axis=0)
                label = f"{100 * precision.mean():.1f}  {model_name}"
                axes.plot(RECALL_THRESHOLDS, precision, label=label)
            axes.legend(title="AP50", fontsize=7, framealpha=0.6)


def plot_confusion(path: Path, evaluators: Mapping[str, Evaluator]) -> None:
    """Plot each model's confusion matrix, normalized so that each true class's column sums to 1.

    Args:
        path: The output image file.
        evaluators: By model name, all on the same split.
    """
    classes = next(iter(evaluators.values())).split.dataset.classes
    labels = [*classes, "background"]
    side, margin = max(2.8, 0.4 * len(labels)), 0.4 + 0.08 * max(map(len, labels))
    with create_panels(path, len(evaluators), (side, side), left=margin, bottom=margin) as panels:
        for axes, (model_name, evaluator) in zip(panels, evaluators.items(), strict=True):
            samples, predictions = evaluator.split.samples, evaluator.predictions.detections
            counts = compute_confusion_matrix(samples, predictions, classes)
            fractions = counts / np.maximum(counts.sum(axis=0), 1)
            axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
            axes.set(title=model_name, xlabel="true", ylabel="predicted")
            axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
            axes.set_yticks(range(len(labels)), labels)
            for row, column in np.argwhere(counts):
                fraction = fractions[row, column]
                color = "white" if fraction > 0.6 else "black"
                axes.text(column, row, f"{fraction:.2f}", ha="center", va="center", color=color)
