import numpy as np
import pytest
from numpy.random import default_rng

from insulens.core.levels import normalize_local_contrast
from insulens.data.weather import apply_weather


def make_daylight_image():
    blocks = default_rng(0).integers(15, 231, (64, 16, 3), dtype=np.uint8)
    return blocks.repeat(8, 0).repeat(8, 1)


def test_normalize_local_contrast_preserves_full_range_image():
    squares = np.indices((16, 16)).sum(axis=0) % 2 * 255
    image = np.dstack([squares, squares // 2, 255 - squares]).astype(np.uint8)
    image = image.repeat(8, 0).repeat(8, 1)
    assert (normalize_local_contrast(image) == image).all()


@pytest.mark.parametrize("weather", ["fog", "low_light"])
@pytest.mark.parametrize("strength", [0, 0.4])
def test_normalize_local_contrast_reverses_fog_and_low_light(weather, strength):
    image = make_daylight_image()
    degraded = apply_weather(image, weather, default_rng(0), strength)
    degraded_error, normalized_error = (
        np.abs(x - image.astype(int)).mean() for x in (degraded, normalize_local_contrast(degraded))
    )
    assert normalized_error < degraded_error / 3


def test_normalize_local_contrast_limits_gain_to_4():
    image = default_rng(0).normal(120, 2, (128, 128, 3)).round().astype(np.uint8)
    assert normalize_local_contrast(image).std() == pytest.approx(4 * image.std(), rel=0.1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 2), (7, 13)])
def test_normalize_local_contrast_preserves_shape(shape):
    assert normalize_local_contrast(np.zeros((*shape, 3), np.uint8)).shape == (*shape, 3)
