"""Factories for samples and predictions without pixels, and the pycocotools oracle."""

import contextlib
import io
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from insulens.core.detections import Detections
from insulens.data.sample import Sample

CLASSES = ("insulator", "breakage", "flashover")


def build_sample(boxes=(), labels=(), crowd=None, difficult=None, group="", path="photo.jpg"):
    ground_truth = Detections.from_columns(boxes, labels)
    crowd, difficult = (
        np.zeros(len(ground_truth), bool) if flags is None else np.array(flags, bool)
        for flags in (crowd, difficult)
    )
    return Sample(
        Path(path), 640, 640, ground_truth.boxes, ground_truth.labels, crowd, difficult, group
    )


def generate_random_case(rng, photos, max_extra_count=30, step=8.0, digits=1):
    """Use a coarse grid and rounded scores, so that IoUs, areas and scores all tie."""

    def sample_boxes(count):
        corner = rng.integers(0, 6, (count, 2))
        return np.hstack([corner, corner + rng.choice([2, 3, 4, 8, 12, 14], (count, 2))]) * step

    samples, predictions = [], []
    for _ in range(photos):
        count, extra = rng.integers(0, 9), rng.integers(0, max_extra_count)
        ground_truth = build_sample(
            sample_boxes(count), rng.choice(CLASSES, count), rng.random(count) < 0.15
        )
        near = rng.integers(0, max(count, 1), 2 * count)
        moved = ground_truth.boxes[near] + rng.integers(0, 2, (len(near), 4)) * step
        labels = [*ground_truth.labels[near], *rng.choice(CLASSES, extra)]
        scores = rng.random(len(labels)).round(digits)
        samples.append(ground_truth)
        predictions.append(
            Detections.from_columns(np.vstack([moved, sample_boxes(extra)]), labels, scores)
        )
    return samples, predictions


def build_coco_evaluator(samples, predictions, classes=CLASSES):
    def iter_rows(image, boxes, labels, key, values):
        for (x1, y1, x2, y2), label, value in zip(boxes.tolist(), labels, values, strict=True):
            box, area = [x1, y1, x2 - x1, y2 - y1], (x2 - x1) * (y2 - y1)
            category = classes.index(label)
            yield {
                "image_id": image,
                "category_id": category,
                "bbox": box,
                "area": area,
                key: value,
            }

    def build_index(annotations):
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(samples))],
            "categories": [{"id": category} for category in range(len(classes))],
            "annotations": [{"id": n, **row} for n, row in enumerate(annotations, 1)],
        }
        coco.createIndex()
        return coco

    ground_truth = [
        r
        for n, s in enumerate(samples)
        for r in iter_rows(n, s.boxes, s.labels, "iscrowd", s.crowd)
    ]
    detections = [
        r
        for n, p in enumerate(predictions)
        for r in iter_rows(n, p.boxes, p.labels, "score", p.scores)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        return COCOeval(build_index(ground_truth), build_index(detections), "bbox")


def compute_coco_ap(evaluator):
    """Return AP as classes × area ranges × IoU thresholds, NaN where undefined."""
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator.evaluate()
        evaluator.accumulate()
    ap = evaluator.eval["precision"][..., -1].mean(axis=1).transpose(1, 2, 0)
    return np.where(ap < 0, np.nan, ap)
