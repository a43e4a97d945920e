"""Both papers' ablation and comparison tables, with all rows of a seed trained together.

    python benchmarks/paper_tables.py train DATA DIR --seed N [--rows ROW...] [--set KEY=VALUE]...
    python benchmarks/paper_tables.py score DATA DIR
    python benchmarks/paper_tables.py report DIR...

The recipes are those of `insulens study` with `SETTINGS`. The rows of a seed get identical batches,
so each batch is prepared once, and with `--set minutes=M` all rows take the same number of steps.
Their steps overlap, on CUDA streams or on one CPU core each. `score` evaluates the new runs on the
CPU, and `report` prints the table. `benchmarks/paper_scores` has the scores of the published runs.
"""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path

import cv2
import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from insulens.config.presets import build_recipe
from insulens.core.detections import MIN_SCORE
from insulens.data.augmentation.batches import BatchDataset, BatchSpec
from insulens.data.io.loader import load_dataset
from insulens.evaluation.coco_results import write_coco_results
from insulens.evaluation.evaluator import Evaluator
from insulens.evaluation.metrics.bootstrap import (
    compute_bootstrap_map,
    compute_confidence_interval,
    sample_bootstrap_weights,
)
from insulens.evaluation.predictions import ModelPredictions
from insulens.evaluation.split import Split
from insulens.experiments.studies.definitions import ROW_SPECS, STUDIES
from insulens.experiments.studies.results import aggregate_seeds
from insulens.export.to_onnx import write_onnx
from insulens.nn.cdgc import set_temperature
from insulens.nn.network import Network
from insulens.nn.weights import load_model, save_model
from insulens.runtime.detector import Detector
from insulens.system.parallel import get_cpu_count, map_parallel, map_processes
from insulens.training.distributed import configure_allocator
from insulens.training.initialization import initialize_weights
from insulens.training.scheduler import TrainingScheduler
from insulens.training.train import build_initial_card
from insulens.training.train_step import TrainStep

SETTINGS = {
    "views.kind": "closeups",
    "epochs": 28,
    "size": 192,
    "thickness": 0.4,
    "overviews": 0.3,
    "levelled": 1,
    "saturation": 0.3,
    "value": 0.2,
    "head_prior": "small",
    "class_gain": 1.5,
    "optimiser": "muon",
    "rate": 0.005,
    "curve": "linear",
    "momentum": 0.9,
    "decay": 0.05,
    "warmup_epochs": 0.5,
    "ema": 0.998,
    "batch": 16,
    "nominal_batch": 16,
    "keep": "last",
}
BASELINE_KEYS = {
    **dict.fromkeys([*STUDIES["lid-ablation"].row_labels, "yolo11s"], "yolo11n"),
    **dict.fromkeys(STUDIES["csram-ablation"].row_labels, "yolov8n"),
}
"""The row that each row is compared with."""
ROW_KEYS = list(BASELINE_KEYS)
LID_CHANGES = ("cdgc", "lseam", "nwd-mpdiou")
MODEL_LABELLED_PREFIXES = ("glass_", "tower_")
SCORES_FILENAME = "scores.json"


class RunScores(msgspec.Struct):
    """The scores of one run on `test`, as fractions."""

    map50: float
    map50_95: float
    ap50_by_class: dict[str, float]
    bootstrap_map50: list[float]
    """The resampled photos are the same in every run, so differences are paired."""


def train_rows(
    data: Path, directory: Path, row_keys: list[str], settings: dict, worker_count: int
) -> None:
    """Train `row_keys` with `settings`, and write `directory/ROW/seed-N/model.safetensors`."""
    dataset = load_dataset(data)
    samples = [
        sample
        for sample in dataset.get_split("train")
        if not sample.path.name.startswith(MODEL_LABELLED_PREFIXES)
    ]
    recipes = {
        key: build_recipe(ROW_SPECS[key].preset, ROW_SPECS[key].settings | settings)
        for key in row_keys
    }
    recipe = recipes[row_keys[0]]
    seed, batch_size = recipe.seed, recipe.schedule.batch_size
    cards = {key: build_initial_card(recipes[key], key, dataset) for key in row_keys}
    batches = BatchDataset(samples, cards[row_keys[0]].roles, recipe.augmentation, seed, 2**33)
    batches.fill_cache(worker_count)
    specs = (BatchSpec(index, batch_size) for index in itertools.count(0, batch_size))
    is_cuda = torch.cuda.is_available()
    # `iter` forks the workers now, so that they render while the networks are built.
    loader = iter(
        DataLoader(
            batches,
            None,
            sampler=specs,
            num_workers=worker_count,
            pin_memory=is_cuda,
            multiprocessing_context="fork",
        )
    )

    device, steps = torch.device("cuda" if is_cuda else "cpu"), {}
    runtime = torch.get_device_module(device)
    for key in row_keys:
        torch.manual_seed(seed)
        network = Network(recipes[key].model, len(dataset.classes))
        initialize_weights(network, dataset.classes, recipes[key], None)
        steps[key] = TrainStep(network, recipes[key], False, device)
        steps[key].freeze_backbone(False)
    # Streams come from a pool of 32 per priority, and the graphs' streams must remain distinct.
    streams = {key: runtime.Stream(priority=-1) for key in row_keys}
    scheduler = TrainingScheduler(recipe, len(samples), has_pretrained_backbone=False)

    def run_step(key: str, batch: list[Tensor], step_number: int, progress: float) -> Tensor:
        step, sample_count = steps[key], step_number * batch_size
        streams[key].wait_stream(runtime.current_stream())
        for tensor in batch if is_cuda else ():
            tensor.record_stream(streams[key])
        with runtime.stream(streams[key]):
            if recipes[key].model.bottleneck != "plain":
                annealing = scheduler.get_annealing_progress(sample_count, progress)
                set_temperature(step.network, annealing)
            loss_terms = step.accumulate_gradients(*batch)
            warmup = scheduler.get_warmup_progress(sample_count, progress)
            step.apply_gradients(step_number, scheduler.get_lr_factor(progress), warmup)
        return loss_terms

    # The largest networks start first, so that the threads finish a step together.
    keys = sorted(row_keys, key=lambda key: -sum(map(torch.numel, steps[key].network.parameters())))
    print("step epochs minutes", *keys)
    map_rows, progress, start_time = map if is_cuda else map_parallel, 0.0, time.monotonic()
    for step_number, host_batch in enumerate(loader, 1):
        batch = [tensor.to(device, non_blocking=True) for tensor in host_batch]
        run_row = partial(run_step, batch=batch, step_number=step_number, progress=progress)
        losses = list(map_rows(run_row, keys))
        sample_count, seconds = step_number * batch_size, time.monotonic() - start_time
        progress = scheduler.get_progress(sample_count, seconds)
        if step_number % 100 == 0 or step_number == 10 or progress >= 1:
            runtime.synchronize()
            values = sample_count / len(samples), seconds / 60, *(terms.sum() for terms in losses)
            print(step_number, *(f"{value:.2f}" for value in values), flush=True)
        if progress >= 1:
            break
    for key, step in steps.items():
        run_directory = directory / key / f"seed-{seed}"
        run_directory.mkdir(parents=True, exist_ok=True)
        save_model(step.ema.network.cpu(), cards[key], run_directory / "model.safetensors")


def predict_run(data: Path, weights_path: Path) -> None:
    """Export `weights_path`, and write its detections on `test` to `test.json` beside it."""
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    onnx_path = weights_path.with_suffix(".onnx")
    write_onnx(*load_model(weights_path), onnx_path)
    detector = Detector.load(onnx_path, thread_count=1)
    split = Split.from_dataset(load_dataset(data), "test")
    detections = [detector(sample.path, MIN_SCORE) for sample in split.samples]
    write_coco_results(weights_path.with_name("test.json"), split, detections)


def write_scores(split: Split, results_path: Path) -> None:
    predictions = ModelPredictions.from_coco_results(split, results_path)
    weights = sample_bootstrap_weights(split.samples)
    evaluator = Evaluator(split, predictions, (), weights)
    evaluation = evaluator.compute_evaluation()
    bootstrap_map = compute_bootstrap_map(evaluator.bootstrap_ap, split.dataset.classes)
    scores = RunScores(
        evaluation.map50,
        evaluation.map50_95,
        {name: metrics.map50 for name, metrics in evaluation.classes.items()},
        bootstrap_map[:, 0].round(4).tolist(),
    )
    results_path.with_name(SCORES_FILENAME).write_bytes(msgspec.json.encode(scores))


def score_runs(data: Path, directory: Path, worker_count: int) -> None:
    paths = directory.glob("*/seed-*/model.safetensors")
    pending_paths = [path for path in paths if not path.with_name("test.json").exists()]
    map_processes(partial(predict_run, data), pending_paths, worker_count)
    # Constructing `RunScores` raises TypeError in a worker process, so the parent does it.
    split = Split.from_dataset(load_dataset(data), "test")
    for path in directory.glob("*/seed-*/test.json"):
        if not path.with_name(SCORES_FILENAME).exists():
            write_scores(split, path)


def read_scores(directories: list[Path], key: str) -> list[RunScores]:
    """Return the scores of each seed of the row `key`. A later directory overrides a seed."""
    paths = {
        path.parent.name: path
        for directory in directories
        for path in sorted(directory.glob(f"{key}/seed-*/{SCORES_FILENAME}"))
    }
    return [msgspec.json.decode(path.read_bytes(), type=RunScores) for path in paths.values()]


def print_table(directories: list[Path]) -> None:
    """Print each row's scores, and its gain with a bootstrap interval over photos and seeds."""
    runs_by_key = {key: runs for key in ROW_KEYS if (runs := read_scores(directories, key))}
    if not runs_by_key:
        raise SystemExit(f"no directory contains ROW/seed-N/{SCORES_FILENAME}: run `score` first")
    classes = list(next(iter(runs_by_key.values()))[0].ap50_by_class)
    rng, scores = np.random.default_rng(0), {}
    print("| Row | Seeds | mAP50 | Gain | mAP50-95 |", " | ".join(classes), "|")
    print("|---" * (5 + len(classes)) + "|")
    for key, runs in runs_by_key.items():
        maps = np.array([run.bootstrap_map50 for run in runs])
        resampled = np.take_along_axis(maps, rng.integers(len(maps), size=maps.shape), 0).mean(0)
        scores[key] = 100 * np.array([np.mean([run.map50 for run in runs]), *resampled])
        columns = [[run.map50 for run in runs], [run.map50_95 for run in runs]]
        columns += [[run.ap50_by_class[name] for run in runs] for name in classes]
        cells, baseline_key = [str(aggregate_seeds(x)) for x in columns], BASELINE_KEYS[key]
        has_baseline = key != baseline_key and baseline_key in scores
        cells.insert(1, format_gain(scores[key] - scores[baseline_key]) if has_baseline else "")
        print(f"| `{key}` | {len(runs)} |", " | ".join(cells), "|")
    if scores.keys() >= STUDIES["lid-ablation"].row_labels.keys():
        print_main_effects(scores)


def print_main_effects(scores: dict[str, np.ndarray]) -> None:
    """Print the gain of each of LID-YOLO's changes, from an additive model of its eight rows."""
    keys = STUDIES["lid-ablation"].row_labels
    design = [[*(key == "lid-yolo" or x in key for x in LID_CHANGES), 1] for key in keys]
    effects, residuals, rank, _ = np.linalg.lstsq(design, [scores[key] for key in keys])
    print()
    for name, gains in zip(LID_CHANGES, effects[:-1], strict=True):
        print(f"Main effect of `{name}`: {format_gain(gains)}")
    print(f"Residual standard deviation: {np.sqrt(residuals[0] / (len(keys) - rank)):.1f}")


def format_gain(gains: np.ndarray) -> str:
    """Format the observed gain, `gains[0]`, with the interval of its bootstrap replicates."""
    low, high = compute_confidence_interval(gains[1:])
    return f"{gains[0]:.1f} [{low:.1f}, {high:.1f}]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    actions = parser.add_subparsers(dest="action", required=True)
    train_parser, score_parser = actions.add_parser("train"), actions.add_parser("score")
    for action_parser in train_parser, score_parser:
        action_parser.add_argument("data", type=Path)
        action_parser.add_argument("directory", type=Path)
        action_parser.add_argument("--workers", type=int, default=max(get_cpu_count() // 2, 1))
    train_parser.add_argument("--seed", type=int, default=0)
    train_parser.add_argument("--rows", nargs="+", choices=ROW_KEYS, default=ROW_KEYS)
    train_parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    actions.add_parser("report").add_argument("directories", nargs="+", type=Path)
    arguments = parser.parse_args()
    if arguments.action == "train":
        cv2.setNumThreads(0)
        torch.set_num_threads(1)
        configure_allocator()
        settings = SETTINGS | {"seed": arguments.seed}
        settings |= dict(setting.split("=", 1) for setting in arguments.set)
        train_rows(arguments.data, arguments.directory, arguments.rows, settings, arguments.workers)
    elif arguments.action == "score":
        score_runs(arguments.data, arguments.directory, arguments.workers)
    else:
        print_table(arguments.directories)


if __name__ == "__main__":
    main()
