"""Counts the discs of a cap-and-pin string from the periodicity of its image."""

import math

import cv2
import msgspec
import numpy as np

from insulens.core.boxes import Rect
from insulens.core.view import Frame, View
from insulens.inspection.geometry.camera import Array
from insulens.inspection.geometry.periodicity import (
    Period,
    apply_perspective,
    find_period,
    sample_strip,
)

_BOX_DIAGONAL, _PATCH_MARGIN = 288, 32
"""In patch pixels."""
_MIN_DISC_COUNT = 3
_MIN_PITCH_PIXELS = 2.5
_MIN_PERIODICITY = 0.08
_MIN_AMPLITUDE = 0.16
"""Of the period at the rim of the discs, relative to its maximum across the string."""
_EDGE_GAIN, _EDGE_CONTRAST = 2.5, 25
"""Discs that overlap have no period near their rim, only an edge of about this many gray levels."""
_ROW_COUNT, _CELL_SIZE = 64, 8


class DiscLayout(msgspec.Struct, frozen=True, array_like=True):
    """The discs of one string in one photo, including those whose shell is missing."""

    count: int
    start: tuple[float, float]
    """The center of the first disc, in photo pixels. It may be at either end of the string."""
    end: tuple[float, float]
    perspective: float
    """See `apply_perspective`."""

    def find_disc(self, box: Rect) -> float:
        """Return the fractional disc index, from 0 at `start`, of the center of `box`."""
        axis = np.subtract(self.end, self.start)
        center = np.add(box[:2], box[2:]) / 2
        position = 2 * float((center - self.start) @ axis / (axis @ axis)) - 1
        uniform_position = apply_perspective(np.clip(position, -1.5, 1.5), -self.perspective)
        return float(uniform_position + 1) / 2 * (self.count - 1)


def measure_discs(frame: Frame, box: Rect) -> DiscLayout | None:
    """Count the discs of the string in `box`.

    Returns:
        None if the string may continue beyond the photo's border, or has no clear period.
    """
    x1, y1, x2, y2 = box
    border_distance = min(x1, y1, frame.width - x2, frame.height - y2)
    if min(border_distance, x2 - x1, y2 - y1) < _MIN_PITCH_PIXELS:
        return None
    scale = _BOX_DIAGONAL / math.hypot(x2 - x1, y2 - y1)
    margin = _PATCH_MARGIN / scale
    pixels = View.fit((x1 - margin, y1 - margin, x2 + margin, y2 + margin), scale).render_patch(
        frame
    )
    blurred = cv2.GaussianBlur(
        cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb).astype(np.float32), (3, 3), 0.7
    )
    patch: Array = blurred * np.array([1, 2, 2], np.float32)  # type: ignore[assignment]
    width, height = (x2 - x1) * scale, (y2 - y1) * scale
    period = find_period(patch, width, height)
    strip = period.strip
    pitch = strip.length / period.cycle_count / scale
    if (
        period.periodicity < _MIN_PERIODICITY
        or not _MIN_PITCH_PIXELS <= pitch < 3 * border_distance
    ):
        return None
    diameter = _measure_diameter(patch, period, min(width, height))
    count = round(_estimate_count(period, diameter, width, height))
    if count < _MIN_DISC_COUNT:
        return None
    half_span = (count - 1) / period.cycle_count
    positions = apply_perspective(np.array([-half_span, half_span]), period.perspective)
    points = strip.center + positions[:, None] * strip.axes[0] * strip.length / 2
    start, end = ((points + 0.5) / scale + (x1 - margin, y1 - margin)).round(1).tolist()
    return DiscLayout(count, tuple(start), tuple(end), round(period.perspective * half_span, 3))


def _estimate_count(period: Period, diameter: float, width: float, height: float) -> float:
    """Divide the box's length by the pitch, less what the end discs add to the box.

    The coefficients are a least-squares fit to synthetic strings. A disc's outline is an ellipse,
    so the corners of a diagonal string's box are empty.
    """
    pitch = period.strip.length / period.cycle_count
    cosine, sine = np.abs(period.strip.axes[0]).tolist()
    diagonality, thickness = 2 * cosine * sine, diameter / pitch
    length = (width * cosine + height * sine) / pitch
    end_length = 0.21 + 1.18 * thickness - 0.56 * min(thickness, 2.2)
    return length + 1 - end_length - diagonality * (0.37 * thickness + 0.2)


def _measure_diameter(patch: Array, period: Period, max_diameter: float) -> float:
    """Return the width, in patch pixels, of the band that has the period and ends at edges."""
    strip, cell_count = period.strip, max(int(period.cycle_count) - 1, 2)
    radius = min(max(2.5 * strip.length / period.cycle_count, strip.thickness), 0.75 * max_diameter)
    offsets, step = np.linspace(-radius, radius, _ROW_COUNT, retstep=True)
    uniform = np.arange(cell_count * _CELL_SIZE) * 2 / (_CELL_SIZE * period.cycle_count)
    positions = apply_perspective(uniform - uniform.mean(), period.perspective)
    cells = sample_strip(patch, strip, positions, offsets / strip.thickness)
    cells = cells.reshape(_ROW_COUNT, 3, cell_count, _CELL_SIZE)
    diameters = []
    # A sagging string is measured in parts.
    for part in np.array_split(cells, min(max(cell_count // 3, 1), 3), axis=2):
        colors = np.pad(np.median(part, axis=2).mean(axis=2), ((2, 2), (0, 0)), "edge")
        edges = np.linalg.norm(colors[3:] - colors[:-3], axis=1)
        edges = _EDGE_GAIN * np.tanh(edges / _EDGE_CONTRAST)
        part -= part.mean(axis=3, keepdims=True)
        signal = (part.mean(axis=2) ** 2).mean(axis=(1, 2))
        noise = ((part**2).mean(axis=(1, 2, 3)) - signal) / (part.shape[2] - 1)
        amplitudes = np.sqrt((signal - noise).clip(0))
        gains = (amplitudes / (amplitudes.max() + 1e-9)).clip(0, 0.45) - _MIN_AMPLITUDE
        # The band is the run of rows with the maximum sum of its gains and its two edges.
        sums = np.concatenate([[0], np.cumsum(gains)])
        stop = (sums + edges - np.minimum.accumulate(sums - edges)).argmax()
        diameters.append((stop - (sums - edges)[: stop + 1].argmin()) * step)
    return float(np.median(diameters))
