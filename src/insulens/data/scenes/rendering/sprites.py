"""Sprites with premultiplied alpha, which are shaded once and drawn many times."""

import math

import cv2
import numpy as np

from insulens.core.boxes import Floats, Image
from insulens.data.scenes.rendering.revolution import Mask, Pose, Surface


def merge_layers(pose: Pose, layers: list[tuple[Surface, Floats]]) -> Floats:
    """Composite (surface, N×4 RGBA) `layers` by depth into an H×W×4 sprite."""
    rows, columns = pose.shape
    sprite = np.zeros((rows * columns, 4), np.float32)
    depth = np.full(rows * columns, -np.inf, np.float32)
    for surface, rgba in layers:
        new, old = np.clip(rgba, 0, 1).astype(np.float32), sprite[surface.pixel_indices]
        new[:, :3] *= new[:, 3:]
        nearer = (surface.depth > depth[surface.pixel_indices])[:, None]
        top, under = np.where(nearer, new, old), np.where(nearer, old, new)
        sprite[surface.pixel_indices] = top + under * (1 - top[:, 3:])
        depth[surface.pixel_indices] = np.maximum(depth[surface.pixel_indices], surface.depth)
    return np.asarray(cv2.GaussianBlur(sprite.reshape(rows, columns, 4), (3, 3), 0.5), np.float32)


def build_pixel_mask(pose: Pose, surface: Surface, selection: Mask) -> Mask:
    """Return the H×W mask of the pixels of `surface` for which `selection` is true."""
    mask = np.zeros(pose.shape, bool)
    mask.flat[surface.pixel_indices[selection]] = True
    return mask


def build_placement_matrix(pose: Pose, center: Floats, diameter: float, angle: float) -> Floats:
    """Return the 2×3 transform that puts a sprite's center at `center`, its axis at `angle`."""
    cos, sin = math.cos(angle), math.sin(angle)
    linear = np.array([[cos, -sin], [sin, cos]]) * diameter / pose.pixels
    rows, columns = pose.shape
    return np.column_stack([linear, center - linear @ (columns // 2, rows // 2)])


def compute_transformed_box(points: Floats, matrix: Floats) -> Floats:
    """Return the bounding box of the N×2 `points` after the transform `matrix`."""
    transformed = points @ matrix[:, :2].T + matrix[:, 2] + 0.5
    return np.concatenate([transformed.min(0), transformed.max(0)])


def compute_convex_hull(mask: Mask) -> Floats:
    """Return the N×2 vertices of the convex hull of `mask`."""
    corners = cv2.convexHull(cv2.findNonZero(mask.astype(np.uint8)))
    return corners.reshape(-1, 2).astype(np.float64)


def draw_sprite(image: Image, sprite: Floats, matrix: Floats, gain: float = 1) -> None:
    rows, columns = sprite.shape[:2]
    box = compute_transformed_box(
        np.array([(0, 0), (columns, 0), (0, rows), (columns, rows)], float), matrix
    )
    x1, y1, x2, y2 = np.clip(box, 0, image.shape[1::-1] * 2).astype(int).tolist()
    if x2 <= x1 or y2 <= y1:
        return
    local = matrix.copy()
    local[:, 2] -= (x1, y1)
    fill_polygon = cv2.warpAffine(sprite, local, (x2 - x1, y2 - y1))
    transmission = cv2.cvtColor(1 - fill_polygon[..., 3], cv2.COLOR_GRAY2RGB)
    background = cv2.multiply(image[y1:y2, x1:x2], transmission, dtype=cv2.CV_32F)
    color = cv2.cvtColor(fill_polygon, cv2.COLOR_RGBA2RGB)
    image[y1:y2, x1:x2] = cv2.addWeighted(background, 1, color, 255 * gain, 0, dtype=cv2.CV_8U)
