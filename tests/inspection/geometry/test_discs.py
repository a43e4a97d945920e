import math

import cv2
import numpy as np
import pytest

from benchmarks.disc_counts import render_string
from insulens.core.view import Frame
from insulens.inspection.geometry.discs import measure_discs


def draw_ellipses(count, angle, missing_index):
    """Return a frame, the box of its string, and the box of the missing disc."""
    image = np.full((700, 700, 3), 120, np.uint8)
    direction = np.array([math.cos(math.radians(angle)), math.sin(math.radians(angle))])
    centers = (350 + 30 * (np.arange(count)[:, None] - (count - 1) / 2) * direction).astype(int)
    for index, center in enumerate(centers.tolist()):
        if index != missing_index:
            cv2.ellipse(image, center, (11, 28), angle, 0, 360, (170, 220, 210), -1)
        cv2.circle(image, (center - 12 * direction).astype(int).tolist(), 9, (50, 50, 50), -1)
    x, y, width, height = cv2.boundingRect((image[..., 0] != 120).astype(np.uint8))
    gap = centers[missing_index]
    return Frame.from_pixels(image), (x, y, x + width, y + height), (*(gap - 15), *(gap + 15))


@pytest.mark.parametrize(("count", "angle"), [(7, 0), (12, 90), (15, 35), (20, 130)])
def test_count_includes_missing_disc_whose_index_is_found(count, angle):
    frame, box, gap_box = draw_ellipses(count, angle, missing_index=2)
    layout = measure_discs(frame, box)
    assert layout.count == count
    assert round(layout.find_disc(gap_box)) in (2, count - 3)


def test_synthetic_strings_are_mostly_counted_exactly():
    cases = [render_string(seed) for seed in range(12)]
    layouts = [(measure_discs(frame, box), layout.count) for frame, box, layout in cases]
    assert sum(actual is not None and actual.count == count for actual, count in layouts) >= 9


def test_truncated_or_aperiodic_string_has_no_count():
    frame, (x1, y1, x2, y2), _ = draw_ellipses(12, 0, 2)
    truncated_frame = Frame.from_pixels(frame.pixels[:, :405].copy())
    assert measure_discs(truncated_frame, (x1, y1, 400, y2)) is None
    noise = np.random.default_rng(0).integers(0, 256, (700, 700, 3), np.uint8)
    for pixels in (noise, np.zeros_like(noise)):
        assert measure_discs(Frame.from_pixels(pixels), (x1, y1, x2, y2)) is None
