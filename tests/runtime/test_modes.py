import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from insulens.core.model_card import InferenceSizes, ModelCard, OodReference, assign_roles
from insulens.core.view import Frame
from insulens.runtime import modes
from insulens.runtime.backends.protocol import NetworkOutput
from insulens.runtime.detector import Detector
from insulens.runtime.view_planning import compute_tile_rects
from insulens.system.errors import InsulensError

SIZES = InferenceSizes(whole=320, tile=320, overview=320, search=640, zooms=(64, 96))


class BlobBackend:
    """Detects green blobs as strings and red blobs as breakage, if they are at least 5 px wide."""

    canvas, stretch, fingerprint = None, False, "blobs"

    def __init__(self, classes=("insulator", "breakage"), **card):
        card = {"sizes": SIZES, "mode": "zoom", **card}
        self.card = ModelCard(name="blobs", classes=classes, roles=assign_roles(classes), **card)
        self.pixel_count = 0

    def __call__(self, canvas):
        self.pixel_count += canvas.size // 3
        boxes, scores = [], []
        for index, name in enumerate(self.card.classes):
            mask = (canvas[..., int(name == "insulator")] > 127).astype(np.uint8)
            for x, y, width, height, _ in cv2.connectedComponentsWithStats(mask)[2][1:]:
                if min(width, height) >= 5:
                    boxes.append((x, y, x + width, y + height))
                    scores.append(0.9 * np.eye(len(self.card.classes))[index])
        features = canvas[::16, ::16].transpose(2, 0, 1).astype(float)
        return NetworkOutput(
            np.reshape(boxes, (-1, 4)), np.reshape(scores, (-1, len(self.card.classes))), features
        )


def render_image(strings=(), breakage_boxes=(), size=(1400, 900)):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for channel, boxes in ((1, strings), (0, breakage_boxes)):
        for x1, y1, x2, y2 in boxes:
            pixels[y1:y2, x1:x2, channel] = 255
    return pixels


def assert_boxes(detections, label, boxes, tolerance=2.5):
    actual = sorted(detections.boxes[detections.labels == label].tolist())
    assert np.reshape(actual, (-1, 4)) == pytest.approx(
        np.reshape(sorted(boxes), (-1, 4)), abs=tolerance
    )


@pytest.mark.parametrize("suppression", ["nms", "vote"])
@pytest.mark.parametrize("mode", ["zoom", "tiles"])
@settings(max_examples=8, deadline=None, derandomize=True)
@given(x=st.integers(110, 1100), y=st.integers(20, 800), width=st.integers(14, 130))
def test_defect_on_tile_border_gives_one_box(mode, suppression, x, y, width):
    string = (100, y, 1300, y + 60)
    breakage_boxes = [
        (x, y + 20, x + width, y + 36),
        (x + width + 8, y + 20, x + width + 24, y + 36),
    ]
    detections = Detector(BlobBackend(suppression=suppression), mode)(
        render_image([string], breakage_boxes)
    )
    assert_boxes(detections, "breakage", breakage_boxes, tolerance=6)
    assert_boxes(detections, "insulator", [string], tolerance=20)


@pytest.mark.parametrize("mode", ["zoom", "whole", "tiles"])
@pytest.mark.parametrize(("suppression", "breakage_boxes"), [("vote", 2), ("nms", 4)])
def test_fusion_merges_duplicate_defects_but_not_strings(mode, suppression, breakage_boxes):
    class DuplicatingBackend(BlobBackend):
        def __call__(self, canvas):
            boxes, scores, features = super().__call__(canvas)
            # Expanded about its center, to an IoU of 0.4 with the first.
            margins = (boxes[:, 2:] - boxes[:, :2]) * (0.4**-0.5 - 1) / 2
            wider = boxes + np.hstack([-margins, margins])
            return NetworkOutput(
                np.vstack([boxes, wider]), np.vstack([scores, scores / 2]), features
            )

    pixels = render_image(
        [(80, 80, 240, 140)], [(120, 100, 140, 120), (148, 100, 168, 120)], (320, 224)
    )
    sizes = InferenceSizes(whole=320, tile=320, overview=320, zooms=(64,))
    detections = Detector(DuplicatingBackend(sizes=sizes, suppression=suppression), mode)(pixels)
    assert sum(detections.labels == "insulator") == 2
    if suppression == "vote":
        assert detections.scores[detections.labels == "breakage"].tolist() == [0.9] * breakage_boxes
    else:
        assert sum(detections.labels == "breakage") == breakage_boxes


def test_zoom_detects_small_defect_at_fraction_of_tile_cost():
    breakage_box = (600, 420, 612, 432)
    pixels, pixel_count = render_image([(400, 400, 900, 460)], [breakage_box], (3000, 2000)), {}
    for mode, breakage_boxes in {
        "whole": [],
        "zoom": [breakage_box],
        "tiles": [breakage_box],
    }.items():
        detector = Detector(BlobBackend(), mode)
        result = detector.run_inference(Frame.from_pixels(pixels))
        assert_boxes(result.detections, "breakage", breakage_boxes)
        assert [string.is_high_resolution for string in result.insulator_regions] == [
            mode != "whole"
        ]
        pixel_count[mode] = detector.backend.pixel_count
    assert pixel_count["zoom"] < pixel_count["tiles"] / 10


def test_zoom_runs_tta_only_on_candidate_strings():
    pixel_counts = []
    for zooms in ((64,), (64, 96)):
        for breakage_boxes in ([], [(600, 420, 612, 432)]):
            detector = Detector(
                BlobBackend(sizes=InferenceSizes(overview=480, zooms=zooms), suppression="vote")
            )
            detections = detector(
                render_image([(400, 400, 900, 460), (400, 700, 900, 760)], breakage_boxes)
            )
            assert detections.scores[detections.labels == "breakage"].tolist() == [0.9] * len(
                breakage_boxes
            )
            pixel_counts.append(detector.backend.pixel_count)
    assert pixel_counts[0] == pixel_counts[1] == pixel_counts[2] < pixel_counts[3]


@pytest.mark.parametrize(("count", "pass_count"), [(1, 5), (2, 5), (3, 2)])
def test_zoom_tta_pass_count_depends_on_string_count(count, pass_count, monkeypatch):
    breakage_box, views, run_forward_pass = (600, 120, 622, 132), [], modes.run_forward_pass
    monkeypatch.setattr(
        modes,
        "run_forward_pass",
        lambda *arguments: views.append(arguments[2]) or run_forward_pass(*arguments),
    )
    strings = [(400, y, 900, y + 60) for y in (100, 400, 700)[:count]]
    sizes = InferenceSizes(overview=320, zooms=(64, 96, 80, 72, 88))
    detector = Detector(BlobBackend(sizes=sizes, suppression="vote"))
    result = detector.run_inference(Frame.from_pixels(render_image(strings, [breakage_box])))
    detections = result.detections
    assert len(views) == count + pass_count - 1
    assert len(result.overviews) == 1 and set(result.detail_views) == set(views)
    assert_boxes(detections, "breakage", [breakage_box], tolerance=1)
    assert detections.scores[detections.labels == "breakage"].tolist() == [0.9]


@pytest.mark.parametrize(("count", "score"), [(1, 0.46), (3, 0.02)])
def test_zoom_tta_threshold_depends_on_string_count(count, score):
    class ScaleSensitiveBackend(BlobBackend):
        def __call__(self, canvas):
            boxes, scores, features = super().__call__(canvas)
            scores[(boxes[:, 2] - boxes[:, 0] < 30) & (scores[:, 1] > 0), 1] = 0.02
            return NetworkOutput(boxes, scores, features)

    strings = [(400, y, 900, y + 60) for y in (100, 400, 700)[:count]]
    detector = Detector(ScaleSensitiveBackend(suppression="vote"))
    detections = detector(render_image(strings, [(600, 120, 622, 132)]), min_score=0.01)
    assert detections.scores[detections.labels == "breakage"].tolist() == [score]


@pytest.mark.parametrize("contrast_normalized", [False, True])
def test_zoom_normalizes_contrast_only_if_card_requests(contrast_normalized):
    breakage_box = (600, 420, 630, 450)
    # The darkened string exceeds the intensity threshold, and the breakage does not.
    pixels = (render_image([(400, 400, 900, 460)], [breakage_box]) * (0.4, 0.6, 0)).astype(np.uint8)
    detections = Detector(BlobBackend(contrast_normalized=contrast_normalized))(pixels)
    assert_boxes(detections, "breakage", [breakage_box] * contrast_normalized, tolerance=6)


def test_zoom_search_pass_detects_small_string():
    strings = [(100, 100, 2100, 300), (2500, 1500, 2800, 1530)]
    detections = Detector(BlobBackend())(render_image(strings, size=(3000, 2000)))
    assert_boxes(detections, "insulator", strings, tolerance=10)


@pytest.mark.parametrize("strings", [[], [(100, 700, 600, 760)]])
def test_zoom_reports_defect_outside_strings(strings):
    breakage_box = (1000, 100, 1100, 200)
    assert_boxes(
        Detector(BlobBackend())(render_image(strings, [breakage_box])),
        "breakage",
        [breakage_box],
        tolerance=5,
    )


def test_min_score_does_not_change_inference():
    detector, pixels = (
        Detector(BlobBackend()),
        render_image([(400, 400, 900, 460)], [(600, 420, 612, 432)]),
    )
    assert len(detector(pixels, min_score=0.95)) == 0
    pixel_count = detector.backend.pixel_count
    assert len(detector(pixels, min_score=0.001)) == 2
    assert detector.backend.pixel_count == 2 * pixel_count


def test_exceeded_limits_are_reported(monkeypatch):
    monkeypatch.setattr(modes, "MAX_ZOOMED_STRINGS", 2)
    strings = [(100, y, 600, y + 60) for y in (100, 300, 500)]
    result = Detector(BlobBackend()).run_inference(Frame.from_pixels(render_image(strings)))
    assert result.exceeded_limits == ("only 2 of 3 strings were examined",)
    assert [string.is_high_resolution for string in result.insulator_regions] == [True, True, False]

    breakage_boxes = [(x, y, x + 8, y + 8) for x in range(0, 320, 16) for y in range(0, 320, 16)]
    result = Detector(BlobBackend(), "whole").run_inference(
        Frame.from_pixels(render_image([], breakage_boxes, (320, 320)))
    )
    assert len(result.detections) == 300
    assert result.exceeded_limits == ("only the best 300 detections were kept",)


def test_proposal_backend_supplies_strings():
    breakage_box = (600, 420, 612, 432)
    defect_backend = BlobBackend(("ps",), mode="whole", sizes=InferenceSizes(whole=640))
    result = Detector(defect_backend, proposal_backend=BlobBackend(("insulator",))).run_inference(
        Frame.from_pixels(render_image([(400, 400, 900, 460)], [breakage_box], (3000, 2000)))
    )
    assert_boxes(result.detections, "ps", [breakage_box])
    assert result.detections.labels.tolist() == ["ps"]
    assert len(result.insulator_regions) == 1
    with pytest.raises(InsulensError, match="no string class"):
        Detector(defect_backend, "zoom")


@pytest.mark.parametrize("mode", ["zoom", "whole", "tiles"])
@pytest.mark.parametrize(("embedding", "in_distribution"), [([0, 1, 0], True), ([0, 0, 1], False)])
def test_regions_are_compared_with_ood_reference(mode, embedding, in_distribution):
    backend = BlobBackend(
        ood_reference=OodReference(embeddings=[[*embedding, 0, 0, 0]], min_similarity=0.8)
    )
    result = Detector(backend, mode).run_inference(
        Frame.from_pixels(render_image([(200, 300, 1200, 500)]))
    )
    assert [string.in_distribution for string in result.insulator_regions] == [in_distribution]


@pytest.mark.parametrize(
    ("size", "count"), [((4000, 2250), 40), ((5472, 3648), 77), ((640, 640), 1), ((641, 90), 2)]
)
def test_compute_tile_rects_covers_photo_with_minimum_count(size, count):
    rects = np.array(compute_tile_rects((0, 0, *size), 640, 640))
    assert len(rects) == count
    for axis, length in enumerate(size):
        starts = np.unique(rects[:, axis])
        assert (starts[0], rects[:, axis + 2].max()) == (0, length)
        assert (np.diff(starts) <= 512).all()


@pytest.mark.parametrize("mode", ["zoom", "whole", "tiles"])
@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 3000, 3), (900, 3, 3)])
def test_extreme_image_shapes_are_accepted(mode, shape):
    assert len(Detector(BlobBackend(), mode)(np.zeros(shape, np.uint8))) == 0


@pytest.mark.parametrize("array", [np.zeros((8, 8), np.uint8), np.zeros((8, 8, 3))])
def test_invalid_array_raises(array):
    with pytest.raises(InsulensError, match="uint8 RGB"):
        Detector(BlobBackend())(array)


@pytest.mark.parametrize("size", [(5472, 3648), (8000, 6000), (14400, 3000)])
def test_zoom_finds_small_defective_string_beside_large_healthy_one(size):
    strings, breakage_box = (
        [(200, 200, 3200, 700), (4000, 2000, 4300, 2044)],
        (4100, 2010, 4120, 2030),
    )
    result = Detector(BlobBackend()).run_inference(
        Frame.from_pixels(render_image(strings, [breakage_box], size))
    )
    assert_boxes(result.detections, "breakage", [breakage_box])
    assert len(result.insulator_regions) == 2


def test_fine_search_runs_only_without_defect():
    pixel_counts = []
    for breakage_boxes in ([], [(900, 400, 1000, 500)]):
        detector = Detector(BlobBackend())
        detector(render_image([(200, 200, 3200, 700)], breakage_boxes, (6000, 4000)))
        pixel_counts.append(detector.backend.pixel_count)
    assert pixel_counts[0] > 6000 * 4000 / 9 > 4 * pixel_counts[1]


def test_end_margin_includes_defect_beyond_string_box():
    image = render_image([(400, 400, 900, 500)], [(945, 440, 957, 452)], (1400, 900))
    counts = []
    for end_margin in (0, 0.5):
        sizes = InferenceSizes(overview=400, zooms=(100,), end_margin=end_margin)
        counts.append(Detector(BlobBackend(sizes=sizes))(image).labels.tolist().count("breakage"))
    assert counts == [0, 1]


def test_score_calibration_maps_logits_linearly():
    backend = BlobBackend(score_calibration={"breakage": (0.5, -1.0)})
    detections = Detector(backend)(render_image([(400, 400, 900, 460)], [(600, 420, 622, 440)]))
    scores = dict(zip(detections.labels.tolist(), detections.scores.tolist(), strict=True))
    assert scores["insulator"] == 0.9
    assert scores["breakage"] == pytest.approx(1 / (1 + np.exp(1 - 0.5 * np.log(9))), abs=1e-5)
