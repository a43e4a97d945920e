import math
from collections import Counter

import cv2
import numpy as np
import pytest
from numpy.random import default_rng

from insulens.core.boxes import compute_ioa, compute_iou, compute_sizes
from insulens.data.io.loader import load_dataset
from insulens.data.scenes import CLASSES, STATES, draw_scene, write_scenes
from insulens.data.scenes.objects.discs import Disc
from insulens.data.scenes.objects.strings import Layout, draw_string
from insulens.data.scenes.rendering.revolution import Pose, rasterize_revolved_surface
from insulens.data.scenes.rendering.shading import Light

SIZE = (384, 288)


def render_string(material, layout, defects, background=(0, 255, 0)):
    rng = default_rng(3)
    image = np.full((400, 400, 3), background, np.uint8)
    disc = Disc.sample_design(rng, material, Light.sample_daylight(rng, layout.angle))
    return image, draw_string(image, rng, disc, layout, defects, False)


def compute_foreground_mask(image):
    return np.abs(image.astype(int) - (0, 255, 0)).max(2) > 50


@pytest.mark.parametrize("tilt", [-1, 0, 0.4])
def test_rasterized_sphere_has_no_holes_and_correct_normals(tilt):
    arc = np.linspace(0, math.pi, 40)
    pose = Pose(tilt, 80, 0.9)
    ball = rasterize_revolved_surface(
        list(zip(0.4 * np.sin(arc), -0.4 * np.cos(arc), strict=True)), pose
    )
    row, column = np.divmod(ball.pixel_indices, pose.shape[1])
    offsets = np.column_stack([column - pose.shape[1] // 2, row - pose.shape[0] // 2]) / 32
    grid = np.hypot(*np.mgrid[-32:33, -32:33]) / 32
    assert (np.hypot(*offsets.T) < 0.98).sum() == (grid < 0.98).sum()
    assert np.hypot(*offsets.T).max() < 1.03
    assert ball.normal[:, :2] == pytest.approx(offsets, abs=0.04)
    assert ball.depth == pytest.approx(0.4 * ball.normal[:, 2], abs=0.01)


@pytest.mark.parametrize("material", ["glass", "porcelain", "composite"])
@pytest.mark.parametrize(("angle", "tilt"), [(0, 0), (0.7, 0.9), (4.2, -0.5)])
def test_string_box_is_tight(material, angle, tilt):
    image, ground_truth = render_string(
        material, Layout((200, 200), 40, 9, angle, tilt, 0.1, 0.02), {}
    )
    x, y, width, height = cv2.boundingRect(compute_foreground_mask(image).astype(np.uint8))
    assert ground_truth.boxes[0] == pytest.approx([x, y, x + width, y + height], abs=2)


def test_missing_disc_box_is_centered_on_gap():
    layout = Layout((200, 200), 50, 9, 0, 0.1)
    image, ground_truth = render_string("glass", layout, {3: "string_drop"})
    assert ground_truth.labels.tolist() == ["insulator", "string_drop"]
    heights = compute_foreground_mask(image).sum(0)
    discs = np.flatnonzero(heights > 35)
    widest = np.diff(discs).argmax()
    x1, y1, x2, y2 = ground_truth.boxes[1]
    assert (x1 + x2) / 2 == pytest.approx(discs[widest : widest + 2].mean(), abs=4)
    assert (y1 + y2) / 2 == pytest.approx(200, abs=1)
    assert heights[discs[widest] : discs[widest + 1]].min() > 0, "the cap and pin stay"


@pytest.mark.parametrize("defect", ["breakage", "flashover"])
def test_defect_box_covers_changed_pixels(defect):
    # The link nearest the camera is painted last, so all before it are the same in both.
    layout = Layout((200, 200), 90, 4, 1.2, -0.6)
    intact, _ = render_string("porcelain", layout, {})
    damaged, ground_truth = render_string("porcelain", layout, {0: defect})
    assert ground_truth.labels.tolist() == ["insulator", defect]
    x1, y1, x2, y2 = ground_truth.boxes[1].astype(int)
    paler = cv2.subtract(damaged, intact)[..., 0] > 40
    assert paler[y1:y2, x1:x2].sum() > 0.95 * paler.sum() > 0
    assert paler[y1:y2, x1:x2].mean() > 0.1


def test_only_glass_is_translucent():
    def measure_transmission(material):
        layout = Layout((200, 200), 60, 5, 0, 0.5)
        dark, light = (render_string(material, layout, {}, level)[0] for level in (0, 200))
        gain = (light.astype(int) - dark)[..., 0]
        return np.percentile(gain[gain < 190], 75)

    assert measure_transmission("glass") > 10
    assert measure_transmission("porcelain") == 0


@pytest.mark.parametrize("style", CLASSES)
def test_labels_are_valid_and_cover_all_classes(style):
    label_counts = Counter()
    # Only discs of more than 28 pixels are damaged, and those are rare in a small scene.
    size = (768, 576) if style == "flight" else SIZE
    for seed in range(30, 55):
        scene = draw_scene(default_rng(seed), size, style=style)
        boxes = scene.truth.boxes
        assert (scene.image.shape, scene.image.dtype) == ((*size[::-1], 3), np.uint8)
        assert (compute_sizes(boxes) > 1).all()
        assert compute_ioa(boxes, np.array([[0, 0, *size]])) == pytest.approx(1)
        label_counts.update(scene.truth.labels.tolist())
    assert set(label_counts) == set(CLASSES[style])


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"defects": ()}, {"insulator"}),
        ({"materials": ["glass"]}, {"insulator", "string_drop"}),
        ({"materials": ["composite"]}, {"insulator", "breakage"}),
        ({"style": "easy", "defects": ["flashover"]}, {"insulator", "flashover"}),
        ({"style": "pins", "defects": ["wh"]}, {"zc", "wh"}),
    ],
)
def test_only_requested_defects_appear(options, labels):
    scenes = [draw_scene(default_rng(seed), **options) for seed in range(6)]
    assert {label for scene in scenes for label in scene.truth.labels} == labels


def test_pins_and_strings_style_boxes_each_pin_twice():
    ground_truth = draw_scene(default_rng(0), SIZE, style="pins_and_strings").truth
    states = ground_truth.get_label_mask(STATES)
    assert np.diag(
        compute_iou(ground_truth.boxes[states], ground_truth.boxes[~states])
    ) == pytest.approx(1)


def test_scene_is_deterministic_and_preserves_background():
    background = np.full((288, 384, 3), (200, 20, 20), np.uint8)
    first, again, other = (draw_scene(default_rng(n), SIZE, background) for n in (4, 4, 5))
    assert np.array_equal(first.image, again.image)
    assert not np.array_equal(first.image, other.image)
    assert (background == (200, 20, 20)).all()
    assert np.median(first.image[..., 0]) > 2 * np.median(first.image[..., 1])


def test_written_scenes_load_without_duplicates(tmp_path):
    write_scenes(tmp_path, {"train": 3, "val": 2}, size=(96, 64), style="easy")
    dataset = load_dataset(tmp_path)
    assert dataset.classes == CLASSES["easy"]
    assert {split: len(samples) for split, samples in dataset.splits.items()} == {
        "train": 3,
        "val": 2,
    }
    assert len({sample.path.read_bytes() for _, sample in dataset.iter_samples()}) == 5
    assert all(sample.labels[0] == "insulator" for _, sample in dataset.iter_samples())


def test_torn_shed_box_spans_shed_and_covers_changed_pixels():
    layout = Layout((200, 200), 90, 4, 0, -0.3)
    intact, _ = render_string("composite", layout, {})
    torn, ground_truth = render_string("composite", layout, {0: "breakage"})
    assert ground_truth.labels.tolist() == ["insulator", "breakage"]
    x1, y1, x2, y2 = ground_truth.boxes[1].astype(int)
    is_changed = cv2.absdiff(torn, intact).max(2) > 60
    assert is_changed[y1:y2, x1:x2].sum() > 0.95 * is_changed.sum() > 0
    assert y2 - y1 == pytest.approx(100, abs=10)
