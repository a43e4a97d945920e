"""Measure fine-tuning on ranked, random and partly reviewed selections of new photos.

    python benchmarks/labelling_loop.py select DATA --start MODEL --out DIR
    python benchmarks/labelling_loop.py train DATA --start MODEL --out DIR [--device cuda --jobs 9]
    python benchmarks/labelling_loop.py score DATA --start MODEL --out DIR

MODEL is a directory with model.onnx and model.safetensors, trained without the photos whose names
start with --prefix. The pool is those photos of DATA's train split. Each seed has three runs:

    ranked    the top photos of `insulens data rank`, with DATA's labels
    random    a random draw from the pool, with DATA's labels
    reviewed  the same draw, inspected, and exported after a simulated review of only its defects

`select` writes DIR/selections.json, which is all that `train` needs from DIR, and counts
MODEL's errors in the ranked photos and in random ones. `score` evaluates
on the test photos with the same prefix.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from insulens import Detector
from insulens.core.boxes import compute_ioa
from insulens.core.model_card import ModelCard
from insulens.core.records import PhotoResult, convert_from_records
from insulens.data.dataset import Dataset
from insulens.data.io.loader import load_dataset
from insulens.data.io.writer import write_dataset
from insulens.data.sample import IGNORE_LABEL, Sample
from insulens.evaluation.errors.classification import classify_errors
from insulens.evaluation.evaluator import Evaluator
from insulens.evaluation.metrics.bootstrap import (
    compute_bootstrap_map,
    compute_confidence_interval,
    sample_bootstrap_weights,
)
from insulens.evaluation.predictions import ModelPredictions
from insulens.evaluation.split import Split
from insulens.system.parallel import map_parallel

METHODS = ("ranked", "random", "reviewed")
VALIDATION_PHOTO_COUNT = 8
"""Training requires a val split. It only sets the thresholds, which do not affect AP."""


def get_samples(dataset: Dataset, split: str, prefix: str) -> list[Sample]:
    return [sample for sample in dataset.get_split(split) if sample.path.name.startswith(prefix)]


def simulate_review(samples: list[Sample], detector: Detector, directory: Path) -> list[Sample]:
    """Inspect `samples`, correct the findings to their defect labels, and load the export."""
    from insulens import inspect
    from insulens.inspection.review.session import ReviewSession

    inspect([sample.path for sample in samples], directory / "inspection", model=detector)
    by_name = {sample.path.name: sample for sample in samples}
    with ReviewSession(directory / "inspection") as session:
        for photo in list(session.result.photos.values()):
            sample = by_name[photo.path]
            defects = sample.select_boxes(sample.labels != "insulator")
            is_missed = np.ones(len(defects.labels), bool)
            for finding in [session.result.findings[key] for key in photo.finding_ids]:
                overlaps = compute_ioa(np.array([finding.occurrences[0].box]), defects.boxes)[0]
                overlaps *= is_missed
                if overlaps.max(initial=0) < 0.3:
                    session.update_finding(finding.id, verdict="rejected")
                    continue
                index = overlaps.argmax()
                is_missed[index] = False
                label, box = str(defects.labels[index]), tuple(defects.boxes[index].tolist())
                session.update_finding(finding.id, verdict="confirmed", label=label)
                session.move_finding_box(finding.id, photo.id, box)
            for label, box in zip(defects.labels[is_missed], defects.boxes[is_missed], strict=True):
                session.add_annotation(photo.id, tuple(box.tolist()), str(label))
        session.export_dataset(directory / "export")
    return load_dataset(directory / "export").get_split("train")


def count_defect_errors(sample: Sample, result: PhotoResult, card: ModelCard) -> int:
    detections = convert_from_records(result.detections)
    image = classify_errors(sample, detections, card.get_classes_with_role("defect"))
    return int(image.is_missed.sum() + (image.kinds != "").sum())


def select_photos(dataset: Dataset, options: argparse.Namespace) -> None:
    from insulens.experiments.active_learning import collect_candidates, rank_candidates
    from insulens.media.discovery import find_inputs

    pool = {sample.path.name: sample for sample in get_samples(dataset, "train", options.prefix)}
    detector = Detector.load(options.start, thread_count=1)
    candidates = collect_candidates(detector, find_inputs(item.path for item in pool.values()))
    ranking = rank_candidates(candidates, detector.card)[: options.photos]
    selections = {}
    for seed in range(options.seeds):
        names = np.random.default_rng(seed).choice(list(pool), options.photos, replace=False)
        selections[f"ranked-{seed}"] = [pool[entry.candidate.result.path] for entry in ranking]
        selections[f"random-{seed}"] = random_samples = [pool[name] for name in names]
        with tempfile.TemporaryDirectory() as directory:
            selections[f"reviewed-{seed}"] = simulate_review(
                random_samples, detector, Path(directory)
            )
    content = {
        run: {item.path.name: [item.labels.tolist(), item.boxes.tolist()] for item in samples}
        for run, samples in selections.items()
    }
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "selections.json").write_text(json.dumps(content))
    error_counts = {
        item.result.path: count_defect_errors(pool[item.result.path], item.result, detector.card)
        for item in candidates
    }
    rng, values = np.random.default_rng(0), list(error_counts.values())
    totals = [rng.choice(values, options.photos, replace=False).sum() for _ in range(10_000)]
    low, high = np.percentile(totals, [2.5, 97.5])
    ranked_total = sum(error_counts[entry.candidate.result.path] for entry in ranking)
    print(f"Defect errors of MODEL in {options.photos} of {len(pool)} photos:")
    print(
        f"ranked {ranked_total}; random {np.mean(totals):.0f} (95% of draws: {low:g} to {high:g})"
    )


def train_models(dataset: Dataset, options: argparse.Namespace) -> None:
    pool = {sample.path.name: sample for sample in get_samples(dataset, "train", options.prefix)}
    validation_samples = get_samples(dataset, "val", options.prefix)[:VALIDATION_PHOTO_COUNT]
    selections = json.loads((options.out / "selections.json").read_text())

    def train_model(run: str) -> str:
        items = [("val", sample, None) for sample in validation_samples]
        for name, (label_list, box_list) in selections[run].items():
            labels, boxes = np.array(label_list, str), np.reshape(box_list, (-1, 4))
            flags = {"crowd": labels == IGNORE_LABEL, "difficult": np.zeros(len(labels), bool)}
            items.append(("train", replace(pool[name], boxes=boxes, labels=labels, **flags), None))
        write_dataset(options.out / "data" / run, dataset.classes, items)
        command = [sys.executable, "-m", "insulens", "train", options.out / "data" / run]
        command += ["--out", options.out / "runs" / run, "--start", options.start]
        command += ["--epochs", str(options.epochs), "--device", options.device]
        for setting in f"seed={run.partition('-')[2]}", "validations=1", *options.settings:
            command += ["--set", setting]
        result = subprocess.run(command, capture_output=True, text=True)
        return f"{run}: exit code {result.returncode}: {result.stderr.strip()[-300:]}"

    runs = [f"{method}-{seed}" for seed in range(options.seeds) for method in METHODS]
    for line in map_parallel(train_model, runs, options.jobs):
        print(line, flush=True)


def score_models(dataset: Dataset, options: argparse.Namespace) -> None:
    split = Split(dataset, "test", get_samples(dataset, "test", options.prefix))
    weights = sample_bootstrap_weights(split.samples)

    def score_model(path: Path) -> tuple[float, np.ndarray]:
        predictions = ModelPredictions.from_detector(split, Detector.load(path, thread_count=1))
        evaluator = Evaluator(split, predictions, (), weights)
        bootstrap_map = compute_bootstrap_map(evaluator.bootstrap_ap, evaluator.defect_classes)
        return 100 * evaluator.compute_evaluation().defects.map50, 100 * bootstrap_map[:, 0]

    print(f"Defect mAP50 on {len(split.samples)} test photos\n")
    print("| Labels | Seeds | Mean | 95% interval |\n|---|---|---|---|")
    bootstrap_means = {}
    for method in "start", *METHODS:
        paths = sorted(options.out.glob(f"runs/{method}-*/model.onnx"))
        scores, bootstrap_maps = zip(
            *map(score_model, [options.start] if method == "start" else paths), strict=True
        )
        bootstrap_means[method] = np.mean(bootstrap_maps, axis=0)
        low, high = compute_confidence_interval(bootstrap_means[method])
        seeds = ", ".join(f"{score:.1f}" for score in scores)
        print(f"| {method} | {seeds} | {np.mean(scores):.1f} | {low:.1f} to {high:.1f} |")
    for first, second in ("ranked", "random"), ("reviewed", "start"), ("reviewed", "random"):
        low, high = compute_confidence_interval(bootstrap_means[first] - bootstrap_means[second])
        print(f"\n{first} minus {second}, paired 95% interval: {low:.1f} to {high:.1f}")


def main() -> None:
    stages = {"select": select_photos, "train": train_models, "score": score_models}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stage", choices=stages)
    parser.add_argument("data")
    parser.add_argument("--start", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--prefix", default="grid_")
    parser.add_argument("--photos", type=int, default=60, help="selected for each run")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=20, help="the training budget")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="concurrent training processes")
    parser.add_argument("--set", dest="settings", action="append", default=[])
    options = parser.parse_args()
    stages[options.stage](load_dataset(options.data), options)


if __name__ == "__main__":
    main()
