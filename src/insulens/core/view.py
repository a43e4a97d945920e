"""Affine views of a photo. Letterboxes, tiles, zooms and training crops are all `View`s."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from insulens.core.boxes import (
    Floats,
    Image,
    Rect,
    build_boxes_from_centers,
    compute_centers,
    compute_sizes,
    estimate_thickness,
)
from insulens.core.levels import normalize_local_contrast

PADDING_GRAY = 114
STRIDE = 32
"""Every network requires canvas dimensions that are multiples of this value."""
_MIN_SOURCE_THICKNESS = 40
"""In photo pixels. Thinner strings get the same zoom scale, as more upsampling adds no detail."""


def round_up_to_stride(length: float) -> int:
    """Return the smallest positive multiple of `STRIDE` that is at least `round(length)`."""
    return max(math.ceil(round(length) / STRIDE), 1) * STRIDE


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """An upright photo of `width`×`height`. `pixels` may be decoded at a lower resolution."""

    pixels: Image
    width: int
    height: int

    @classmethod
    def from_pixels(cls, pixels: Image) -> Self:
        """Wrap a full-resolution H×W×3 array."""
        return cls(pixels, pixels.shape[1], pixels.shape[0])

    @property
    def rect(self) -> Rect:
        return (0, 0, self.width, self.height)


@dataclass(frozen=True, slots=True)
class View:
    """A mapping from the `source` rectangle of a photo to the `target` rectangle of a canvas.

    The content is then flipped horizontally if `flip` is set, and rotated clockwise by `angle`
    degrees about the center of `target`. Pixels outside the photo are `PADDING_GRAY`.
    """

    source: Rect
    target: tuple[int, int, int, int]
    canvas: tuple[int, int]
    """Width and height."""
    flip: bool = False
    angle: float = 0.0
    normalize_contrast: bool = False
    """Apply `normalize_local_contrast` to the rendered pixels."""

    @classmethod
    def fit(cls, source: Rect, scale: float, canvas: tuple[int, int] | None = None) -> Self:
        """Create a view of `source` that is centered on its canvas.

        Args:
            source: The rectangle to render, in photo pixels.
            scale: Canvas pixels per photo pixel.
            canvas: Width and height; by default, the smallest multiples of `STRIDE` that fit.
        """
        width = max(round((source[2] - source[0]) * scale), 1)
        height = max(round((source[3] - source[1]) * scale), 1)
        canvas = canvas or (round_up_to_stride(width), round_up_to_stride(height))
        left, top = (canvas[0] - width) // 2, (canvas[1] - height) // 2
        return cls(source, (left, top, left + width, top + height), canvas)

    @property
    def matrix(self) -> Floats:
        """The 3×3 affine transform from photo coordinates to canvas coordinates."""
        sx1, sy1, sx2, sy2 = self.source
        tx1, ty1, tx2, ty2 = self.target
        scale_x = (tx2 - tx1) / (sx2 - sx1) * (-1 if self.flip else 1)
        scale_y = (ty2 - ty1) / (sy2 - sy1)
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        m00, m01, m10, m11 = cos * scale_x, -sin * scale_y, sin * scale_x, cos * scale_y
        center_x, center_y = (sx1 + sx2) / 2, (sy1 + sy2) / 2
        return np.array(
            [
                [m00, m01, (tx1 + tx2) / 2 - m00 * center_x - m01 * center_y],
                [m10, m11, (ty1 + ty2) / 2 - m10 * center_x - m11 * center_y],
                [0, 0, 1],
            ]
        )

    def to_canvas(self, boxes: Floats) -> Floats:
        """Transform N×4 `boxes` from photo coordinates to canvas coordinates."""
        return _transform_boxes(boxes, self.matrix)

    def to_source(self, boxes: Floats) -> Floats:
        """Transform N×4 `boxes` from canvas coordinates to photo coordinates."""
        return _transform_boxes(boxes, np.linalg.inv(self.matrix))

    def render(self, frame: Frame) -> Image:
        """Render `frame` onto the full canvas, including the padding."""
        x1, y1, x2, y2 = self.target
        patch = self.render_patch(frame)
        if (x2 - x1, y2 - y1) == self.canvas:
            return patch
        canvas = np.full((self.canvas[1], self.canvas[0], 3), PADDING_GRAY, np.uint8)
        canvas[y1:y2, x1:x2] = patch
        return canvas

    def render_patch(self, frame: Frame) -> Image:
        """Render only the `target` rectangle of the canvas from `frame`."""
        x1, y1, x2, y2 = self.target
        decoded_height, decoded_width = frame.pixels.shape[:2]
        matrix = self.matrix[:2] * (frame.width / decoded_width, frame.height / decoded_height, 1)
        matrix[:, 2] -= (x1, y1)
        # Bilinear downscaling by more than 2 aliases, so supersample and then average.
        downscale_factor = 1 / math.hypot(matrix[0, 0], matrix[1, 0])
        halving_count = 0 if downscale_factor <= 2 else 1 if downscale_factor <= 6 else 2
        supersampling = 2**halving_count
        size = (x2 - x1) * supersampling, (y2 - y1) * supersampling
        if (self.source, self.flip, self.angle) == (frame.rect, False, 0):
            pixels = cv2.resize(frame.pixels, size)  # Twice as fast as the equivalent warp.
        else:
            matrix *= supersampling
            # In OpenCV, integer coordinates are pixel centers, not pixel corners.
            matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5
            pixels = cv2.warpAffine(frame.pixels, matrix, size, borderValue=(PADDING_GRAY,) * 3)
        for _ in range(halving_count):
            pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        patch = np.asarray(pixels, np.uint8)
        return normalize_local_contrast(patch) if self.normalize_contrast else patch


def _transform_boxes(boxes: Floats, matrix: Floats) -> Floats:
    # The result bounds the transformed inscribed ellipse: the rotated corners would overestimate.
    linear = matrix[:2, :2]
    return build_boxes_from_centers(
        compute_centers(boxes) @ linear.T + matrix[:2, 2],
        np.sqrt(compute_sizes(boxes) ** 2 @ linear.T**2),
    )


def compute_zoom_scale(string_box: Floats, target_thickness: float) -> float:
    """Return the scale that renders the string in `string_box` `target_thickness` pixels thick.

    Training and inference both use this function, so that their crops have the same scale.
    """
    return target_thickness / max(float(estimate_thickness(string_box)), _MIN_SOURCE_THICKNESS)
