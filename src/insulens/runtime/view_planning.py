"""The geometry of the views that inference runs on: letterboxes, tiles and zoom crops."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from insulens.core.boxes import (
    Floats,
    Rect,
    clip_boxes,
    compute_enclosing_box,
    compute_sizes,
    convert_to_rect,
    estimate_thickness,
)
from insulens.core.view import Frame, View, compute_zoom_scale, round_up_to_stride
from insulens.runtime.backends.protocol import Backend

TILE_OVERLAP = 0.2
"""The minimum overlap of adjacent tiles, as a fraction of the tile size."""
_MAX_ZOOM_CANVAS_SIDE = 1536
_STRING_MARGIN = 0.2
"""The margin around a zoomed string, as a fraction of its thickness."""
_DEFECT_MARGIN = 0.45
"""The margin around candidate defects, in the same unit. It includes the adjacent discs."""
_LETTERBOX_MARGIN = 0.15
"""The margin around a letterboxed string, as a fraction of each side. It includes a tie wire."""


def plan_letterbox(backend: Backend, source: Rect, long_side: int) -> View:
    """Return a view of `source` scaled to `long_side` pixels, or to `backend.canvas` if set."""
    width, height = source[2] - source[0], source[3] - source[1]
    canvas = backend.canvas
    if canvas is None:
        return View.fit(source, long_side / max(width, height))
    if backend.stretch:
        return View(source, (0, 0, *canvas), canvas)
    return View.fit(source, min(canvas[0] / width, canvas[1] / height), canvas)


def compute_tile_rects(region: Rect, width: float, height: float) -> list[Rect]:
    """Cover `region` with the minimum number of evenly spaced `width`×`height` tiles."""
    x1, y1, x2, y2 = region
    return [
        (left, top, right, bottom)
        for top, bottom in _compute_intervals(y1, y2, height)
        for left, right in _compute_intervals(x1, x2, width)
    ]


def _compute_intervals(start: float, end: float, length: float) -> list[tuple[float, float]]:
    max_offset = end - start - length
    if max_offset <= 0:
        return [(start, end)]
    step_count = math.ceil(max_offset / (length * (1 - TILE_OVERLAP)))
    positions = (start + round(max_offset * step / step_count) for step in range(step_count + 1))
    return [(position, position + length) for position in positions]


def plan_tiles(backend: Backend, frame: Frame) -> list[View]:
    """Return overlapping views that cover `frame` at scale 1."""
    tile_size = backend.card.sizes.tile
    rects = compute_tile_rects(frame.rect, *(backend.canvas or (tile_size, tile_size)))
    return [View.fit(rect, 1, backend.canvas) for rect in rects]


def plan_zooms(
    backend: Backend, frame: Frame, string_box: Floats, candidate_boxes: Floats | None = None
) -> Iterator[list[View]]:
    """Yield the views of each test-time augmentation of one insulator string.

    Args:
        backend: Each entry of its `card.sizes.zooms` is one augmentation. With no entries or a
            fixed canvas size, the string is letterboxed once.
        frame: The photo.
        string_box: The string's xyxy box in photo pixels, which determines the scale.
        candidate_boxes: N×4 candidate defects. If given, the views cover only these boxes.
    """
    card = backend.card
    if backend.canvas or not card.sizes.zooms:
        region = _expand_box(string_box, _LETTERBOX_MARGIN * compute_sizes(string_box), frame)
        yield [plan_letterbox(backend, region, card.sizes.whole)]
        return
    sizes = compute_sizes(string_box)
    # The sides of a diagonal string's box are similar, and its ends need the margin on both axes.
    box, margins = string_box, _STRING_MARGIN + card.sizes.end_margin * (sizes > sizes.max() / 2)
    if candidate_boxes is not None:
        box, margins = compute_enclosing_box(candidate_boxes), np.full(2, _DEFECT_MARGIN)
    region = _expand_box(box, margins * estimate_thickness(string_box), frame)
    for index, target_thickness in enumerate(card.sizes.zooms):
        scale = compute_zoom_scale(string_box, target_thickness)
        max_side = _MAX_ZOOM_CANVAS_SIDE / scale
        rects = compute_tile_rects(region, max_side, max_side)
        # Flips and rotations decorrelate the errors of the passes.
        flip, angle = index % 2 == 1, 180 * (index // 2 % 2)
        views = (build_crop_view(rect, scale, frame, card.contrast_normalized) for rect in rects)
        yield [replace(view, flip=flip, angle=angle) for view in views]


def _expand_box(box: Floats, margins: Floats, frame: Frame) -> Rect:
    return convert_to_rect(clip_boxes(box + np.concatenate([-margins, margins]), frame.rect))


def build_crop_view(rect: Rect, scale: float, frame: Frame, normalize_contrast: bool) -> View:
    """Return a view of `rect`, padded to the stride with adjacent photo pixels instead of gray."""
    x1, y1, x2, y2 = rect
    canvas = round_up_to_stride((x2 - x1) * scale), round_up_to_stride((y2 - y1) * scale)
    width, height = canvas[0] / scale, canvas[1] / scale
    left = max(min((x1 + x2 - width) / 2, frame.width - width), 0)
    top = max(min((y1 + y2 - height) / 2, frame.height - height), 0)
    source = left, top, left + width, top + height
    return View(source, (0, 0, *canvas), canvas, normalize_contrast=normalize_contrast)
