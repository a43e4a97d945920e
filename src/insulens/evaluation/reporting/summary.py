"""The text summary of an `Evaluation`."""

import statistics

from insulens.evaluation.errors.classification import ERROR_KINDS
from insulens.evaluation.evaluator import Evaluation, MetricsWithIntervals, ThresholdMetrics
from insulens.evaluation.metrics.bootstrap import MIN_GROUP_COUNT
from insulens.evaluation.reporting.tables import Cell, Number, Table, escape_markdown, to_percent


def format_evaluation(evaluation: Evaluation) -> str:
    """Return `evaluation` as Markdown, with tables that are also aligned as plain text."""
    mode_text = f" in {evaluation.mode} mode" if evaluation.mode else ""
    paragraphs = [
        escape_markdown(f"{evaluation.model}{mode_text}, on {describe_scope(evaluation)}"),
        _build_class_table(evaluation).to_markdown(),
        *(table.to_markdown() for table in build_analysis_tables(evaluation).values()),
        _format_threshold_metrics(evaluation.reported),
    ]
    if ap := evaluation.ultralytics_8_3:
        paragraphs.append(
            "By the older rules of Ultralytics 8.3, for comparison with papers only: "
            f"mAP50 {to_percent(ap.map50)}, mAP50-95 {to_percent(ap.map50_95)}."
        )
    if evaluation.weather:
        paragraphs.append(build_weather_table(evaluation).to_markdown())
    return "\n\n".join(paragraphs) + "\n"


def describe_scope(evaluation: Evaluation) -> str:
    """Return a description of the evaluated split and of the excluded photos and classes."""
    text = (
        f"the {evaluation.split} split: {evaluation.photos} photos in {evaluation.groups} groups."
    )
    if evaluation.split == "train":
        text += " A model that was trained on these photos scores too high."
    if evaluation.copies_left_out:
        text += f" Duplicates of training photos excluded: {evaluation.copies_left_out}."
    if evaluation.unreadable:
        text += f" Unreadable photos, counted as false negatives: {len(evaluation.unreadable)}."
    if evaluation.without:
        text += f" The means and totals exclude {', '.join(evaluation.without)}."
    return text


def describe_intervals(evaluation: Evaluation) -> str:
    """Return the table footnote that states the unit and explains the confidence intervals."""
    if evaluation.groups < MIN_GROUP_COUNT:
        return f"Scores are in %. Intervals require at least {MIN_GROUP_COUNT} groups of photos."
    return "Scores are in %. Brackets contain 95% bootstrap intervals, resampled by group."


def build_weather_table(evaluation: Evaluation) -> Table:
    """Return a table with one row per element of `evaluation.weather`."""
    columns = ["weather", "strength", "photos", "mAP50", "mAP50-95", "defect mAP50"]
    rows: list[list[Cell]] = [
        [
            row.weather,
            row.strength or "",
            Number(row.photos, 0),
            *map(to_percent, (row.map50, row.map50_95, row.defect_map50, row.share_found)),
            Number(row.false_alarms_per_100_healthy),
        ]
        for row in evaluation.weather
    ]
    return Table([*columns, "defects found", "alarms per 100 healthy"], rows)


def build_analysis_tables(evaluation: Evaluation) -> dict[str, Table]:
    """Return the tables by error kind, box size and source that `evaluation` has, by title."""
    tables = (
        {"AP50 lost, by kind of error": _build_error_table(evaluation)} if evaluation.errors else {}
    )
    tables["Scores by box size"] = _build_size_table(evaluation)
    if evaluation.sources:
        tables["Scores by source"] = _build_source_table(evaluation)
    return tables


def _build_error_table(evaluation: Evaluation) -> Table:
    costs = {
        name: [kinds[kind].ap50_cost for kind in ERROR_KINDS]
        for name, kinds in evaluation.errors.items()
    }
    columns = [
        [cost for cost in column if cost is not None]
        for column in zip(*costs.values(), strict=True)
    ]
    means = [statistics.mean(column) if column else None for column in columns]
    rows: list[list[Cell]] = [
        [name, *map(to_percent, values)] for name, values in (*costs.items(), ("mean", means))
    ]
    note = "The points of AP50 gained by correcting only that kind of error. They are not additive."
    return Table(["class", *(kind.replace("_", " ") for kind in ERROR_KINDS)], rows, [note])


def _build_source_table(evaluation: Evaluation) -> Table:
    rows: list[list[Cell]] = [
        [
            source,
            Number(metrics.photos, 0),
            *map(to_percent, (metrics.map50, metrics.map50_95, *metrics.classes.values())),
        ]
        for source, metrics in evaluation.sources.items()
    ]
    classes = next(iter(evaluation.sources.values())).classes
    return Table(
        ["source", "photos", "mAP50", "mAP50-95", *(f"{name} AP50" for name in classes)], rows
    )


def _build_class_table(evaluation: Evaluation) -> Table:
    def build_row(name: str, metrics: MetricsWithIntervals) -> list[Cell]:
        return [
            name,
            Number(metrics.boxes, 0),
            to_percent(metrics.precision),
            to_percent(metrics.recall),
            to_percent(metrics.map50, metrics.map50_interval),
            to_percent(metrics.map50_95, metrics.map50_95_interval),
        ]

    rows = [
        *(build_row(name, metrics) for name, metrics in evaluation.classes.items()),
        build_row("mean of defects", evaluation.defects),
        build_row("mean of all", evaluation),
    ]
    columns = ["class", "boxes", "precision", "recall", "AP50", "AP50-95"]
    return Table(columns, rows, [describe_intervals(evaluation)])


def _build_size_table(evaluation: Evaluation) -> Table:
    rows: list[list[Cell]] = [
        [name, Number(ap.boxes, 0), to_percent(ap.map50), to_percent(ap.map50_95)]
        for name, ap in evaluation.sizes.items()
    ]
    return Table(["size", "boxes", "AP50", "AP50-95"], rows)


def _format_threshold_metrics(metrics: ThresholdMetrics) -> str:
    if not metrics.thresholds:
        return "No class is a defect, so nothing would be reported."
    thresholds = ", ".join(f"{name} {value:g}" for name, value in metrics.thresholds.items())
    lines = [f"At the reporting thresholds ({escape_markdown(thresholds)}):"]
    if metrics.defects:
        lines += [
            f"- defects found: {metrics.defects_found} of {metrics.defects} "
            f"({metrics.share_found:.0%})",
            f"- photos with a defect that are flagged: {metrics.defective_photos_flagged} "
            f"of {metrics.defective_photos}",
        ]
    if metrics.healthy_photos:
        lines.append(
            f"- false alarms per 100 healthy photos: {metrics.false_alarms_per_100_healthy:.1f} "
            f"({metrics.false_alarms} on {metrics.healthy_photos})"
        )
    else:
        lines.append("- false alarms: unknown, since no photo is healthy")
    return "\n".join(lines)
