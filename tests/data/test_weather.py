import cv2
import numpy as np
import pytest
from numpy.random import default_rng

from insulens.data.weather import (
    CAMERA_FAULTS,
    WEATHERS,
    CropGeometry,
    add_noise,
    apply_weather,
    render_weather,
    sample_weather_parameters,
)
from insulens.system.errors import InsulensError

KINDS = (*WEATHERS, *CAMERA_FAULTS)


def build_uniform_image(level, height=640, width=640):
    return np.full((height, width, 3), level, np.uint8)


def build_textured_image(height=96, width=128):
    low_resolution = default_rng(0).integers(0, 200, (12, 16, 3), dtype=np.uint8)
    return cv2.resize(low_resolution, (width, height), interpolation=cv2.INTER_NEAREST)


def test_fog_matches_test_vector_and_increases_upward():
    foggy = render_weather(
        build_uniform_image(51, 5, 4), "fog", {"density": 2, "light": 0.8}, default_rng(0)
    )
    assert foggy[2, 0, 0] == round(0.579272 * 255)
    transmission = np.exp(-2 * np.linspace(1, 0, 5))
    assert foggy[:, 0, 0] == pytest.approx(51 * transmission + 204 * (1 - transmission), abs=0.51)


def test_fog_on_crop_equals_crop_of_fog():
    parameters = {"density": 2, "light": 0.8}
    whole = render_weather(build_uniform_image(51, 101, 4), "fog", parameters, default_rng(0))
    crop = render_weather(
        build_uniform_image(51, 31, 4), "fog", parameters, default_rng(0), CropGeometry(1, 0.2, 0.5)
    )
    assert (crop == whole[20:51]).all()


def test_magnified_crop_has_fewer_larger_flakes():
    parameters = {"coverage": 0.02, "light": 1}
    far, near = (
        render_weather(
            build_uniform_image(0), "snow", parameters, default_rng(0), CropGeometry(unit)
        )[..., 0]
        > 127
        for unit in (1, 3)
    )
    many, few = (cv2.connectedComponents(mask.astype(np.uint8))[0] for mask in (far, near))
    assert many / few == pytest.approx(9, rel=0.25)
    assert near.mean() == pytest.approx(far.mean(), rel=0.3)


def test_low_light_multiplies_by_gain():
    dark = render_weather(build_textured_image(), "low_light", {"gain": 0.4}, default_rng(0))
    assert np.abs(dark - 0.4 * build_textured_image()).max() <= 0.5


@pytest.mark.parametrize("size", [(480, 640), (900, 1500)])
@pytest.mark.parametrize("coverage", [0.01, 0.05])
def test_snow_matches_coverage(size, coverage):
    parameters = {"coverage": coverage, "light": 1}
    snowy = render_weather(build_uniform_image(30, *size), "snow", parameters, default_rng(1))
    assert (snowy.mean() - 30) / 225 == pytest.approx(coverage, rel=0.15)


@pytest.mark.parametrize("size", [(640, 640), (900, 1500)])
def test_rain_covers_nine_percent_at_any_size(size):
    wet = render_weather(
        build_uniform_image(30, *size), "rain", {"intensity": 0.4, "angle": 80}, default_rng(1)
    )
    assert (wet.mean() - 30) / (0.4 * 255) == pytest.approx(0.09, abs=0.015)


@pytest.mark.parametrize("angle", [70, 90, 110])
def test_rain_matches_angle(angle):
    wet = render_weather(
        build_uniform_image(30), "rain", {"intensity": 0.4, "angle": angle}, default_rng(1)
    )
    gray = cv2.GaussianBlur(wet.mean(2), (0, 0), 1.5)
    gradient_y, gradient_x = np.gradient(gray)
    _, axes = np.linalg.eigh(np.cov(gradient_x.ravel(), -gradient_y.ravel()))
    assert np.degrees(np.arctan2(axes[1, 0], axes[0, 0])) % 180 == pytest.approx(angle, abs=3)


def test_noise_has_specified_deviation_and_unique_rows():
    noise = add_noise(build_uniform_image(100, 1400, 1600), default_rng(0)).astype(np.float32) - 100
    assert noise.mean() == pytest.approx(0, abs=0.02)
    assert noise.std() == pytest.approx(2.55, rel=0.02)
    assert abs(np.corrcoef(noise[..., 0].ravel(), noise[..., 1].ravel())[0, 1]) < 0.01
    assert len({row.tobytes() for row in noise}) == len(noise)


@pytest.mark.parametrize("kind", KINDS)
def test_weather_is_deterministic_and_preserves_input(kind):
    image = build_textured_image()
    image.flags.writeable = False
    first, again, other = (apply_weather(image, kind, default_rng(seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [(1, 1), (1, 700), (700, 2), (33, 47)])
def test_weather_preserves_shape_and_dtype(kind, size):
    mirrored = build_textured_image(*size)[:, ::-1]
    result = apply_weather(mirrored, kind, default_rng(0))
    assert (result.shape, result.dtype) == (mirrored.shape, np.uint8)


@pytest.mark.parametrize("kind", KINDS)
def test_difference_increases_with_strength(kind):
    image = build_textured_image(240, 330)
    damage = [
        cv2.absdiff(image, apply_weather(image, kind, default_rng(0), strength)).mean()
        for strength in (0, 0.5, 1)
    ]
    assert damage[0] < damage[1] < damage[2]


@pytest.mark.parametrize(
    ("kind", "name", "low", "high"),
    [
        ("rain", "intensity", 0.1, 0.4),
        ("rain", "angle", 70, 110),
        ("snow", "coverage", 0.01, 0.05),
        ("snow", "light", 0.8, 1),
        ("fog", "density", 1.5, 3),
        ("fog", "light", 0.7, 0.9),
        ("low_light", "gain", 0.3, 0.6),
    ],
)
def test_parameters_span_paper_ranges(kind, name, low, high):
    rng = default_rng(0)
    fractions = [
        (sample_weather_parameters(kind, rng)[name] - low) / (high - low) for _ in range(300)
    ]
    assert 0 <= min(fractions) < 0.05
    assert 0.95 < max(fractions) <= 1


def test_jpeg_preserves_channel_order():
    red = np.full((32, 32, 3), (200, 30, 30), np.uint8)
    assert apply_weather(red, "jpeg", default_rng(0), 0)[9, 9] == pytest.approx(red[9, 9], abs=8)


@pytest.mark.parametrize(("kind", "strength", "hint"), [("hail", 0, "rain"), ("fog", 2, "0 to 1")])
def test_invalid_argument_error_has_hint(kind, strength, hint):
    with pytest.raises(InsulensError, match=hint):
        apply_weather(build_textured_image(), kind, default_rng(0), strength)
