import base64
import io
import pickle
import re

import numpy as np
import pytest
from PIL import Image as Pillow

from insulens import Detections, InsulensError
from insulens.core.drawing import get_class_color
from tests.media.factories import build_exif, encode_image
from tests.runtime.fakes import BREAKAGE_BOX, STRING_BOX, build_detector, render_scene

SCENE = render_scene(breakage=BREAKAGE_BOX)
RECORDS = [
    {"label": "insulator", "score": 0.9, "box": list(STRING_BOX)},
    {"label": "breakage", "score": 0.8, "box": list(BREAKAGE_BOX)},
]


@pytest.fixture
def photos(tmp_path):
    """The same scene as every supported type, stored rotated in the file."""
    path = tmp_path / "a.png"
    path.write_bytes(encode_image(np.rot90(SCENE).copy(), "PNG", exif=build_exif(6)))
    pillow_images = (
        Pillow.open(io.BytesIO(path.read_bytes())),
        Pillow.fromarray(SCENE).convert("RGBA"),
    )
    return [path, str(path), path.read_bytes(), *pillow_images, SCENE]


def test_every_input_type_gives_same_detections_and_drawing(photos):
    detector = build_detector()
    expected_image = detector(SCENE).draw()
    for detections in [*map(detector, photos), *detector(photos)]:
        assert detections.to_records() == RECORDS
        assert (detections.draw() == expected_image).all()
    assert (expected_image[STRING_BOX[3], 300] == get_class_color("insulator")).all()
    assert (render_scene(breakage=BREAKAGE_BOX) == SCENE).all()


def test_list_preserves_order_and_may_be_empty():
    detector = build_detector()
    assert [len(result) for result in detector([SCENE, render_scene()] * 6)] == [2, 1] * 6
    assert detector([]) == []


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        (b"text", r"photo\[1\]: not a JPEG"),
        ("missing.jpg", r"missing\.jpg: No such file"),
        (None, r"photo\[1\] is a NoneType"),
        (Pillow.open(io.BytesIO(encode_image()[:-300])), r"photo\[1\]: truncated"),
    ],
)
def test_invalid_list_element_is_named(photo, message):
    with pytest.raises(InsulensError, match=message):
        build_detector()([SCENE, photo])


def test_selection_and_pickle_keep_photo_and_class_ids(photos):
    pytest.importorskip("supervision")
    detections = pickle.loads(pickle.dumps(build_detector()(photos[0])[1:]))
    assert detections.draw().shape == SCENE.shape
    converted = detections.to_supervision()
    assert converted.xyxy.tolist() == [list(BREAKAGE_BOX)]
    assert (converted.class_id.tolist(), converted["class_name"].tolist()) == ([1], ["breakage"])
    assert converted.confidence == pytest.approx([0.8])
    assert len(detections[:0].to_supervision()) == 0


def test_notebook_html_has_small_image_and_escaped_labels():
    html = build_detector()(SCENE.repeat(3, 0).repeat(3, 1))._repr_html_()
    content = base64.b64decode(re.search(r'base64,([^"]+)', html)[1])
    assert Pillow.open(io.BytesIO(content)).size == (1024, 768)
    assert "<td>breakage</td><td>0.80</td>" in html
    assert "&lt;b&gt;" in Detections.from_columns([[0, 0, 1, 1]], ["<b>"])._repr_html_()
