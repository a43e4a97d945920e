"""errors.html, a self-contained gallery of a model's errors, and errors.csv, which lists all."""

import base64
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from insulens.core.boxes import (
    build_boxes_from_centers,
    compute_centers,
    compute_enclosing_box,
    compute_sizes,
    convert_to_rect,
)
from insulens.core.view import Frame, View
from insulens.data.dataset import get_relative_path
from insulens.evaluation.errors.classification import ERROR_KINDS, DetectionError
from insulens.evaluation.evaluator import Evaluation
from insulens.evaluation.reporting import summary
from insulens.media.drawing import encode_jpeg
from insulens.media.photos import read_photo
from insulens.system.csv_io import write_csv
from insulens.system.errors import UnreadableError
from insulens.system.filesystem import write_atomically
from insulens.system.parallel import map_parallel
from insulens.system.progress import track_progress

MAX_CARDS_PER_FILTER = 40
"""For each combination of class and kind; probable label errors have a separate allowance."""
_CANVAS = (400, 300)
_CONTEXT_FACTOR = 1.8
_MAX_MAGNIFICATION = 3


class _Card(NamedTuple):
    error: DetectionError
    image_url: str
    """Empty if the photo is unreadable."""
    rectangles: list[tuple[str, list[float]]]
    """A CSS class, and (x, y, width, height) on the canvas."""


def write_error_list(path: Path, errors: Sequence[DetectionError], root: Path) -> None:
    """Write one CSV row per error, with photo paths relative to `root`."""
    box_columns = ("x1", "y1", "x2", "y2")
    header = ["photo", "kind", "label", "prediction", "score", "iou", "label_issue"]
    header += [f"{source}_{name}" for source in ("label", "prediction") for name in box_columns]
    rows = []
    for error in errors:
        row: list[object] = [get_relative_path(error.sample.path, root), error.kind]
        row += [error.target_label, error.predicted_label, round(error.score, 3)]
        row += [error.iou and round(error.iou, 3), error.label_issue]
        for box in error.target_box, error.predicted_box:
            row += [round(value, 1) for value in box] if box else [None] * 4
        rows.append(row)
    write_csv(path, [header, *rows], byte_order_mark=True)


def write_gallery(
    path: Path, errors: Sequence[DetectionError], evaluation: Evaluation, root: Path
) -> None:
    """Write the page with the tables of `evaluation` and crops of the first of `errors`."""
    counts: Counter[tuple[str, str, bool]] = Counter()
    errors_by_photo = defaultdict(list)
    for error in errors:
        key = error.label, error.kind, bool(error.label_issue)
        counts[key] += 1
        if counts[key] <= MAX_CARDS_PER_FILTER:
            errors_by_photo[error.sample.path].append(error)
    batches = map_parallel(_render_cards, errors_by_photo.values())
    cards = {
        card.error: card
        for batch in track_progress(batches, "Rendering errors", len(errors_by_photo))
        for card in batch
    }
    environment = Environment(
        loader=PackageLoader(__package__ or ""), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("errors.html").render(
        evaluation=evaluation,
        scope=summary.describe_scope(evaluation),
        tables=summary.build_analysis_tables(evaluation),
        cards=[cards[error] for error in errors if error in cards],
        classes=list(evaluation.errors),
        kinds=ERROR_KINDS,
        error_count=len(errors),
        max_cards=MAX_CARDS_PER_FILTER,
        canvas=_CANVAS,
        format_path=lambda path: get_relative_path(path, root),
    )
    write_atomically(path, page.encode(errors="replace"))


def _render_cards(errors: list[DetectionError]) -> list[_Card]:
    """Render `errors`, which are in one photo, from a single decode at sufficient resolution."""
    sample, views = errors[0].sample, [_select_view(error) for error in errors]
    max_scale = max(_CANVAS[0] / (view.source[2] - view.source[0]) for view in views)
    try:
        frame = read_photo(sample.path, round(max_scale * max(sample.width, sample.height)))
    except UnreadableError:
        return [_Card(error, "", []) for error in errors]
    return [_render_card(error, view, frame) for error, view in zip(errors, views, strict=True)]


def _select_view(error: DetectionError) -> View:
    box = compute_enclosing_box(
        np.array([box for box in (error.target_box, error.predicted_box) if box])
    )
    canvas, photo = np.array(_CANVAS), np.array([error.sample.width, error.sample.height])
    pixel_size = min(_CONTEXT_FACTOR * (compute_sizes(box) / canvas).max(), (photo / canvas).max())
    half_size = canvas * max(pixel_size, 1 / _MAX_MAGNIFICATION) / 2
    margin = np.minimum(half_size, photo / 2)
    center = compute_centers(box).clip(margin, photo - margin)
    source = convert_to_rect(build_boxes_from_centers(center, 2 * half_size))
    return View(source, (0, 0, *_CANVAS), _CANVAS)


def _render_card(error: DetectionError, view: View, frame: Frame) -> _Card:
    rectangles, sample = [], error.sample
    context = [("context", box) for box in sample.boxes[~sample.crowd].tolist()]
    for name, box in *context, ("label", error.target_box), ("prediction", error.predicted_box):
        if box:
            (corners,) = view.to_canvas(np.array([box]))
            rectangle = np.r_[corners[:2], compute_sizes(corners)].round(1)
            rectangles.append((name, rectangle.tolist()))
    content = base64.b64encode(encode_jpeg(view.render(frame), 80)).decode()
    return _Card(error, f"data:image/jpeg;base64,{content}", rectangles)
