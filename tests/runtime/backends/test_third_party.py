import numpy as np
import pytest

from insulens.runtime.backends.onnx_backend import OnnxBackend
from insulens.runtime.detector import Detector
from insulens.system.errors import InsulensError
from tests.runtime.backends.factories import (
    CLASS_NAMES,
    build_ultralytics_metadata,
    write_third_party_model,
)

# On the 96×64 canvas: xyxy, xywh, and xywh as fractions of the canvas.
XYXY, XYWH, NORMALIZED_XYWH = [24, 24, 48, 40], [36, 32, 24, 16], [0.375, 0.5, 0.25, 0.25]
PHOTO = np.zeros((320, 960, 3), np.uint8)
LETTERBOXED, STRETCHED = [240, 80, 480, 240], [240, 120, 480, 200]
LEGACY_METADATA = {"head": None, "end2end": None, "args": None}


def build_output(row, row_count):
    output = np.zeros((row_count, len(row)))
    output[1] = row
    return output


def build_scores(classes, score=0.75):
    return [0] * (classes - 1) + [score]


def build_anchor_output(classes, count=126):
    return build_output(XYWH + build_scores(classes), count).T


def build_objectness_output(classes, count=378):
    return build_output([*XYWH, 0.8, *build_scores(classes, 0.9375)], count)


def build_end_to_end_output(classes, box=XYXY):
    return build_output([*box, 0.75, classes - 1], 300)


def build_legacy_metadata(family, classes):
    return build_ultralytics_metadata(
        classes, description=f"Ultralytics {family} model", **LEGACY_METADATA
    )


def build_layout_cases(class_count):
    names, detr = (
        str(list(CLASS_NAMES[:class_count])),
        build_ultralytics_metadata(class_count, head="RTDETRDecoder"),
    )
    return {
        "v8": (
            build_anchor_output(class_count),
            build_ultralytics_metadata(class_count),
            LETTERBOXED,
        ),
        "v8, as many anchors as a list has columns": (
            build_anchor_output(class_count, 6),
            build_ultralytics_metadata(class_count),
            LETTERBOXED,
        ),
        "old v8": (
            build_anchor_output(class_count),
            build_ultralytics_metadata(class_count, **LEGACY_METADATA),
            LETTERBOXED,
        ),
        "original v9": (
            build_anchor_output(class_count),
            {"stride": "32", "names": names},
            LETTERBOXED,
        ),
        "v10 by default": (
            build_anchor_output(class_count),
            build_ultralytics_metadata(class_count, head="v10Detect"),
            LETTERBOXED,
        ),
        "old v10": (
            build_end_to_end_output(class_count),
            build_legacy_metadata("YOLOv10n", class_count),
            LETTERBOXED,
        ),
        "NMS-free": (
            build_end_to_end_output(class_count),
            build_ultralytics_metadata(class_count, end2end="True"),
            LETTERBOXED,
        ),
        "embedded NMS": (
            build_end_to_end_output(class_count),
            build_ultralytics_metadata(class_count, args="{'nms': True}"),
            LETTERBOXED,
        ),
        "original v5": (
            build_objectness_output(class_count, 300),
            {"stride": "32", "names": names},
            LETTERBOXED,
        ),
        "v7": (build_objectness_output(class_count), {"names": names}, LETTERBOXED),
        "RT-DETR": (build_end_to_end_output(class_count, NORMALIZED_XYWH), detr, STRETCHED),
        "old RT-DETR": (
            build_output(NORMALIZED_XYWH + build_scores(class_count), 300),
            build_legacy_metadata("rt-detr-l", class_count),
            STRETCHED,
        ),
    }


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "yolov10-rtdetr-end2end.onnx"


@pytest.mark.parametrize("classes", [1, 2, 3])
@pytest.mark.parametrize("layout", build_layout_cases(1))
def test_every_layout_decodes_to_photo_coordinates(model_path, layout, classes):
    output, metadata, box = build_layout_cases(classes)[layout]
    detections = Detector.load(write_third_party_model(model_path, output, metadata))(PHOTO, 0.001)
    assert detections.labels.tolist() == [CLASS_NAMES[classes - 1]]
    assert detections.scores == pytest.approx([0.75])
    assert detections.boxes[0] == pytest.approx(box)


@pytest.mark.parametrize("device", ["cpu", "openvino"])
@pytest.mark.parametrize(
    "variant",
    [
        {"half": True},
        {"shape": (4, 3, 64, 96)},
        {"shape": ("batch", 3, 64, 96), "declared_shape": ("batch", "a", "b")},
    ],
)
def test_precision_batch_and_dynamic_shape_give_same_box(model_path, variant, device):
    if device == "openvino":
        pytest.importorskip("openvino")
    write_third_party_model(
        model_path, build_anchor_output(2), build_ultralytics_metadata(2), **variant
    )
    assert Detector.load(model_path, device=device)(PHOTO).boxes.tolist() == [LETTERBOXED]


def test_card_is_built_from_metadata(model_path):
    metadata = build_ultralytics_metadata(
        names="{2: 'Ünï', 0: 'Insulator', 1: 'zc'}", license="AGPL-3.0"
    )
    backend = OnnxBackend(write_third_party_model(model_path, build_anchor_output(3), metadata))
    card = backend.card
    assert card.classes == ("Insulator", "zc", "Ünï")
    assert list(card.roles.values()) == ["string", "healthy", "defect"]
    assert (card.mode, card.sizes.whole, card.terms) == ("whole", 96, "AGPL-3.0")
    assert backend.canvas == (96, 64)


@pytest.mark.parametrize("names", ['{"0": "a", "1": "7"}', " ('a', 7)\n", '["a", "7"]'])
def test_class_names_accept_any_literal_style(model_path, names):
    write_third_party_model(
        model_path, build_anchor_output(2), build_ultralytics_metadata(names=names)
    )
    assert OnnxBackend(model_path).card.classes == ("a", "7")


def get_model_input(backend, canvas):
    return backend._run_model(backend._adapter.preprocess_canvas(canvas))[1][0].transpose(1, 2, 0)


def test_input_is_rgb_from_0_to_1(model_path):
    canvas = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    backend = OnnxBackend(
        write_third_party_model(model_path, build_anchor_output(3), build_ultralytics_metadata())
    )
    np.testing.assert_allclose(get_model_input(backend, canvas), canvas / 255, rtol=1e-6)


@pytest.mark.parametrize(
    ("output", "overrides", "sides"),
    [
        (build_anchor_output(3), {}, (32, 96)),
        (build_anchor_output(3), {"stride": "64"}, (64, 128)),
        (build_end_to_end_output(3), {"end2end": "True"}, (128, 128)),
    ],
)
def test_dynamic_input_gets_minimum_padding(model_path, output, overrides, sides):
    write_third_party_model(
        model_path, output, build_ultralytics_metadata(**overrides), ("batch", 3, "height", "width")
    )
    backend = OnnxBackend(model_path)
    assert (backend.canvas, backend.card.sizes.whole) == (None, 96)
    expected = np.full((*sides, 3), 114 / 255)
    expected[:32, :96] = 1
    np.testing.assert_allclose(
        get_model_input(backend, np.full((32, 96, 3), 255, np.uint8)), expected, 1e-6
    )


def test_dynamic_rt_detr_is_stretched_to_export_size(model_path):
    metadata = build_ultralytics_metadata(head="RTDETRDecoder")
    write_third_party_model(
        model_path,
        build_end_to_end_output(3, NORMALIZED_XYWH),
        metadata,
        ("batch", 3, "height", "width"),
    )
    assert Detector.load(model_path)(PHOTO).boxes.tolist() == [STRETCHED]


def test_anchor_output_gets_per_class_nms(model_path):
    output = np.array([[*XYWH, 0.9, 0.3], [*XYWH, 0.8, 0], [0] * 6]).T
    detections = Detector.load(
        write_third_party_model(model_path, output, build_ultralytics_metadata(2))
    )(PHOTO)
    assert detections.scores.tolist() == pytest.approx([0.9, 0.3])


def test_end_to_end_output_skips_nms(model_path):
    output = np.array([[*XYXY, 0.9, 0], [*XYXY, 0.8, 0], [0] * 6])
    write_third_party_model(model_path, output, build_ultralytics_metadata(2, end2end="True"))
    assert Detector.load(model_path)(PHOTO).scores.tolist() == pytest.approx([0.9, 0.8])


def test_negative_size_box_is_dropped(model_path):
    write_third_party_model(
        model_path,
        build_end_to_end_output(3, [48, 24, 24, 40]),
        build_ultralytics_metadata(end2end="True"),
    )
    assert not len(Detector.load(model_path)(PHOTO))


def test_embedded_nms_logs_warning(model_path, caplog):
    OnnxBackend(
        write_third_party_model(
            model_path, build_end_to_end_output(3), build_ultralytics_metadata(args="{'nms': True}")
        )
    )
    assert "lowers its AP" in caplog.text


@pytest.mark.parametrize(
    ("output", "metadata", "cause"),
    [
        (
            build_anchor_output(35),
            build_ultralytics_metadata(task="segment"),
            "a segmentation model",
        ),
        (np.zeros(3), build_ultralytics_metadata(task="classify"), "a classification model"),
        (build_anchor_output(52), build_ultralytics_metadata(1, task="pose"), "a pose model"),
        (build_anchor_output(4), build_ultralytics_metadata(task="obb"), "a rotated-box model"),
        (build_anchor_output(35), {"names": "['a']"}, "1×39×126 matches no supported layout"),
        (
            build_anchor_output(3),
            build_ultralytics_metadata(2),
            "matches no supported layout .* 2 class names",
        ),
        (build_anchor_output(3).T, build_ultralytics_metadata(), "matches no supported layout"),
        (
            build_anchor_output(3),
            build_ultralytics_metadata(end2end="True"),
            "matches no supported layout",
        ),
        (np.zeros(7), {"names": "['a']"}, "without --end2end"),
        (
            build_end_to_end_output(1),
            {"names": "['a']"},
            "ambiguous .rows with objectness or end-to-end",
        ),
        (build_anchor_output(3), {}, "no class names"),
        (build_anchor_output(2), build_ultralytics_metadata(names="{1: 'a', 2: 'b'}"), "`names`"),
        (build_anchor_output(2), build_ultralytics_metadata(names="['a', 'a']"), "a unique name"),
        (build_anchor_output(2), build_ultralytics_metadata(names="list('ab')"), "`names`"),
        (build_anchor_output(3), build_ultralytics_metadata(imgsz="[0, 640]"), "`imgsz`"),
        (build_anchor_output(3), build_ultralytics_metadata(stride="wide"), "`stride`"),
    ],
)
def test_unsupported_model_error_names_file_and_cause(model_path, output, metadata, cause):
    with pytest.raises(InsulensError, match=cause) as error_info:
        OnnxBackend(write_third_party_model(model_path, output, metadata))
    assert str(error_info.value).startswith(f"{model_path}: ")


@pytest.mark.parametrize("shape", [(1, 1, 64, 96), (1, 64, 96, 3), (1, 128)])
def test_non_rgb_input_raises(model_path, shape):
    with pytest.raises(InsulensError, match="N×3×H×W"):
        OnnxBackend(
            write_third_party_model(
                model_path, build_anchor_output(3), build_ultralytics_metadata(), shape
            )
        )


@pytest.mark.parametrize("last_column", [0.4, 2, -1])
def test_invalid_class_id_raises(model_path, last_column):
    write_third_party_model(
        model_path,
        build_output([*NORMALIZED_XYWH, 0.5, last_column], 300),
        build_legacy_metadata("best", 2),
    )
    with pytest.raises(InsulensError, match="class ids from 0 to 1"):
        Detector.load(model_path)(PHOTO)
