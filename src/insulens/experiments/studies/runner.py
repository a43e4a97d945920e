"""Execution of a study: train every row with several seeds, evaluate, and write the results."""

import itertools
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from insulens.core.model_card import validate_class_names
from insulens.data.io.loader import load_dataset
from insulens.data.io.writer import prepare_dataset_output
from insulens.data.splitting.stratified import ensure_validation_split
from insulens.data.weathered import MANIFEST_FILENAME, write_weathered
from insulens.evaluation.coco_results import read_coco_results, write_coco_results
from insulens.evaluation.evaluator import Evaluator
from insulens.evaluation.predictions import ClassNameMapping, ModelPredictions
from insulens.evaluation.reporting.plots import plot_confusion, plot_pr_curves
from insulens.evaluation.split import Split
from insulens.experiments.candidates import CandidateModel
from insulens.experiments.display_names import build_display_names
from insulens.experiments.figures.loss_plots import plot_losses, read_history
from insulens.experiments.profiling import profile_model
from insulens.experiments.studies.definitions import get_study
from insulens.experiments.studies.plan import (
    PlannedRow,
    StudyPlan,
    describe_plan,
    save_plan,
    select_rows,
)
from insulens.experiments.studies.results import RowResult, StudyResult
from insulens.runtime.detector import Detector
from insulens.runtime.options import DetectorOptions
from insulens.training.train import train, validate_duration

logger = logging.getLogger(__name__)


def run_study(
    name: str,
    data: Path,
    output_directory: Path,
    *,
    seed_count: int = 3,
    epochs: int | None = None,
    minutes: float | None = None,
    settings: Mapping[str, str] | None = None,
    row_keys: Collection[str] = (),
    third_party_paths: Sequence[Path] = (),
    weather: bool = False,
    hard_class: str = "breakage",
    split_name: str | None = None,
    excluded_classes: Collection[str] = (),
    device: str | None = None,
) -> StudyResult:
    """Train the unfinished runs of a study, and write its tables and plots.

    Args:
        name: A key of `STUDIES`.
        data: A dataset directory, YAML file or JSON file.
        output_directory: Studies with the same `StudyPlan` can share it, and reuse common rows.
        seed_count: The number of training runs per row.
        epochs: The number of epochs per run. Mutually exclusive with `minutes`.
        minutes: The time budget per run.
        settings: Recipe overrides for every row, as in `--set`.
        row_keys: The rows to include. If empty, all rows are included.
        third_party_paths: ONNX files or COCO results files to evaluate as additional rows.
        weather: Add a weather-augmented copy of every photo to every split.
        hard_class: The class that the balancing study oversamples.
        split_name: The split to evaluate. None selects "test" if it exists, and otherwise "val".
        excluded_classes: Classes to exclude from the means.
        device: The training device, as in `train`.

    Returns:
        The content of `{name}.json` in `output_directory`.
    """
    study, dataset, settings = get_study(name), load_dataset(data), dict(settings or {})
    rows = select_rows(study, row_keys, settings, hard_class)
    validate_duration(epochs, minutes)
    validate_class_names(excluded_classes, dataset.classes, "--without")
    uses_hard_class = "balanced" in study.row_labels
    if uses_hard_class:
        validate_class_names([hard_class], dataset.classes, "--hard-class")
    split_name = split_name or ("test" if "test" in dataset.splits else "val")
    if split_name != "val":
        dataset.get_split(split_name)  # Raises if the split is missing; "val" can be generated.
    display_names = build_display_names(third_party_paths)
    third_party_models = {
        f"{display_name} (outside)": CandidateModel.from_path(path, DetectorOptions())
        for display_name, path in zip(display_names, third_party_paths, strict=True)
    }
    plan = StudyPlan(
        dataset_fingerprint=dataset.compute_fingerprint(),
        epochs=epochs,
        minutes=minutes,
        settings=settings,
        weather=weather,
    )
    prepare_dataset_output(output_directory, "study", [dataset])
    save_plan(output_directory, plan)
    if weather:
        data = output_directory / "data"
        if not (data / MANIFEST_FILENAME).exists():
            write_weathered(ensure_validation_split(dataset), data)
        dataset = load_dataset(data)
    if split_name != "test":
        dataset = ensure_validation_split(dataset)
    split = Split.from_dataset(dataset, split_name)
    for model in third_party_models.values():
        model.validate_split(split)

    run_directories = _train_rows(rows, seed_count, data, output_directory, plan, device)
    row_results, evaluators = _evaluate_rows(
        run_directories, third_party_models, split, excluded_classes
    )
    preset = next(iter(rows.values())).preset
    result = StudyResult(
        rows=row_results,
        hard_class=hard_class if uses_hard_class else None,
        description=f"{study.description}. {describe_plan(plan, preset)}",
    )
    result.write_files(output_directory, name)
    plot_pr_curves(output_directory / f"{name}-pr-curves.png", evaluators)
    plot_confusion(output_directory / f"{name}-confusion.png", evaluators)
    histories = {label: read_history(paths[0]) for label, paths in run_directories.items()}
    plot_losses(output_directory / f"{name}-losses.png", histories)
    return result


def _train_rows(
    rows: Mapping[str, PlannedRow],
    seed_count: int,
    data: Path,
    output_directory: Path,
    plan: StudyPlan,
    device: str | None,
) -> dict[str, list[Path]]:
    """Train each of `rows`, and return its run directories in seed order, by label."""
    run_directories: dict[str, list[Path]] = {label: [] for label in rows}
    # The seed is the outer loop, so an interrupted study has complete results for fewer seeds.
    runs = list(itertools.product(range(seed_count), rows.items()))
    for run_number, (seed, (label, row)) in enumerate(runs, 1):
        logger.info("Training %d of %d: %s, seed %d", run_number, len(runs), label, seed)
        run_directory = train(
            data,
            output_directory / "runs" / row.directory_name / f"seed-{seed}",
            preset=row.preset,
            epochs=plan.epochs,
            minutes=plan.minutes,
            settings={**row.settings, "seed": str(seed)},
            device=device,
        )
        run_directories[label].append(run_directory)
    return run_directories


def _evaluate_rows(
    run_directories: Mapping[str, list[Path]],
    third_party_models: Mapping[str, CandidateModel],
    split: Split,
    excluded_classes: Collection[str],
) -> tuple[dict[str, RowResult], dict[str, Evaluator]]:
    """Return each row's result, and the evaluator of its first seed for the plots, by label."""
    results, first_evaluators = {}, {}
    for label, directories in run_directories.items():
        evaluators = (
            Evaluator(split, _load_predictions(split, directory), excluded_classes)
            for directory in directories
        )
        first_evaluators[label] = next(evaluators)
        profile = profile_model(Detector.load(directories[0]), directories[0], split.samples)
        all_evaluators = itertools.chain([first_evaluators[label]], evaluators)
        results[label] = RowResult.from_evaluators(all_evaluators, profile)
    for label, model in third_party_models.items():
        predictions, third_party_profile = model.predict_split(split)
        first_evaluators[label] = Evaluator(split, predictions, excluded_classes)
        results[label] = RowResult.from_evaluators([first_evaluators[label]], third_party_profile)
    return results, first_evaluators


def _load_predictions(split: Split, run_directory: Path) -> ModelPredictions:
    """Return the predictions of a run for `split`, which are cached in `run_directory`."""
    detector = Detector.load(run_directory)
    cache_path = run_directory / f"predictions-{split.name}-{detector.fingerprint[:12]}.json"
    if cache_path.exists():
        card = ClassNameMapping(detector.card, split.dataset.classes).card
        return ModelPredictions(card, read_coco_results(cache_path, split), detector.mode)
    predictions = ModelPredictions.from_detector(split, detector)
    if not predictions.unreadable_samples:
        write_coco_results(cache_path, split, predictions.detections)
    return predictions
