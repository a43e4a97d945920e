"""Finds the axis, the pitch and the perspective of a periodic string in an image patch."""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from insulens.inspection.geometry.camera import Array

_ROW_COUNT, _COLUMN_COUNT = 12, 192
_CYCLE_STEP = 0.25
_TREND_WINDOW = 24
_CONTRAST_SCALE = 12.0
"""Gray levels."""
_MIN_CYCLE_COUNT, _MAX_CYCLE_COUNT = 3, 42
_ASPECT_RATIOS = (2, 3, 4.5, 6.5, 10)
"""The candidate ratios of a string's length to its thickness."""
_COARSE_PERSPECTIVES = np.array([-0.08, 0, 0.08])
_PERSPECTIVES = np.linspace(-0.27, 0.27, 10)
_CYCLE_COUNTS = np.arange(0, 2 * _MAX_CYCLE_COUNT + 1, _CYCLE_STEP)


class Strip(NamedTuple):
    """A rotated rectangle in patch pixels. Positions along it are from -1 to 1."""

    center: Array
    angle: float
    length: float
    thickness: float

    @property
    def axes(self) -> Array:
        """The unit vectors along and across it."""
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        return np.array([(cosine, sine), (-sine, cosine)])


class Period(NamedTuple):
    score: float
    strip: Strip
    perspective: float
    cycle_count: float
    """The number of periods in the strip's length."""
    periodicity: float
    """The fraction of the strip's variance that is at this frequency and its double."""


def apply_perspective(positions: Array, perspective: float | Array) -> Array:
    """Map uniform `positions` to the image, both from -1 to 1. `-perspective` is the inverse."""
    return (positions + perspective) / (1 + perspective * positions)


def sample_strip(patch: Array, strip: Strip, positions: Array, offsets: Array) -> Array:
    """Return offsets×channels×positions samples. `offsets` are fractions of the thickness."""
    along, across = strip.axes
    points = (positions[:, None] * (strip.length / 2 * along)).astype(np.float32)
    shifts = (strip.center + offsets[:, None, None] * strip.thickness * across).astype(np.float32)
    samples = cv2.remap(patch, points + shifts, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return np.ascontiguousarray(samples.transpose(0, 2, 1))


def remove_trend(samples: Array, window: int) -> Array:
    """Subtract the moving average of `window` samples along the last axis."""
    rows = samples.reshape(-1, samples.shape[-1])
    return np.reshape(rows - cv2.blur(rows, (window | 1, 1)), samples.shape)


def find_period(patch: Array, width: float, height: float) -> Period:
    """Return the strongest period of a string whose `width`×`height` box is centered in `patch`."""
    center = (np.array(patch.shape[1::-1]) - 1) / 2
    strips = _list_strips(center, width, height)
    periods = (_search_strip(patch, strip, _COARSE_PERSPECTIVES) for strip in strips)
    period = max(periods, key=lambda period: period.score)
    period = _search_strip(patch, _refine_strip(patch, period, width, height), _PERSPECTIVES)
    perspectives = period.perspective + np.linspace(-0.04, 0.04, 5)
    return _search_strip(patch, _refine_strip(patch, period, width, height), perspectives)


def _compress_contrast(samples: Array) -> Array:
    """Keep steel against the sky from outweighing the faint shading of the discs."""
    return _CONTRAST_SCALE * np.tanh(samples / _CONTRAST_SCALE)


def _list_strips(center: Array, width: float, height: float) -> list[Strip]:
    """Return rectangles whose bounding box is `width`×`height`."""
    strips = [
        Strip(center, 0 if width > height else math.pi / 2, max(width, height), min(width, height))
    ]
    for ratio in _ASPECT_RATIOS:
        sine, cosine = ratio * height - width, ratio * width - height
        if min(sine, cosine) > 0:
            angle = math.atan2(sine, cosine)
            length = ratio * math.hypot(sine, cosine) / (ratio**2 - 1)
            strips += [Strip(center, sign * angle, length, length / ratio) for sign in (1, -1)]
    return strips


@cache
def _build_fourier_basis() -> Array:
    phases = np.linspace(0, 2 * np.pi, _COLUMN_COUNT)[:, None] * _CYCLE_COUNTS
    return np.hstack([np.cos(phases), np.sin(phases)]).astype(np.float32)


def _search_strip(patch: Array, strip: Strip, perspectives: Array) -> Period:
    positions = apply_perspective(np.linspace(-1, 1, _COLUMN_COUNT), perspectives[:, None])
    samples = sample_strip(patch, strip, positions.ravel(), np.linspace(-0.45, 0.45, _ROW_COUNT))
    samples = _compress_contrast(remove_trend(samples.reshape(-1, _COLUMN_COUNT), _TREND_WINDOW))
    spectra = samples @ _build_fourier_basis()
    powers = (spectra**2).reshape(-1, len(perspectives), 2, len(_CYCLE_COUNTS)).sum(axis=(0, 2))
    # An edge has a wide spectrum, and a periodic string a narrow peak.
    peaks = (powers - cv2.blur(powers, (21, 1))).clip(0)
    bins = np.arange(int(_MIN_CYCLE_COUNT / _CYCLE_STEP), int(_MAX_CYCLE_COUNT / _CYCLE_STEP))
    scores = (peaks[:, bins] + np.minimum(peaks[:, 2 * bins], 4 * peaks[:, bins])) * np.sqrt(bins)
    row, column = divmod(int(scores.argmax()), len(bins))
    index = bins[column]
    periodicity = (peaks[row, index] + peaks[row, 2 * index]) / (
        powers[row].sum() * _CYCLE_STEP + 1
    )
    # The vertex of a parabola gives the frequency between two bins.
    left, middle, right = powers[row, index - 1 : index + 2]
    shift = np.clip((right - left) / (4 * middle - 2 * left - 2 * right + 1e-9), -1, 1)
    cycle_count = float(index + shift) * _CYCLE_STEP
    return Period(
        float(scores[row, column]), strip, float(perspectives[row]), cycle_count, float(periodicity)
    )


def _refine_strip(patch: Array, period: Period, width: float, height: float) -> Strip:
    """Center each half of the strip on the rows that have the period, and fit it to the box."""
    strip = period.strip
    uniform, offsets = np.linspace(-1, 1, _COLUMN_COUNT), np.linspace(-1, 1, 3 * _ROW_COUNT)
    samples = sample_strip(patch, strip, apply_perspective(uniform, period.perspective), offsets)
    samples = _compress_contrast(remove_trend(samples, round(_COLUMN_COUNT / period.cycle_count)))
    carriers = np.exp(1j * np.pi * period.cycle_count * uniform[:, None] * (1, 2)).astype(
        np.complex64
    )
    centers, widths = [], []
    for half in (slice(0, _COLUMN_COUNT // 2), slice(_COLUMN_COUNT // 2, None)):
        amplitudes = np.sqrt((np.abs(samples[..., half] @ carriers[half]) ** 2).sum(axis=(1, 2)))
        weights = (amplitudes / (amplitudes.max() + 1e-6) - 0.25).clip(0, 0.2) + 1e-6
        centers.append(float(np.average(offsets, weights=weights)))
        widths.append(math.sqrt(12 * np.average((offsets - centers[-1]) ** 2, weights=weights)))
    angle = strip.angle + math.atan2((centers[1] - centers[0]) * strip.thickness, strip.length / 2)
    center = strip.center + strip.axes[1] * strip.thickness * sum(centers) / 2
    thickness = min(strip.thickness * max(sum(widths) / 2, 0.3), width, height)
    cosine, sine = abs(math.cos(angle)), abs(math.sin(angle))
    length = max(width * cosine + height * sine - 2 * thickness * sine * cosine, thickness)
    return Strip(center, angle, length, thickness)
