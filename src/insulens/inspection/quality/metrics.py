"""Image quality metrics, measured on an insulator string because most of a photo is sky."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from insulens.core.boxes import Rect, clip_boxes
from insulens.core.view import Frame, View

_NORMALIZED_THICKNESS = 96
"""Strings are scaled to this thickness in pixels, so that blur is relative to their size."""
_MAX_PATCH_SIDE = 192
"""Maximum side, in scaled pixels, of the measured patch at the center of the string."""
_SMALL_SIGMA, _LARGE_SIGMA = 1.0, 2.5


@dataclass(frozen=True, slots=True)
class QualityMetrics:
    """Quality of one insulator string, in the units of `QualityLimits`."""

    brightness: float
    contrast: float
    blur: float


def measure_quality(frame: Frame, box: Rect, thickness: float) -> QualityMetrics:
    """Measure the brightness, contrast and blur of one insulator string.

    Args:
        frame: The photo.
        box: The string's box (x1, y1, x2, y2) in photo pixels.
        thickness: The string's thickness in photo pixels.

    Returns:
        The metrics, or the worst possible values if too little of `box` is inside the photo.
    """
    scale = _NORMALIZED_THICKNESS / max(thickness, 1)
    x, y, radius = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, _MAX_PATCH_SIDE / 2 / scale
    # Exclude two pixels at the photo's border, which forms a sharp edge against the padding.
    inset = 2 * frame.width / frame.pixels.shape[1]
    visible_rect = clip_boxes(
        np.array(box), (inset, inset, frame.width - inset, frame.height - inset)
    )
    patch_bounds = (x - radius, y - radius, x + radius, y + radius)
    x1, y1, x2, y2 = clip_boxes(visible_rect, patch_bounds).tolist()
    if min(x2 - x1, y2 - y1) * scale < 4:
        return QualityMetrics(0, 0, math.inf)
    gray = cv2.cvtColor(View.fit((x1, y1, x2, y2), scale).render_patch(frame), cv2.COLOR_RGB2GRAY)
    cumulative_histogram = np.bincount(np.asarray(gray, np.uint8).ravel()).cumsum() / gray.size
    low_level, high_level = np.searchsorted(cumulative_histogram, (0.02, 0.98)).tolist()
    return QualityMetrics(
        brightness=high_level,
        contrast=(high_level - low_level) / max(high_level, 1),
        blur=_estimate_blur_sigma(gray) / _NORMALIZED_THICKNESS,
    )


def _estimate_blur_sigma(gray: np.ndarray) -> float:
    """Return the σ, in pixels, of the Gaussian that turns a step into the edges of `gray`.

    At any contrast, additional blur reduces the gradient of a sharp edge more than that of a soft
    one: the sum of the gradient's fourth power is proportional to σ⁻³. The fourth power and the
    initial blur by `_SMALL_SIGMA` suppress sensor noise. Camera shake blurs one direction only, so
    the result is the larger of the two axes' estimates.
    """
    blurred_images = [
        cv2.GaussianBlur(gray.astype(np.float32), (0, 0), sigma)
        for sigma in (_SMALL_SIGMA, _LARGE_SIGMA)
    ]
    sigmas = []
    for axis in (0, 1):
        sharp_energy, soft_energy = (_compute_edge_energy(image, axis) for image in blurred_images)
        ratio = (sharp_energy / soft_energy) ** (2 / 3) if soft_energy else 1
        variance = (
            (_LARGE_SIGMA**2 - ratio * _SMALL_SIGMA**2) / (ratio - 1) if ratio > 1 else math.inf
        )
        sigmas.append(math.sqrt(max(variance, 0)))
    return max(sigmas)


def _compute_edge_energy(gray: np.ndarray, axis: int) -> float:
    """Return the sum of the fourth power of the gradient along `axis`."""
    return cv2.norm(np.square(np.diff(gray, axis=axis)), cv2.NORM_L2SQR)
