"""Comparison of several models on one split, with paired bootstrap intervals."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from insulens.core.model_card import validate_class_names
from insulens.data.io.loader import load_dataset
from insulens.data.io.writer import prepare_dataset_output
from insulens.evaluation.evaluator import Evaluation, Evaluator
from insulens.evaluation.metrics.bootstrap import (
    Interval,
    compute_bootstrap_map,
    compute_confidence_interval,
    sample_bootstrap_weights,
)
from insulens.evaluation.reporting.plots import plot_confusion, plot_pr_curves
from insulens.evaluation.reporting.summary import describe_intervals, describe_scope
from insulens.evaluation.reporting.tables import Cell, Table, to_percent
from insulens.evaluation.split import Split
from insulens.experiments.candidates import CandidateModel
from insulens.experiments.display_names import build_display_names
from insulens.experiments.profiling import (
    PROFILE_COLUMNS,
    ModelProfile,
    build_profile_cells,
    describe_profiles,
)
from insulens.runtime.options import DetectorOptions
from insulens.system.filesystem import write_json

Verdict = Literal["better", "worse", "within noise", "too few photos to tell"]
_METRIC_COLUMNS = ("precision", "recall", "mAP50", "mAP50-95", "defect mAP50")
_AP50, _AP50_95 = 0, 1
"""Column indices in the result of `compute_bootstrap_map`."""


class MetricDifference(msgspec.Struct):
    """The `metric` of `model` minus that of the baseline, which is the first model."""

    model: str
    metric: str = msgspec.field(name="figure")
    difference: float
    interval: Interval | None
    verdict: Verdict


class Comparison(msgspec.Struct, kw_only=True):
    """The content of `comparison.json`. The mappings are keyed by display name."""

    format_version: int = 1
    device: str
    scores: dict[str, Evaluation]
    profiles: dict[str, ModelProfile | None] = msgspec.field(name="costs")
    differences: list[MetricDifference]

    @property
    def has_unreadable_photos(self) -> bool:
        return any(evaluation.unreadable for evaluation in self.scores.values())

    def build_tables(self) -> dict[str, Table]:
        """Return the tables by file stem. A single model has no `differences` table."""
        baseline_name, baseline = next(iter(self.scores.items()))
        rows = [
            [name, *_build_metric_cells(evaluation), *build_profile_cells(self.profiles[name])]
            for name, evaluation in self.scores.items()
        ]
        notes = [f"On {describe_scope(baseline)} {describe_intervals(baseline)}"]
        if any(self.profiles.values()):
            notes.append(describe_profiles(self.profiles, self.device))
        columns = ["model", "mode", *_METRIC_COLUMNS, *PROFILE_COLUMNS]
        tables = {"comparison": Table(columns, rows, notes)}
        if self.differences:
            tables["differences"] = Table(
                ["model", "figure", "difference", "verdict"],
                [
                    [row.model, row.metric, to_percent(row.difference, row.interval), row.verdict]
                    for row in self.differences
                ],
                [
                    f"Differences are in percentage points, relative to {baseline_name}, with "
                    "paired bootstrap intervals. Within noise means that the 95% interval includes "
                    "zero: these photos do not show which model is better. The intervals exclude "
                    "the variance between training runs."
                ],
            )
        return tables


def compare_models(
    data: Path,
    model_paths: Sequence[Path],
    output_directory: Path,
    *,
    split_name: str | None = None,
    excluded_classes: Collection[str] = (),
    options: DetectorOptions = DetectorOptions(),  # noqa: B008 (immutable)
) -> Comparison:
    """Evaluate several models, compare each with the first, and write tables and plots.

    Args:
        data: A dataset directory, YAML file or JSON file.
        model_paths: ONNX files, training directories or COCO results files, the baseline first.
        output_directory: Receives the tables, the plots and `comparison.json`.
        split_name: The split to evaluate; None selects the default of `Split.from_dataset`.
        excluded_classes: Classes to exclude from the means.
        options: Applied to every model. `options.model` is ignored.

    Returns:
        The content of `comparison.json`.
    """
    dataset = load_dataset(data)
    validate_class_names(excluded_classes, dataset.classes, "--without")
    candidates = [CandidateModel.from_path(path, options) for path in model_paths]
    cards = [candidate.detector.card for candidate in candidates if candidate.detector]
    split = Split.from_dataset(dataset, split_name, cards)
    for candidate in candidates:
        candidate.validate_split(split)
    prepare_dataset_output(output_directory, "compare", [dataset])

    bootstrap_weights = sample_bootstrap_weights(split.samples)
    evaluators, profiles = {}, {}
    for name, candidate in zip(build_display_names(model_paths), candidates, strict=True):
        predictions, profiles[name] = candidate.predict_split(split)
        evaluators[name] = Evaluator(split, predictions, excluded_classes, bootstrap_weights)
    evaluations = {name: evaluator.compute_evaluation() for name, evaluator in evaluators.items()}
    comparison = Comparison(
        device=options.device,
        scores=evaluations,
        profiles=profiles,
        differences=list(_compute_differences(evaluators, evaluations)),
    )

    # A run with a single model does not overwrite the differences of a previous run.
    for extension in ("md", "csv", "tex"):
        (output_directory / f"differences.{extension}").unlink(missing_ok=True)
    for file_stem, table in comparison.build_tables().items():
        table.write_files(output_directory, file_stem)
    write_json(output_directory / "comparison.json", comparison)
    plot_pr_curves(output_directory / "pr-curves.png", evaluators)
    plot_confusion(output_directory / "confusion.png", evaluators)
    return comparison


def _build_metric_cells(evaluation: Evaluation) -> list[Cell]:
    return [
        evaluation.mode or "-",
        to_percent(evaluation.precision),
        to_percent(evaluation.recall),
        to_percent(evaluation.map50, evaluation.map50_interval),
        to_percent(evaluation.map50_95, evaluation.map50_95_interval),
        to_percent(evaluation.defects.map50),
    ]


def _compute_differences(
    evaluators: Mapping[str, Evaluator], evaluations: Mapping[str, Evaluation]
) -> Iterator[MetricDifference]:
    baseline_name, *model_names = evaluators
    baseline = evaluators[baseline_name]
    metrics = [
        ("mAP50", baseline.included_classes, _AP50),
        ("mAP50-95", baseline.included_classes, _AP50_95),
        ("defect mAP50", baseline.defect_classes, _AP50),
        *((f"{name} AP50", [name], _AP50) for name in baseline.included_classes),
    ]

    def compute_map(model_name: str, classes: Sequence[str], column_index: int) -> float:
        rows = [evaluations[model_name].classes[name] for name in classes]
        return float(np.array([(row.map50, row.map50_95)[column_index] for row in rows]).mean())

    for model_name in model_names:
        for metric, metric_classes, column_index in metrics:
            classes = [name for name in metric_classes if baseline.class_matches[name].target_count]
            if not classes:
                continue
            model_samples = compute_bootstrap_map(evaluators[model_name].bootstrap_ap, classes)
            baseline_samples = compute_bootstrap_map(baseline.bootstrap_ap, classes)
            paired_differences = (model_samples - baseline_samples)[:, column_index]
            interval = compute_confidence_interval(paired_differences)
            model_map = compute_map(model_name, classes, column_index)
            difference = model_map - compute_map(baseline_name, classes, column_index)
            yield MetricDifference(model_name, metric, difference, interval, _get_verdict(interval))


def _get_verdict(interval: Interval | None) -> Verdict:
    if interval is None:
        return "too few photos to tell"
    lower_bound, upper_bound = interval
    return "better" if lower_bound > 0 else "worse" if upper_bound < 0 else "within noise"
