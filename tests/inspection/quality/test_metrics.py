import cv2
import numpy as np
import pytest

from insulens.core.view import Frame
from insulens.inspection.quality.metrics import measure_quality
from insulens.inspection.quality.rules import DEFAULT_LIMITS
from tests.inspection.factories import STRING_BOX, render_scene


def test_blur_of_blurred_string_ignores_sharp_background():
    pixels = np.dstack([np.random.default_rng(0).integers(0, 255, (240, 320), np.uint8)] * 3)
    pixels[80:144, 40:280] = cv2.GaussianBlur(render_scene(), (0, 0), 8)[80:144, 40:280]
    assert measure_quality(Frame.from_pixels(pixels), STRING_BOX, 64).blur > DEFAULT_LIMITS.max_blur


@pytest.mark.parametrize(("thickness", "sigma"), [(64, 2), (64, 3), (256, 8), (256, 12)])
def test_blur_equals_gaussian_sigma_over_thickness(thickness, sigma):
    side = 2 * thickness
    rows, columns = np.mgrid[:side, :side] // thickness
    pixels = np.dstack([((rows + columns) % 2 * 250).astype(np.uint8)] * 3)
    frame = Frame.from_pixels(cv2.GaussianBlur(pixels, (0, 0), sigma))
    assert measure_quality(frame, frame.rect, thickness).blur == pytest.approx(
        sigma / thickness, rel=0.15
    )
