import numpy as np
import pytest

from insulens.core.detections import Detections
from insulens.core.view import Frame
from insulens.runtime.detector import Detector
from insulens.runtime.refinement import MAX_CROP_COUNT, refine_defects
from tests.runtime.test_modes import BlobBackend, assert_boxes, render_image

STRING, DEFECT = (100, 400, 1300, 470), (600, 420, 630, 450)


def refine(image, boxes, scores):
    refiner = BlobBackend()
    candidates = Detections.from_columns(boxes, ["breakage"] * len(boxes), scores)
    frame, string_boxes = Frame.from_pixels(image), np.array([STRING], float)
    return refine_defects(refiner, frame, candidates, string_boxes, refiner.card), refiner


def test_refiner_raises_confirmed_candidate_and_lowers_rejected_one():
    image = render_image([STRING], [DEFECT])
    refined, _ = refine(image, [(602, 422, 632, 452), (1000, 420, 1030, 450)], [0.1, 0.6])
    confirmed, rejected = refined.sort_by_score().scores
    assert 0.5 < confirmed < 0.9 and 0 < rejected < 0.3
    assert_boxes(refined[refined.scores > 0.5], "breakage", [DEFECT], tolerance=1.5)


@pytest.mark.parametrize("box", [(0, 0, 20, 20), (1380, 880, 1400, 900), (400, 250, 800, 650)])
def test_defect_at_photo_border_or_of_any_size_gives_one_box(box):
    refined, _ = refine(render_image([], [box]), [box], [0.3])
    assert_boxes(refined, "breakage", [box], tolerance=6)
    assert refined.scores[0] > 0.6


def test_refiner_does_not_run_without_candidate():
    refined, refiner = refine(render_image([STRING], [DEFECT]), [DEFECT], [0.002])
    assert refiner.pixel_count == 0
    assert len(refined) == 1


def test_candidates_beyond_crop_limit_keep_their_scores():
    boxes = [(x, y, x + 20, y + 20) for x in range(50, 1400, 300) for y in (50, 250, 650, 850)]
    refined, _ = refine(render_image(), boxes, np.linspace(0.9, 0.8, len(boxes)))
    assert len(refined) == len(boxes)
    assert (refined.scores >= 0.8).sum() == len(boxes) - MAX_CROP_COUNT


@pytest.mark.parametrize(("mode", "is_refined"), [("zoom", 1), ("tiles", 1), ("whole", 0)])
def test_detector_runs_refiner_except_in_whole_mode(mode, is_refined):
    backend = BlobBackend()
    backend.refiner = BlobBackend()
    detections = Detector(backend, mode)(render_image([STRING], [DEFECT]))
    assert_boxes(detections, "breakage", [DEFECT], tolerance=5)
    assert (backend.refiner.pixel_count > 0) == is_refined
