"""Diagnostic files of a training run: `history.csv`, `curves.png`, `batch.jpg` and events."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from matplotlib.figure import Figure

from insulens.core.detections import Detections
from insulens.core.drawing import draw_boxes
from insulens.data.augmentation.batches import Batch
from insulens.media.drawing import write_image
from insulens.system.csv_io import write_csv
from insulens.system.filesystem import replace_atomically
from insulens.training.checkpoint import EpochRecord

PREVIEW_CANVAS_COUNT = 8


def write_history(path: Path, history: Sequence[EpochRecord]) -> None:
    """Write `history` to the CSV file `path`, one row per epoch."""
    header = EpochRecord.__struct_encode_fields__
    write_csv(path, [header, *map(msgspec.structs.astuple, history)])


@contextmanager
def create_tensorboard_logger(directory: Path) -> Iterator[Callable[[EpochRecord], None]]:
    """Yield a function that logs an epoch to `directory`/tensorboard, if that is installed."""
    if not importlib.util.find_spec("tensorboard"):
        yield lambda record: None
        return
    with ExitStack() as stack:
        # Created on first use, so that only rank 0 writes an event file.
        @cache
        def get_writer() -> Any:
            from torch.utils.tensorboard import SummaryWriter

            return stack.enter_context(SummaryWriter(directory / "tensorboard", flush_secs=10))

        def log_epoch(record: EpochRecord) -> None:
            for name, value in msgspec.to_builtins(record).items():
                if name != "epoch" and value is not None:
                    get_writer().add_scalar(name, value, record.epoch)

        yield log_epoch


def write_curves(path: Path, history: Sequence[EpochRecord]) -> None:
    """Plot the training losses and validation mAP of `history` to the image file `path`."""
    figure = Figure(figsize=(10, 3.6))
    figure.subplots_adjust(0.06, 0.14, 0.98, 0.9)
    columns_by_title = {
        "Training loss": ("box_loss", "class_loss", "dfl_loss"),
        "Validation": ("map50", "map50_95"),
    }
    for axes, (title, columns) in zip(figure.subplots(1, 2), columns_by_title.items(), strict=True):
        for column in columns:
            records = [record for record in history if getattr(record, column) is not None]
            epochs = [record.epoch for record in records]
            values = [getattr(record, column) for record in records]
            axes.plot(epochs, values, ".-", markersize=4, label=column)
        axes.set(title=title, xlabel="Epoch", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path)


def write_batch_preview(path: Path, batch: Batch, classes: Sequence[str]) -> None:
    """Write the canvases of `batch` in two rows, annotated with their target boxes.

    Args:
        path: The image file to write.
        batch: At least two canvases. Padding and ignored targets are not annotated.
        classes: Class names, indexed by `batch.class_ids`.
    """
    images = []
    for canvas, boxes, class_ids, is_ignored in zip(*batch, strict=True):
        mask = (class_ids >= 0) & ~is_ignored
        targets = Detections.from_columns(boxes[mask], np.array(classes)[class_ids[mask]])
        images.append(draw_boxes(canvas, targets))
    column_count = len(images) // 2
    rows = [np.hstack(images[:column_count]), np.hstack(images[column_count : 2 * column_count])]
    write_image(path, np.vstack(rows))
