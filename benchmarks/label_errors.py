"""Measure how many injected label errors `evaluate --out` flags.

    python benchmarks/label_errors.py DATA PREDICTIONS [--split val]

PREDICTIONS is the predictions.json of `evaluate --out`. Each trial corrupts 5% of the split's
boxes in one way. Every class has the default threshold.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from insulens.core.boxes import compute_iou, compute_sizes
from insulens.data.io.loader import load_dataset
from insulens.data.sample import Sample
from insulens.evaluation.errors.analysis import analyze_errors
from insulens.evaluation.evaluator import Evaluator
from insulens.evaluation.predictions import ModelPredictions
from insulens.evaluation.split import Split

CORRUPTED_FRACTION, TRIAL_COUNT = 0.05, 20


def corrupt_sample(sample: Sample, kind: str, mask: np.ndarray, classes: list[str]) -> Sample:
    if kind == "deleted":
        return sample.select_boxes(~mask)
    if kind == "wrong class":
        next_labels = [classes[classes.index(label) - 1] for label in sample.labels]
        return replace(sample, labels=np.where(mask, np.array(next_labels, str), sample.labels))
    shifts = 0.6 * np.tile(compute_sizes(sample.boxes) * (1, 0), 2) * mask[:, None]
    return replace(sample, boxes=sample.boxes + shifts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--split", default="val")
    options = parser.parse_args()
    dataset, rng = load_dataset(options.data), np.random.default_rng(0)
    split = Split(dataset, options.split, dataset.get_split(options.split))
    predictions = ModelPredictions.from_coco_results(split, options.predictions)

    def find_flagged_boxes(samples: list[Sample]) -> list[tuple[Path, tuple]]:
        errors = analyze_errors(Evaluator(replace(split, samples=samples), predictions)).errors
        return [
            (error.sample.path, error.predicted_box or error.target_box)
            for error in errors
            if error.label_issue
        ]

    box_count = sum(len(sample.labels) for sample in split.samples)
    print(f"Unmodified: {len(find_flagged_boxes(split.samples))} flags for {box_count} boxes\n")
    print("| Label error | Injected | Flagged |\n|---|---|---|")
    for kind in "deleted", "wrong class", "shifted":
        is_flagged = []
        for _ in range(TRIAL_COUNT):
            pairs = [
                (sample, rng.random(len(sample.labels)) < CORRUPTED_FRACTION)
                for sample in split.samples
            ]
            flags = find_flagged_boxes(
                [
                    corrupt_sample(sample, kind, mask, list(dataset.classes))
                    for sample, mask in pairs
                ]
            )
            for sample, mask in pairs:
                boxes = np.reshape([box for path, box in flags if path == sample.path], (-1, 4))
                is_flagged += (compute_iou(sample.boxes[mask], boxes) >= 0.5).any(axis=1).tolist()
        print(f"| {kind} | {len(is_flagged)} | {np.mean(is_flagged):.0%} |")


if __name__ == "__main__":
    main()
