import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from insulens.config.spec import ModelSpec
from insulens.core.boxes import convert_to_rect
from insulens.core.detections import Detections
from insulens.core.view import Frame, View
from insulens.data.scenes import draw_scene
from insulens.experiments.figures.explain import Explainer, Explanation, build_gradcam_grid
from insulens.experiments.figures.gradcam import Heatmap, compute_grad_cam
from insulens.nn.head import decode_boxes
from insulens.nn.network import normalize_canvases
from insulens.nn.weights import save_model
from insulens.system.errors import InsulensError
from tests.evaluation.fakes import run_command
from tests.nn.factories import CLASSES, build_model_card, build_random_network, generate_image


def test_heatmap_equals_reference_grad_cam():
    network, frame = (
        build_random_network(ModelSpec(attention="csram")),
        Frame.from_pixels(generate_image(128, 192)),
    )
    view = View(frame.rect, (0, 0, 96, 64), (96, 64), flip=True)
    for branch in network.head.box_branches:
        branch[-1].bias.data = -2 * torch.arange(16.0).repeat(4)
    maps = []
    hook = network.head.register_forward_pre_hook(lambda _, inputs: maps.extend(inputs[0]))
    bins, logits, anchors, strides, _ = network(
        normalize_canvases(torch.tensor(view.render(frame))[None])
    )
    hook.remove()
    anchor_indices, labels = [30, 105], [1, 3]
    expected = 0
    for x, gradient in zip(
        maps, torch.autograd.grad(logits[0, anchor_indices, labels].sum(), maps), strict=True
    ):
        level = torch.einsum("c,chw->hw", gradient[0].mean((1, 2)), x[0].detach()).relu()
        expected += F.interpolate(level[None, None], (64, 96), mode="bilinear")[0, 0]

    boxes = view.to_source(decode_boxes(bins, anchors, strides)[0, anchor_indices].detach().numpy())
    detections = Detections.from_columns(
        [*boxes, [500, 0, 600, 50]], [*(CLASSES[i] for i in labels), "insulator"]
    )
    heatmap = compute_grad_cam(network, CLASSES, frame, view, detections)
    assert heatmap.detection_indices == [0, 1]
    np.testing.assert_allclose(heatmap.values, expected / expected.max(), atol=1e-4)


def test_flipped_view_heatmap_maps_to_photo_coordinates():
    frame, values = (
        Frame.from_pixels(np.zeros((200, 400, 3), np.uint8)),
        np.zeros((64, 64), np.float32),
    )
    values[:32, :32] = 1
    zoom = View((200, 40, 328, 168), (0, 0, 64, 64), (64, 64), flip=True)
    explanation = Explanation(
        frame, Detections.from_columns(), [Heatmap(zoom, values, [])], np.empty((0, 4))
    )
    rows, columns = np.nonzero(
        explanation.render_overlay(View.fit(frame.rect, 0.5, (200, 100))).any(2)
    )
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (132, 20, 163, 51)


@pytest.fixture(scope="module")
def scene():
    return draw_scene(np.random.default_rng(1), (320, 240), style="easy")


def test_zoom_heatmap_peaks_on_insulator_string(scene):
    frame = Frame.from_pixels(scene.image)
    explanation = Explainer.from_path("bundled", "zoom", (), 0.15)(frame)
    zoom_heatmaps = [
        heatmap
        for heatmap in explanation.heatmaps
        if heatmap.view.source != frame.rect and heatmap.detection_indices
    ]
    assert zoom_heatmaps and {heatmap.view.flip for heatmap in zoom_heatmaps} == {False, True}
    x1, y1, x2, y2 = convert_to_rect(scene.truth.boxes[scene.truth.labels == "insulator"][0])
    for heatmap in zoom_heatmaps:
        y, x = np.unravel_index(heatmap.values.argmax(), heatmap.values.shape)
        x, y = heatmap.view.to_source(np.array([x, y, x, y]))[:2]
        assert x1 - 8 < x < x2 + 8 and y1 - 8 < y < y2 + 8


@pytest.mark.parametrize("mode", ["zoom", "whole", "tiles"])
def test_heatmaps_use_only_inference_views(scene, mode):
    frame, explainer = (
        Frame.from_pixels(scene.image),
        Explainer.from_path("bundled", mode, (), 0.15),
    )
    inference_result, explanation = explainer.detector.run_inference(frame), explainer(frame)
    views = {heatmap.view for heatmap in explanation.heatmaps}
    assert views and views <= {*inference_result.overviews, *inference_result.detail_views}


def test_grid_has_row_per_model_and_closeup():
    def build_explainer(strings):
        return lambda frame: Explanation(
            frame, Detections.from_columns(), [], np.reshape(strings, (-1, 4))
        )

    models = {"a": build_explainer([]), "b": build_explainer([[10, 10, 40, 20], [12, 11, 38, 19]])}
    grid = build_gradcam_grid(models, True, Frame.from_pixels(generate_image(96, 192)), "photo.jpg")
    assert [[title for title, _ in row] for row in grid] == 2 * [
        [f"{name}, {kind}: no detections" for kind in ("clear", "rain", "snow", "fog", "low_light")]
        for name in "ab"
    ]
    assert grid[0][4][1].mean() < 0.6 * grid[0][0][1].mean()
    assert not np.array_equal(grid[0][0][1], grid[2][0][1])


def test_explain_command_compares_models_and_logs_unreadable_photo(scene, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.fromarray(scene.image).save(tmp_path / "photos" / "good.png")
    (tmp_path / "photos" / "bad.jpg").write_bytes(b"not an image")
    network = build_random_network(ModelSpec())
    save_model(network, build_model_card(network), tmp_path / "random.safetensors")
    models = ["--model", "bundled", "--model", str(tmp_path / "random.safetensors")]
    arguments = ["explain", str(tmp_path / "photos"), "--out", str(tmp_path / "out"), *models]
    result = run_command(*arguments)
    assert result.exit_code == 1 and "bad.jpg" in result.stderr
    with Image.open(result.stdout.strip()) as grid:
        assert 2 * 560 < grid.width < 3 * 560


def test_unknown_class_is_rejected():
    with pytest.raises(InsulensError, match="unknown class 'rust'"):
        Explainer.from_path("bundled", None, ["rust"], None)
