"""Simulated rain, snow, fog and low light, as LID-YOLO defines them, and two camera faults.

Lengths are in units of long side / 640 px. Boxes never change. All arithmetic is in uint8, which
rounds once per step and takes a few milliseconds for a 640 px image.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from insulens.core.boxes import Image
from insulens.system.errors import InsulensError

WEATHERS = ("rain", "snow", "fog", "low_light")
CAMERA_FAULTS = ("motion_blur", "jpeg")
"""For evaluation only: they measure robustness to corruptions that training never applies."""

PARAMETER_RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "rain": {"intensity": (0.1, 0.4), "angle": (70, 110)},
    "snow": {"coverage": (0.01, 0.05), "light": (0.8, 1.0)},
    "fog": {"density": (1.5, 3.0), "light": (0.7, 0.9)},
    "low_light": {"gain": (0.6, 0.3)},
    "motion_blur": {"length": (3, 11), "angle": (0, 180)},
    "jpeg": {"quality": (40, 8)},
}
"""The mildest and the most severe value of each parameter."""
_SUBPIXEL_BITS = 4
_NOISE_BANK_SIZE = 1 << 22


class CropGeometry(NamedTuple):
    """The scale and the vertical extent of a crop, relative to its photo."""

    unit: float
    """Crop pixels per unit of length."""
    top: float = 0
    bottom: float = 1
    """`top` and `bottom` are fractions of the photo's height."""


def compute_unit_pixels(width: int, height: int) -> float:
    return max(width / 640, height / 640, 1)


def apply_weather(
    image: Image,
    kind: str,
    rng: Generator,
    strength: float | None = None,
    geometry: CropGeometry | None = None,
) -> Image:
    """Return a copy of `image` with a simulated weather condition or camera fault.

    Args:
        image: H×W×3 uint8 RGB.
        kind: One of `WEATHERS` or `CAMERA_FAULTS`.
        rng: Samples the parameters and the particle positions.
        strength: From 0 (mildest) to 1 (most severe); random if None.
        geometry: The geometry of `image` if it is a crop of a photo.
    """
    return render_weather(
        image, kind, sample_weather_parameters(kind, rng, strength), rng, geometry
    )


def sample_weather_parameters(
    kind: str, rng: Generator, strength: float | None = None
) -> dict[str, float]:
    """Sample uniformly from `PARAMETER_RANGES`, or interpolate by `strength` (except angles)."""
    if kind not in PARAMETER_RANGES:
        raise InsulensError(
            f"{kind!r} is not a weather condition: choose from {', '.join(PARAMETER_RANGES)}"
        )
    if strength is not None and not 0 <= strength <= 1:
        raise InsulensError(f"strength {strength} is out of range: use 0 to 1")
    parameters = {}
    for name, (mildest, worst) in PARAMETER_RANGES[kind].items():
        random_fraction = rng.random()
        fraction = random_fraction if strength is None or name == "angle" else strength
        parameters[name] = round(mildest + fraction * (worst - mildest), 4)
    return parameters


def render_weather(
    image: Image,
    kind: str,
    parameters: Mapping[str, float],
    rng: Generator,
    geometry: CropGeometry | None = None,
) -> Image:
    """Render `kind` with `parameters`; `rng` samples the streaks, the flakes and the noise."""
    geometry = geometry or CropGeometry(compute_unit_pixels(image.shape[1], image.shape[0]))
    result = _EFFECTS[kind](np.ascontiguousarray(image), rng, geometry, **parameters)
    return np.asarray(result, np.uint8)


def add_noise(image: Image, rng: Generator, standard_deviation: float = 2.55) -> Image:
    """Add Gaussian noise to each pixel and channel; `standard_deviation` is in gray levels."""
    bank = _get_noise_bank()
    flat = image.reshape(-1)
    noisy = np.empty_like(flat)
    for start in range(0, flat.size, _NOISE_BANK_SIZE // 2):
        chunk = flat[start : start + _NOISE_BANK_SIZE // 2]
        offset = rng.integers(_NOISE_BANK_SIZE - chunk.size)
        noise = bank[offset : offset + chunk.size]
        noisy[start : start + chunk.size] = cv2.addWeighted(
            chunk[None],
            1,
            noise[None],
            standard_deviation / 24,
            -128 * standard_deviation / 24,
            dtype=cv2.CV_8U,
        )[0]
    return noisy.reshape(image.shape)


@cache
def _get_noise_bank() -> NDArray[np.uint8]:
    # Sampling a million normal variates would dominate the time of an effect.
    normal = np.random.default_rng(0).standard_normal(_NOISE_BANK_SIZE, np.float32)
    return np.clip(np.rint(normal * 24 + 128), 0, 255).astype(np.uint8)


def _blur_mask(mask: NDArray[np.uint8], unit: float) -> cv2.typing.MatLike:
    return cv2.GaussianBlur(mask, (0, 0), 0.7 * unit)


def _render_rain(
    image: Image, rng: Generator, geometry: CropGeometry, intensity: float, angle: float
) -> Image:
    height, width = image.shape[:2]
    unit = geometry.unit
    count = max(round(1500 * height * width / (640 * unit) ** 2), 1)
    centers = rng.random((count, 2)) * (width, height)
    angles = np.radians(angle + rng.uniform(-2, 2, count))
    half_vectors = np.stack([np.cos(angles), -np.sin(angles)], 1) * rng.uniform(7.5, 20, (count, 1))
    # Rendered 1 px wide at 640 px and then upscaled, since OpenCV's line widths are integers.
    endpoints = np.stack([centers / unit - half_vectors, centers / unit + half_vectors], 1)
    mask = np.zeros((math.ceil(height / unit), math.ceil(width / unit)), np.uint8)
    cv2.polylines(mask, list(np.rint(endpoints).astype(np.int32)), False, 255)
    streaks = cv2.resize(cv2.GaussianBlur(mask, (0, 0), 0.7), (width, height))
    blended = cv2.addWeighted(image, 1, cv2.cvtColor(streaks, cv2.COLOR_GRAY2RGB), intensity, 0)
    return add_noise(np.asarray(blended, np.uint8), rng)


def _render_snow(
    image: Image, rng: Generator, geometry: CropGeometry, coverage: float, light: float
) -> Image:
    height, width = image.shape[:2]
    unit = geometry.unit
    count = round(-math.log(1 - coverage) * height * width / (13 * math.pi * unit**2 / 3))
    flakes = rng.uniform((0, 0, unit), (width, height, 3 * unit), (count, 3))
    # OpenCV also fills the pixels that a disc only touches.
    flakes[:, 2] -= 0.2
    mask = np.zeros((height, width), np.uint8)
    for x, y, radius in np.rint(flakes * 2**_SUBPIXEL_BITS).astype(int).tolist():
        cv2.circle(mask, (x, y), radius, 255, cv2.FILLED, shift=_SUBPIXEL_BITS)
    alpha = cv2.cvtColor(_blur_mask(mask, unit), cv2.COLOR_GRAY2RGB)
    attenuated = cv2.multiply(image, cv2.bitwise_not(alpha), scale=1 / 255)
    return add_noise(np.asarray(cv2.addWeighted(attenuated, 1, alpha, light, 0), np.uint8), rng)


def _render_fog(
    image: Image, rng: Generator, geometry: CropGeometry, density: float, light: float
) -> Image:
    foggy = np.empty_like(image)
    transmissions = np.exp(
        -density * np.linspace(1 - geometry.top, 1 - geometry.bottom, len(image))
    )
    for row, output_row, transmission in zip(image, foggy, transmissions.tolist(), strict=True):
        cv2.convertScaleAbs(row, output_row, transmission, 255 * light * (1 - transmission))
    return foggy


def _render_low_light(
    image: Image, rng: Generator, geometry: CropGeometry, gain: float
) -> cv2.typing.MatLike:
    return cv2.convertScaleAbs(image, alpha=gain)


def _render_motion_blur(
    image: Image, rng: Generator, geometry: CropGeometry, length: float, angle: float
) -> cv2.typing.MatLike:
    half = length * geometry.unit / 2
    radius = math.ceil(half)
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    along = np.clip(half + 0.5 - abs(x * cos - y * sin), 0, 1)
    kernel = along * np.clip(1 - abs(x * sin + y * cos), 0, 1)
    return cv2.filter2D(image, -1, (kernel / kernel.sum()).astype(np.float32))


def _apply_jpeg_compression(
    image: Image, rng: Generator, geometry: CropGeometry, quality: float
) -> cv2.typing.MatLike:
    options = [cv2.IMWRITE_JPEG_QUALITY, round(quality)]
    _, content = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)
    return np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR_RGB))


_EFFECTS: dict[str, Callable[..., cv2.typing.MatLike]] = {
    "rain": _render_rain,
    "snow": _render_snow,
    "fog": _render_fog,
    "low_light": _render_low_light,
    "motion_blur": _render_motion_blur,
    "jpeg": _apply_jpeg_compression,
}
