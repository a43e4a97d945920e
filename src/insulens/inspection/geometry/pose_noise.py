"""The error model of a drone without RTK: a Gauss-Markov process for each camera parameter."""

import math
from typing import NamedTuple

import numpy as np

from insulens.inspection.geometry.camera import Array, CameraView

POSE_DEVIATIONS = np.array([2.0, 2.0, 1.0, math.radians(5), math.radians(0.8), 0.01, 0.06])
"""The standard deviation of each camera parameter's error. EXIF focal lengths are rounded, and
ignore a 16:9 crop."""
TAKEOFF_HEIGHT_VARIANCE = 4.0**2
"""Of the height between two take-off points, to which altitudes are relative, in square meters."""
_CORRELATION_SECONDS = np.array([150.0, 150.0, 400.0, 150.0, 60.0, 60.0, 1e6])
_MAX_CORRELATIONS = np.array([0.997, 0.997, 0.97, 0.6, 0.6, 0.5, 0.9999])
"""Part of each error is independent between photos, however short the interval."""
_DEFAULT_INTERVAL_SECONDS = 10.0
_MIN_LANDING_SECONDS = 90.0


class Transition(NamedTuple):
    """A view's errors are `decay` times those of the previous view, plus noise of `variances`."""

    decay: Array
    variances: Array
    takeoff_probability: float
    """The prior probability that the drone landed between the two views."""


def compute_transition(previous_view: CameraView, view: CameraView) -> Transition:
    interval, takeoff_probability = _DEFAULT_INTERVAL_SECONDS, 1e-4
    if previous_view.time is not None and view.time is not None:
        interval = abs(view.time - previous_view.time)
        # A take-off that is assumed wrongly maps one tier of strings onto the next.
        takeoff_probability = 0.4 if interval > _MIN_LANDING_SECONDS else 1e-12
    decay = _MAX_CORRELATIONS * np.exp(-interval / _CORRELATION_SECONDS)
    if abs(view.parameters[6] - previous_view.parameters[6]) > 0.01:
        decay[6] = 0
    variances = POSE_DEVIATIONS**2 * (1 - decay**2)
    decay[2] = 1  # The height error includes the offset of the take-off point, which persists.
    return Transition(decay, variances, takeoff_probability)
