"""The first stage of zoom mode: the search for insulator strings at several scales."""

from collections.abc import Collection
from dataclasses import replace

from insulens.core.boxes import Floats, compute_ioa, compute_iou, compute_sizes
from insulens.core.detections import Detections
from insulens.core.model_card import ModelCard
from insulens.core.nms import apply_nms
from insulens.core.view import Frame, View
from insulens.runtime.backends.protocol import Backend
from insulens.runtime.passes import ForwardPass, merge_passes, run_forward_pass
from insulens.runtime.view_planning import compute_tile_rects, plan_letterbox

_MIN_ZOOM_SCORE = 0.15
"""A string is zoomed if it reaches this score or its class threshold, whichever is lower."""
_FINE_SCALE = 1 / 3
"""The thinnest string that can be judged, 44 photo pixels, is 15 canvas pixels at this scale."""
_FINE_SCALE_TOLERANCE = 0.8
_FINE_TILE_SIZE = 1408, 1408
"""In canvas pixels. It bounds the memory of a pass."""


def run_letterbox_pass(
    backend: Backend, frame: Frame, long_side: int, ignored_classes: Collection[str] = ()
) -> ForwardPass:
    """Run `backend` on all of `frame`, scaled to `long_side` pixels."""
    view = plan_letterbox(backend, frame.rect, long_side)
    return run_forward_pass(backend, frame, view, ignored_classes)


def select_zoom_candidates(
    detections: Detections, card: ModelCard, string_classes: tuple[str, ...]
) -> Detections:
    """Return the insulator strings in `detections` that are worth a crop, by descending score."""
    proposals = detections[detections.get_label_mask(string_classes)]
    labels = proposals.labels.tolist()
    thresholds = [min(_MIN_ZOOM_SCORE, card.get_threshold(label)) for label in labels]
    return proposals[proposals.scores >= thresholds].sort_by_score()


def search_overview(
    backend: Backend, frame: Frame, string_classes: tuple[str, ...]
) -> tuple[Detections, list[ForwardPass]]:
    """Detect objects in one or two views of the whole `frame`, whose cost is fixed."""
    sizes = backend.card.sizes
    long_side = max(frame.width, frame.height)
    if not sizes.search or long_side < 1.5 * sizes.search:
        overview = run_letterbox_pass(backend, frame, sizes.overview)
        return overview.detections, [overview]
    # The pass at `sizes.search` detects small strings, but only fragments of large strings.
    search_view = View.fit(frame.rect, sizes.search / long_side)
    downscaled_frame = replace(frame, pixels=search_view.render_patch(frame))
    ignored_classes = set(backend.card.classes) - set(string_classes)
    overview = run_letterbox_pass(backend, downscaled_frame, sizes.overview)
    search = run_letterbox_pass(backend, downscaled_frame, sizes.search, ignored_classes)
    large_boxes = select_zoom_candidates(overview.detections, backend.card, string_classes).boxes
    boxes = search.detections.boxes
    is_small = compute_sizes(boxes).max(axis=1) * sizes.search / long_side <= sizes.overview
    is_fragment = (compute_ioa(boxes, large_boxes) > 0.7) & (compute_iou(boxes, large_boxes) < 0.3)
    small_strings = search.detections[is_small & ~is_fragment.any(axis=1)]
    detections = Detections.concatenate([overview.detections, small_strings])
    return apply_nms(detections, 0.3), [overview, search]


def search_small_strings(
    backend: Backend,
    frame: Frame,
    string_classes: tuple[str, ...],
    finest_view: View,
    known_boxes: Floats,
) -> Detections:
    """Search `frame` in tiles at `_FINE_SCALE`, at a cost proportional to its area.

    Args:
        backend: Detects the strings.
        frame: The photo.
        string_classes: The classes to return.
        finest_view: The finest view so far. If its scale is sufficient, no pass runs.
        known_boxes: N×4 strings that were already detected.

    Returns:
        The zoom candidates that are not part of `known_boxes`.
    """
    if finest_view.matrix[0, 0] >= _FINE_SCALE_TOLERANCE * _FINE_SCALE:
        return Detections.from_columns()
    card = backend.card
    width, height = (side / _FINE_SCALE for side in backend.canvas or _FINE_TILE_SIZE)
    ignored_classes = set(card.classes) - set(string_classes)
    views = (
        View.fit(rect, _FINE_SCALE, backend.canvas)
        for rect in compute_tile_rects(frame.rect, width, height)
    )
    passes = [
        replace(run_forward_pass(backend, frame, view, ignored_classes), features=None)
        for view in views
    ]
    strings = select_zoom_candidates(merge_passes([passes], frame, card), card, string_classes)
    return strings[~(compute_ioa(strings.boxes, known_boxes) > 0.6).any(axis=1)]
