import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from insulens.core.view import PADDING_GRAY, Frame, View, round_up_to_stride

BOX = np.array([[400.0, 240, 560, 360]])


def build_box_frame(reduction=1):
    pixels = np.zeros((800 // reduction, 1200 // reduction, 3), np.uint8)
    x1, y1, x2, y2 = (BOX[0] / reduction).astype(int)
    pixels[y1:y2, x1:x2] = 255
    return Frame(pixels, 1200, 800)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    scale=st.floats(0.1, 1.5),
    flip=st.booleans(),
    angle=st.sampled_from([0, 90, 180, 270]),
    reduction=st.sampled_from([1, 2, 4]),
)
def test_transformed_boxes_match_rendered_pixels(scale, flip, angle, reduction):
    fitted = View.fit((300, 100, 700, 500), scale)
    view = View(fitted.source, fitted.target, fitted.canvas, flip, angle)
    intensity = view.render_patch(build_box_frame(reduction))[..., 0] / 255
    box = view.to_canvas(BOX)[0] - np.tile(view.target[:2], 2)
    rows, columns = np.indices(intensity.shape) + 0.5
    center = [(intensity * axis).sum() / intensity.sum() for axis in (columns, rows)]
    assert center == pytest.approx((box[:2] + box[2:]) / 2, abs=0.25)
    assert intensity.sum() == pytest.approx(np.prod(box[2:] - box[:2]), rel=0.05)
    assert view.to_source(view.to_canvas(BOX)) == pytest.approx(BOX)


def test_render_at_scale_1_copies_pixels():
    pixels = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)
    view = View.fit((10, 6, 74, 56), 1)
    canvas = view.render(Frame.from_pixels(pixels))
    assert view.canvas == (64, 64)
    assert (canvas[7:57] == pixels[6:56, 10:74]).all()
    assert (canvas[:7] == PADDING_GRAY).all()
    assert (canvas[57:] == PADDING_GRAY).all()


def test_render_downscaling_averages_pixels():
    pixels = np.random.default_rng(0).integers(0, 256, (512, 512, 3), np.uint8)
    downscaled = View.fit((0, 0, 512, 512), 1 / 8).render(Frame.from_pixels(pixels))
    expected = cv2.resize(pixels, (64, 64), interpolation=cv2.INTER_AREA)
    assert np.abs(downscaled.astype(int) - expected).max() <= 2


@pytest.mark.parametrize(("length", "side"), [(0.2, 32), (32, 32), (32.4, 32), (33, 64)])
def test_round_up_to_stride(length, side):
    assert round_up_to_stride(length) == side
