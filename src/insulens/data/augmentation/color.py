"""Photometric augmentations, which do not move boxes."""

import math

import cv2
import numpy as np

from insulens.config.recipe import AugmentationConfig
from insulens.core.boxes import Image
from insulens.core.view import Frame, View
from insulens.data.scenes.objects import structures
from insulens.data.scenes.rendering.shading import sample_color
from insulens.data.weather import WEATHERS, CropGeometry, apply_weather, compute_unit_pixels

_LARGE_HUE_SHIFT_FACTOR = 15
"""Occasionally multiplies the hue shift, to imitate another glaze."""
_OCCLUDING_WEATHERS = ("rain", "snow", "snow")
"""Contrast normalization cannot undo these, so with it they are sampled more often."""
_DEFOCUS_RANGE = (0.005, 0.026)
"""The range of a blur's σ, as a fraction of `string_thickness`."""
_DOWNSAMPLING_METHODS = (cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR)
_UNIT_PIXELS_RANGE = (0.7, 6)
"""Smaller flakes cannot be rendered, and larger ones would occlude a defect."""
_NEAR_FLAKE_UNIT_PIXELS = 4.5
"""A flake near the camera can cover a whole disc, which then resembles a missing one."""


def compute_crop_geometry(view: View, frame: Frame) -> CropGeometry:
    """Return the geometry that makes weather on the crop match weather on the whole photo."""
    unit = math.hypot(*view.matrix[:2, 0]) * compute_unit_pixels(frame.width, frame.height)
    top, bottom = np.clip(np.array(view.source[1::2]) / frame.height, 0, 1).tolist()
    return CropGeometry(float(np.clip(unit, *_UNIT_PIXELS_RANGE)), top, bottom)


def apply_camera_variation(image: Image, probability: float, rng: np.random.Generator) -> Image:
    """Apply channel mixing, downsampling and sharpening, each with `probability`."""
    mixes_channels, downsamples, sharpens = rng.random(3) < probability
    pixels: cv2.typing.MatLike = image
    if mixes_channels:
        # Rows that sum to 1 preserve gray.
        mixing = rng.normal(0, 0.18, (3, 3))
        pixels = cv2.transform(pixels, np.eye(3) + mixing - mixing.mean(axis=1, keepdims=True))
    if downsamples:
        scale, method = (
            rng.uniform(0.4, 0.9),
            _DOWNSAMPLING_METHODS[rng.integers(len(_DOWNSAMPLING_METHODS))],
        )
        small = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=method)
        pixels = cv2.resize(small, image.shape[1::-1])
    if sharpens:
        amount, kernel_size = rng.uniform(-0.4, 1), int(rng.choice([3, 9, 21]))
        pixels = cv2.addWeighted(
            pixels, 1 + amount, cv2.blur(pixels, (kernel_size, kernel_size)), -amount, 0
        )
    return np.asarray(pixels, np.uint8)


def apply_photometric_augmentation(
    image: Image,
    config: AugmentationConfig,
    rng: np.random.Generator,
    geometry: CropGeometry | None = None,
) -> Image:
    """Shift the hue, scale the saturation and the value, and sometimes add blur or weather."""
    hue, saturation, value = rng.uniform(-1, 1, 3) * (config.hue, config.saturation, config.value)
    levels, tone_curve = np.arange(256), np.linspace(0, 1, 256)
    if config.kind == "closeups":
        # Each defect is sampled hundreds of times, so it needs stronger color variation.
        hue *= _LARGE_HUE_SHIFT_FACTOR if rng.random() < 0.15 else 1
        tone_curve **= np.exp(rng.uniform(-1, 1) * config.value)
        # A gain over 1 would clip the faint marks on white glaze.
        value = min(value, 0)
    # OpenCV's 8-bit hue wraps around at 180.
    hues = np.round(levels + 180 * hue) % 180
    columns = (hues, levels * (1 + saturation), 255 * tone_curve * (1 + value))
    table = np.stack(columns, axis=1).clip(0, 255).round().astype(np.uint8)[None]
    shifted = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table)
    image = np.asarray(cv2.cvtColor(shifted, cv2.COLOR_HSV2RGB), np.uint8)
    if rng.random() < config.defocus_probability:
        sigma = config.string_thickness * rng.uniform(*_DEFOCUS_RANGE)
        image = np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.uint8)
    if rng.random() < config.weather_probability:
        kinds = (
            (*WEATHERS, *_OCCLUDING_WEATHERS)
            if config.contrast_normalization_probability
            else WEATHERS
        )
        kind = kinds[rng.integers(len(kinds))]
        if geometry and kind == "snow":
            unit = max(geometry.unit, rng.uniform(0, _NEAR_FLAKE_UNIT_PIXELS))
            geometry = geometry._replace(unit=unit)
        return apply_weather(image, kind, rng, geometry=geometry)
    return image


def draw_occluder(image: Image, string_thickness: float, rng: np.random.Generator) -> None:
    """Draw a steel bar or a wire across `image`, in place. It is too thin to hide a defect."""
    center = rng.uniform(0.15, 0.85, 2) * image.shape[1::-1]
    half_span = structures.compute_direction(rng.uniform(0, math.pi)) * max(image.shape)
    color = sample_color(rng, structures.DARK + structures.GALVANIZED + structures.WIRES)
    width = string_thickness * rng.uniform(0.02, 0.15)
    structures.draw_beam(image, rng, center - half_span, center + half_span, color, width)
