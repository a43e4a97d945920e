"""Time `evaluate`'s scoring against pycocotools' on the same generated predictions.

    python benchmarks/scoring.py [--photos 10000]

Each side starts from the same COCO results file, with the labels already loaded.
"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from insulens.core.boxes import compute_areas, compute_sizes
from insulens.core.detections import Detections
from insulens.data.dataset import Dataset
from insulens.data.sample import Sample
from insulens.evaluation.coco_results import write_coco_results
from insulens.evaluation.evaluator import Evaluator
from insulens.evaluation.metrics.bootstrap import sample_bootstrap_weights
from insulens.evaluation.predictions import ModelPredictions
from insulens.evaluation.split import Split

CLASSES = ("insulator", "breakage", "flashover", "string_drop")
MIN_SPEEDUP = 2


def generate_predictions(photos: int, false_positive_count: int) -> tuple[Split, list[Detections]]:
    """Generate about 3 targets per photo, two detections near each, and false positives."""
    rng = np.random.default_rng(0)

    def sample_boxes(count: int) -> np.ndarray:
        corners = rng.uniform(0, 900, (count, 2))
        return np.hstack([corners, corners + np.exp(rng.uniform(2.5, 5.5, (count, 2)))])

    samples, predictions = [], []
    for number in range(photos):
        count = rng.poisson(3)
        target_boxes, labels, unset_flags = (
            sample_boxes(count),
            rng.choice(CLASSES, count),
            np.zeros(count, bool),
        )
        path = Path(f"{number}.jpg")
        samples.append(
            Sample(
                path, 1280, 1280, target_boxes, labels, unset_flags, unset_flags, image_id=number
            )
        )
        near = np.repeat(target_boxes, 2, axis=0)
        near += rng.normal(0, 0.07, near.shape) * np.tile(compute_sizes(near), 2)
        scores = np.r_[rng.random(2 * count), rng.random(false_positive_count) ** 6].round(4)
        names = [*np.repeat(labels, 2), *rng.choice(CLASSES, false_positive_count)]
        predictions.append(
            Detections.from_columns(
                np.vstack([near, sample_boxes(false_positive_count)]).round(1), names, scores
            )
        )
    return Split(Dataset(Path(), CLASSES, {"val": samples}), "val", samples), predictions


def as_coco(split: Split) -> COCO:
    rows = [
        {"image_id": s.image_id, "category_id": CLASSES.index(label) + 1, "iscrowd": 0}
        | {"bbox": [*box[:2], *compute_sizes(box)], "area": float(compute_areas(box))}
        for s in split.samples
        for box, label in zip(s.boxes, s.labels, strict=True)
    ]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": sample.image_id} for sample in split.samples],
        "categories": [{"id": number} for number in range(1, len(CLASSES) + 1)],
        "annotations": [{"id": number, **row} for number, row in enumerate(rows, 1)],
    }
    coco.createIndex()
    return coco


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=10_000)
    parser.add_argument(
        "--false-positives", type=int, default=30, help="false detections in each photo"
    )
    options = parser.parse_args()
    split, predictions = generate_predictions(options.photos, options.false_positives)
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        results = Path(directory, "predictions.json")
        write_coco_results(results, split, predictions)
        ground_truth = as_coco(split)

        start = time.process_time()
        evaluation = Evaluator(
            split, ModelPredictions.from_coco_results(split, results)
        ).compute_evaluation()
        base_seconds = time.process_time() - start

        start = time.process_time()
        Evaluator(
            split,
            ModelPredictions.from_coco_results(split, results),
            (),
            sample_bootstrap_weights(split.samples),
        ).compute_evaluation()
        interval_seconds = time.process_time() - start

        start = time.process_time()
        peer = COCOeval(ground_truth, ground_truth.loadRes(str(results)), "bbox")
        peer.evaluate()
        peer.accumulate()
        peer.summarize()
        peer_seconds = time.process_time() - start

    metrics = [
        evaluation.map50_95,
        evaluation.map50,
        *(size.map50_95 for size in evaluation.sizes.values()),
    ]
    max_difference = np.abs(np.array(metrics) - peer.stats[[0, 1, 3, 4, 5]]).max()
    print(f"{options.photos} photos, {sum(map(len, predictions))} detections; CPU seconds")
    print(f"pycocotools     {peer_seconds:6.2f}")
    print(f"insulens        {base_seconds:6.2f}  {peer_seconds / base_seconds:.1f}×")
    print(f"with intervals  {interval_seconds:6.2f}  {peer_seconds / interval_seconds:.1f}×")
    print(f"max AP error    {max_difference:.1e}")
    if max_difference > 1e-6 or peer_seconds < MIN_SPEEDUP * interval_seconds:
        raise SystemExit(f"expected equal scores at {MIN_SPEEDUP} times the speed")


if __name__ == "__main__":
    main()
