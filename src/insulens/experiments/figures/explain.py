"""Grad-CAM visualizations of the detections of one or more models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from insulens.core.boxes import (
    Floats,
    Image,
    build_boxes_from_centers,
    compute_centers,
    compute_ioa,
    compute_sizes,
    convert_to_rect,
)
from insulens.core.detections import Detections
from insulens.core.drawing import draw_boxes
from insulens.core.model_card import validate_class_names
from insulens.core.view import Frame, View
from insulens.experiments.display_names import build_display_names
from insulens.experiments.figures.gradcam import Heatmap, compute_grad_cam
from insulens.experiments.figures.image_grids import (
    ImageGrid,
    generate_weather_frames,
    write_image_grids,
)
from insulens.nn.network import Network
from insulens.nn.torch_backend import TorchBackend
from insulens.nn.weights import load_model
from insulens.runtime.detector import Detector
from insulens.runtime.modes import MAX_ZOOMED_STRINGS

_CELL_LONG_SIDE = 560
"""In pixels."""
_MAX_CLOSEUP_COUNT = 2
_MAX_OPACITY = 0.7
"""The overlay's opacity at a heatmap value of 1. It is transparent at 0."""


@dataclass(frozen=True, eq=False)
class Explanation:
    """The detections of one model in `frame`, and their heatmaps."""

    frame: Frame
    detections: Detections
    heatmaps: list[Heatmap]
    string_boxes: Floats
    """N×4 insulator strings, in descending order of their highest defect score."""

    def render_overlay(self, view: View) -> Image:
        """Render `view` of the photo with the heatmaps and the detections on top."""
        values = np.zeros(view.canvas[::-1], np.float32)
        for heatmap in self.heatmaps:
            matrix = (view.matrix @ np.linalg.inv(heatmap.view.matrix))[:2]
            # In OpenCV, integer coordinates are pixel centers, not pixel corners.
            matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5
            values = np.maximum(values, cv2.warpAffine(heatmap.values, matrix, view.canvas))
        colors = cv2.applyColorMap((255 * values).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
        opacity = _MAX_OPACITY * np.sqrt(values)[..., None]
        image = (view.render(self.frame) * (1 - opacity) + colors * opacity).astype(np.uint8)
        is_visible = compute_ioa(self.detections.boxes, np.array([view.source]))[:, 0] > 0.5
        detections = self.detections[is_visible]
        return draw_boxes(image, detections.with_boxes(view.to_canvas(detections.boxes)))


@dataclass(frozen=True, eq=False)
class Explainer:
    """A callable that runs `detector` on a frame and computes Grad-CAM for its detections."""

    network: Network
    detector: Detector
    classes: Sequence[str]
    """The classes whose detections are explained."""
    min_score: float | None = None

    @classmethod
    def from_path(
        cls, path: Path, mode: str | None, classes: Sequence[str], min_score: float | None
    ) -> Self:
        """Load the safetensors model at `path`. If `classes` is empty, all are explained."""
        network, card = load_model(path)
        validate_class_names(classes, card.classes, path)
        detector = Detector(TorchBackend(network, card), mode)
        return cls(network, detector, classes or card.classes, min_score)

    def __call__(self, frame: Frame) -> Explanation:
        card, result = self.detector.card, self.detector.run_inference(frame)
        detections = self.detector.filter_by_threshold(result.detections, self.min_score)
        detections = detections[detections.get_label_mask(self.classes)]

        compute_heatmap = partial(compute_grad_cam, self.network, card.classes, frame)
        heatmaps = [
            compute_heatmap(view, detections)
            for view in result.detail_views
            if compute_ioa(detections.boxes, np.array([view.source])).any()
        ]
        # An overview explains only the detections that no detail view explains.
        explained_indices = [index for heatmap in heatmaps for index in heatmap.detection_indices]
        remaining_indices = np.setdiff1d(range(len(detections)), explained_indices)
        for view in result.overviews:
            if len(remaining_indices):
                heatmaps.append(compute_heatmap(view, detections[remaining_indices]))
                remaining_indices = np.delete(remaining_indices, heatmaps[-1].detection_indices)

        regions = result.insulator_regions[:MAX_ZOOMED_STRINGS]
        string_boxes = np.reshape([region.box for region in regions], (-1, 4))
        defects = detections[detections.get_label_mask(card.get_classes_with_role("defect"))]
        contains_defect = (compute_ioa(defects.boxes, string_boxes) > 0.5).T
        max_defect_scores = (contains_defect * defects.scores).max(axis=1, initial=0)
        order = np.argsort(-max_defect_scores, kind="stable")
        return Explanation(frame, detections, heatmaps, string_boxes[order])


def write_explanations(
    inputs: Sequence[Path],
    output_directory: Path,
    model_paths: Sequence[Path] = (Path("bundled"),),
    *,
    include_weather: bool = False,
    classes: Sequence[str] = (),
    mode: str | None = None,
    min_score: float | None = None,
) -> Iterator[Path | None]:
    """Write a Grad-CAM grid for each photo, as the returned iterator is consumed.

    Args:
        inputs: Photos or directories.
        output_directory: Receives `{photo name}-gradcam.png`.
        model_paths: Safetensors files, training directories or "bundled".
        include_weather: Also explain each photo under each simulated weather condition.
        classes: The classes to explain. If empty, all classes are explained.
        mode: The inference mode; None selects the mode in each model card.
        min_score: The score threshold; None uses the per-class thresholds in each model card.

    Returns:
        The iterator of `write_image_grids`.
    """
    explainers = {
        name: Explainer.from_path(path, mode, classes, min_score)
        for name, path in zip(build_display_names(model_paths), model_paths, strict=True)
    }
    build_grid = partial(build_gradcam_grid, explainers, include_weather)
    return write_image_grids(inputs, output_directory, "gradcam", build_grid, command="explain")


def build_gradcam_grid(
    explainers: Mapping[str, Explainer], include_weather: bool, frame: Frame, file_name: str
) -> ImageGrid:
    """Return the overlays of `explainers`, in the layout of `build_detections_grid`.

    The layout is repeated for a close-up of each insulator string that is small in the photo.
    """
    views: list[View] = []
    # For each model and weather condition, one cell per view.
    cells_by_model: dict[str, ImageGrid] = {name: [] for name in explainers}
    frames = generate_weather_frames(frame, file_name) if include_weather else [("clear", frame)]
    for weather, weather_frame in frames:
        explanations = {name: explainer(weather_frame) for name, explainer in explainers.items()}
        if not views:
            all_boxes = (explanation.string_boxes for explanation in explanations.values())
            views = _select_views(frame, max(all_boxes, key=len))
        for name, explanation in explanations.items():
            title = f"{name}, {weather}" if include_weather else name
            title += "" if len(explanation.detections) else ": no detections"
            cells = [(title, explanation.render_overlay(view)) for view in views]
            cells_by_model[name].append(cells)
    rows = list(cells_by_model.values())
    if not include_weather:
        rows = [[cells for (cells,) in rows]]
    return [[cells[index] for cells in row] for index in range(len(views)) for row in rows]


def _select_views(frame: Frame, string_boxes: Floats) -> list[View]:
    """Return a view of the full photo, then close-ups of `string_boxes` on the same canvas size."""
    photo_size = np.array([frame.width, frame.height], float)
    canvas_size = np.maximum(photo_size * _CELL_LONG_SIDE / photo_size.max(), 1)
    width, height = canvas_size.round().astype(int).tolist()
    sources = [frame.rect]
    for box in string_boxes:
        size = photo_size * 1.3 * (compute_sizes(box) / photo_size).max()
        is_small = size[0] < 0.6 * photo_size[0]
        is_in_closeup = (compute_ioa(box[None], np.array(sources))[0, 1:] > 0.9).any()
        if is_small and not is_in_closeup and len(sources) <= _MAX_CLOSEUP_COUNT:
            center = compute_centers(box).clip(size / 2, photo_size - size / 2)
            sources.append(convert_to_rect(build_boxes_from_centers(center, size)))
    return [View(source, (0, 0, width, height), (width, height)) for source in sources]
