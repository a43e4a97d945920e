"""The metrics of a study, and their means and standard deviations over seeds."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import msgspec

from insulens.evaluation.evaluator import Evaluation, Evaluator
from insulens.evaluation.reporting.summary import describe_scope
from insulens.evaluation.reporting.tables import Cell, Number, Table
from insulens.evaluation.robustness import evaluate_weather_tags
from insulens.experiments.profiling import (
    PROFILE_COLUMNS,
    ModelProfile,
    build_profile_cells,
    describe_profiles,
)
from insulens.system.filesystem import write_json

_METRIC_FIELDS = {
    "precision": "precision",
    "recall": "recall",
    "mAP50": "map50",
    "mAP50-95": "map50_95",
}
"""The attribute of `Evaluation`, by column title."""
_VARIANCE_NOTE = (
    "Metrics are in %: the mean ± the standard deviation over seeds. A difference between rows "
    "that does not exceed their standard deviations is noise, and one seed gives no estimate of "
    "the variance."
)


class RowResult(msgspec.Struct):
    """The evaluation of each seed of one row, and the profile of its first seed."""

    evaluations: list[Evaluation] = msgspec.field(name="seeds")
    profile: ModelProfile | None = msgspec.field(name="cost")

    @classmethod
    def from_evaluators(cls, evaluators: Iterable[Evaluator], profile: ModelProfile | None) -> Self:
        """Compute the metrics of each of `evaluators`, overall and by weather tag."""
        evaluations = []
        for evaluator in evaluators:
            evaluation = evaluator.compute_evaluation()
            evaluation.weather = evaluate_weather_tags(
                evaluator.split, evaluator.predictions, evaluator.excluded_classes
            )
            evaluations.append(evaluation)
        return cls(evaluations, profile)


class StudyResult(msgspec.Struct, kw_only=True):
    """The content of a study's JSON file."""

    format_version: int = 1
    rows: dict[str, RowResult]
    hard_class: str | None
    """The class that has additional precision and recall columns."""
    description: str = msgspec.field(name="about")

    @property
    def has_unreadable_photos(self) -> bool:
        rows = self.rows.values()
        return any(evaluation.unreadable for row in rows for evaluation in row.evaluations)

    def build_table(self) -> Table:
        """Return the table of the study, with each metric aggregated over seeds."""
        first_evaluation = next(iter(self.rows.values())).evaluations[0]
        class_columns = {
            f"{name} AP50": (name, "map50")
            for name, metrics in first_evaluation.classes.items()
            if metrics.boxes
        }
        if self.hard_class:
            for field in ("precision", "recall"):
                class_columns[f"{self.hard_class} {field}"] = (self.hard_class, field)
        weather_columns = [f"{metrics.weather} mAP50" for metrics in first_evaluation.weather]

        def get_metric_values(evaluation: Evaluation) -> list[float | None]:
            classes = evaluation.classes
            return [
                *(getattr(evaluation, field) for field in _METRIC_FIELDS.values()),
                *(getattr(classes[name], field) for name, field in class_columns.values()),
                *(metrics.map50 for metrics in evaluation.weather),
            ]

        def build_metric_cells(evaluations: Sequence[Evaluation]) -> list[Cell]:
            values_by_column = zip(*map(get_metric_values, evaluations), strict=True)
            return [Number(len(evaluations), 0), *map(aggregate_seeds, values_by_column)]

        metric_columns = [*_METRIC_FIELDS, *class_columns, *weather_columns]
        rows = [
            [label, *build_metric_cells(row.evaluations), *build_profile_cells(row.profile)]
            for label, row in self.rows.items()
        ]
        notes = [
            f"{self.description} On {describe_scope(first_evaluation)}",
            _VARIANCE_NOTE,
            describe_profiles({label: row.profile for label, row in self.rows.items()}, "cpu"),
        ]
        return Table(["model", "seeds", *metric_columns, *PROFILE_COLUMNS], rows, notes)

    def write_files(self, directory: Path, file_stem: str) -> None:
        """Write the table in each format, and the result as JSON, to `directory`."""
        self.build_table().write_files(directory, file_stem)
        write_json(directory / f"{file_stem}.json", self)


def aggregate_seeds(fractions: Iterable[float | None]) -> Number:
    """Return the mean and sample standard deviation of `fractions` in percent, ignoring None."""
    percentages = [100 * fraction for fraction in fractions if fraction is not None]
    if not percentages:
        return Number(None)
    standard_deviation = statistics.stdev(percentages) if len(percentages) > 1 else None
    return Number(statistics.mean(percentages), standard_deviation=standard_deviation)
