"""Geometry of axis-aligned boxes, stored as N×4 float arrays of (x1, y1, x2, y2) in pixels."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Image = NDArray[np.uint8]
"""H×W×3, RGB."""
Rect = tuple[float, float, float, float]
"""A single box: (x1, y1, x2, y2)."""


def compute_sizes(boxes: Floats) -> Floats:
    """Return the (width, height) of `boxes`: …×4 to …×2."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_centers(boxes: Floats) -> Floats:
    """Return the (x, y) centers of `boxes`: …×4 to …×2."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def build_boxes_from_centers(centers: Floats, sizes: Floats) -> Floats:
    """Return …×4 boxes from …×2 `centers` and …×2 `sizes`."""
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)


def compute_areas(boxes: Floats) -> Floats:
    """Return the area of each of the …×4 `boxes`, in square pixels."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def clip_boxes(boxes: Floats, rect: Rect) -> Floats:
    """Return the …×4 `boxes` with every coordinate clamped to `rect`."""
    x1, y1, x2, y2 = rect
    return np.minimum(np.maximum(boxes, (x1, y1, x1, y1)), (x2, y2, x2, y2))


def compute_enclosing_box(boxes: Floats) -> Floats:
    """Return the smallest box, of shape (4,), that contains all N×4 `boxes` (N ≥ 1)."""
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def compute_intersection_areas(boxes1: Floats, boxes2: Floats) -> Floats:
    """Return the N×M pairwise intersection areas of N×4 `boxes1` and M×4 `boxes2`."""
    x1, y1, x2, y2 = (boxes1[:, None, column] for column in range(4))
    width = np.minimum(x2, boxes2[:, 2]) - np.maximum(x1, boxes2[:, 0])
    height = np.minimum(y2, boxes2[:, 3]) - np.maximum(y1, boxes2[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def compute_iou(boxes1: Floats, boxes2: Floats) -> Floats:
    """Return the N×M pairwise intersection over union of N×4 `boxes1` and M×4 `boxes2`."""
    intersections = compute_intersection_areas(boxes1, boxes2)
    unions = compute_areas(boxes1)[:, None] + compute_areas(boxes2) - intersections
    return intersections / np.maximum(unions, 1e-12)


def compute_ioa(boxes1: Floats, boxes2: Floats) -> Floats:
    """Return the N×M intersection over area: the fraction of `boxes1[i]` inside `boxes2[j]`."""
    intersections = compute_intersection_areas(boxes1, boxes2)
    return intersections / np.maximum(compute_areas(boxes1), 1e-12)[:, None]


def estimate_thickness(boxes: Floats) -> Floats:
    """Estimate the thickness, in pixels, of the insulator string in each of the …×4 `boxes`.

    The estimate is the short side, limited to 0.4 times the long side because a nearly square box
    contains a diagonal string. It is at least 1.
    """
    sizes = compute_sizes(boxes)
    return np.maximum(np.minimum(sizes.min(axis=-1), 0.4 * sizes.max(axis=-1)), 1)


def convert_to_rect(box: Floats) -> Rect:
    """Convert an array of shape (4,) to a tuple of Python numbers."""
    x1, y1, x2, y2 = box.tolist()
    return x1, y1, x2, y2
