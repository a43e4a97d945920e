import numpy as np
import pytest

from insulens.core.detections import Detections
from insulens.core.drawing import draw_boxes, get_class_color
from insulens.media.drawing import write_image
from insulens.media.photos import PHOTO_SUFFIXES, read_photo
from tests.media.factories import make_image


def test_draw_boxes_does_not_occlude_box_interior():
    image = make_image(200, 120)
    annotated = draw_boxes(image, Detections.from_columns([[50, 40, 90, 80]], ["breakage"], [0.9]))
    assert (image == make_image(200, 120)).all()
    assert (annotated[40:80, 50:90] == image[40:80, 50:90]).all()
    assert (annotated[80, 50:90] == get_class_color("breakage")).all()
    assert (annotated[40:80, 49] == get_class_color("breakage")).all()


@pytest.mark.parametrize("box", [[0, 0, 12, 8], [-50, -50, 500, 500], [11, 7, 12, 8]])
def test_draw_boxes_clips_caption_to_image(box):
    annotated = draw_boxes(np.zeros((8, 12, 3), np.uint8), Detections.from_columns([box], ["скол"]))
    assert annotated.shape == (8, 12, 3)
    assert annotated.any()


@pytest.mark.parametrize("suffix", sorted(PHOTO_SUFFIXES))
def test_write_image_supports_every_photo_suffix(tmp_path, suffix):
    path = tmp_path / "new" / f"a{suffix.upper()}"
    write_image(path, draw_boxes(make_image(), Detections.from_columns()))
    assert np.abs(read_photo(path).pixels.astype(int) - make_image()).mean() < 6
    assert list(path.parent.iterdir()) == [path]
