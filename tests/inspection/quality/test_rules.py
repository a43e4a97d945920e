from dataclasses import replace

import cv2
import numpy as np
import pytest

from insulens.core.model_card import OodReference
from insulens.core.view import Frame
from insulens.inspection.pipeline import inspect
from insulens.inspection.quality.rules import DEFAULT_LIMITS, check_clear_conditions
from tests.inspection.factories import (
    BORDERLINE_COLOR,
    BREAKAGE_COLOR,
    LEFT_BOX,
    render_scene,
    write_photo,
)
from tests.inspection.fakes import build_detector

RED_REFERENCE = OodReference(embeddings=[[1.0, 0, 0, 0, 0, 0]], min_similarity=0.9)
STATE_CLASSES = ("normal", "breakage", "flashover")
LARGE_SCENE = render_scene(string_box=(160, 320, 640, 440), size=(1280, 960))


def build_validation_scores(**metrics):
    return {"val": {"classes": {"breakage": metrics}}}


def compute_reasons(pixels, detector=None):
    detector, frame = detector or build_detector(), Frame.from_pixels(pixels)
    return check_clear_conditions(detector, frame, detector.run_inference(frame), DEFAULT_LIMITS)[0]


@pytest.mark.parametrize(
    ("pixels", "detector_options", "expected"),
    [
        (render_scene(), {}, []),
        (render_scene(), {"mode": "zoom"}, []),
        (render_scene(string_box=None), {}, ["no_string"]),
        (render_scene(), {"thresholds": {"insulator": 0.95}}, ["no_string"]),
        (render_scene(string_box=(40, 80, 120, 90)), {}, ["small"]),
        (render_scene() // 8, {}, ["dark"]),
        (render_scene() // 8 + 200, {}, ["fogged"]),
        (cv2.GaussianBlur(render_scene(), (0, 0), 8), {}, ["blurred"]),
        (cv2.blur(render_scene(), (24, 1)), {}, ["blurred"]),
        (LARGE_SCENE, {}, ["not_close"]),
        (LARGE_SCENE, {"mode": "zoom"}, []),
        (render_scene(), {"ood_reference": None}, ["unvalidated"]),
        (render_scene(), {"ood_reference": RED_REFERENCE}, ["unfamiliar"]),
        (render_scene(), {"scores": build_validation_scores(map50=0.1, boxes=20)}, ["weak_model"]),
        (render_scene(), {"scores": build_validation_scores(map50=0.6, boxes=20)}, []),
        (render_scene(), {"scores": build_validation_scores(map50=None, boxes=0)}, []),
        (render_scene((BORDERLINE_COLOR, LEFT_BOX)), {}, ["doubtful"]),
        (render_scene((BORDERLINE_COLOR, LEFT_BOX)), {"thresholds": {"breakage": 0.9}}, []),
        (render_scene((BORDERLINE_COLOR, (0, 0, 30, 30))), {}, []),
    ],
)
def test_clear_conditions_return_expected_reasons(pixels, detector_options, expected):
    assert compute_reasons(pixels, build_detector(**detector_options)) == expected


def test_one_dark_string_among_valid_strings_fails_photo():
    pixels = render_scene()
    pixels[176:240] = render_scene()[80:144] // 8
    assert compute_reasons(pixels) == ["dark"]


@pytest.mark.parametrize(("thickness", "expected"), [(30, []), (12, ["small"])])
def test_tolerance_applies_only_to_secondary_strings(thickness, expected):
    single_string = render_scene(string_box=(40, 180, 280, 180 + thickness))
    assert compute_reasons(single_string) == ["small"]
    assert compute_reasons(np.vstack([render_scene()[:160], single_string[160:]])) == expected


def test_exceeded_count_limit_gives_limit_reason():
    detector, frame = build_detector(), Frame.from_pixels(render_scene())
    inference_result = replace(detector.run_inference(frame), exceeded_limits=("limit exceeded",))
    assert check_clear_conditions(detector, frame, inference_result, DEFAULT_LIMITS)[0] == ["limit"]


def test_blurred_string_with_sensor_noise_fails_as_blurred():
    noisy_pixels = cv2.GaussianBlur(render_scene(), (0, 0), 8) + np.random.default_rng(0).normal(
        0, 4, (240, 320, 1)
    )
    assert "blurred" in compute_reasons(noisy_pixels.clip(0, 255).astype(np.uint8))


def test_status_is_defect_despite_failures_and_not_judged_for_thermal(tmp_path):
    write_photo(
        tmp_path / "in/alone.jpg", render_scene((BREAKAGE_COLOR, LEFT_BOX), string_box=None)
    )
    write_photo(
        tmp_path / "in/blurred.jpg",
        cv2.GaussianBlur(render_scene((BREAKAGE_COLOR, LEFT_BOX)), (0, 0), 7),
    )
    write_photo(tmp_path / "in/DJI_0001_T.JPG", render_scene())
    photos = inspect(tmp_path / "in", tmp_path / "output", model=build_detector()).photos.values()
    assert [(photo.status, photo.reasons) for photo in photos] == [
        ("not_judged", ["thermal frame"]),
        ("defect", ["no string found"]),
        ("defect", ["too blurred"]),
    ]


def test_healthy_class_counts_as_string_and_gives_no_finding(tmp_path):
    photo = write_photo(tmp_path / "pin.jpg", render_scene())
    result = inspect(photo, tmp_path / "output", model=build_detector(classes=STATE_CLASSES))
    assert not result.findings
    assert [photo.status for photo in result.photos.values()] == ["clear"]
    assert compute_reasons(
        render_scene(string_box=None), build_detector(classes=STATE_CLASSES)
    ) == ["no_string"]
