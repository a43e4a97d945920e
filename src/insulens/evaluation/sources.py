"""Metrics by source, which is a photo's directory or the prefix of its name."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from insulens.data.dataset import get_relative_path
from insulens.evaluation.evaluator import SourceMetrics
from insulens.evaluation.metrics.scores import average_metrics, compute_metrics
from insulens.evaluation.predictions import ModelPredictions
from insulens.evaluation.split import Split

MAX_SOURCE_COUNT = 30
_PREFIX_PATTERNS = (r"(?:[^\W\d_]+[\W_]+)+|[^\W\d_]*", r"[^\W\d_]*")
"""All words before the first number, and only the first word."""


def assign_sources(paths: Sequence[Path]) -> list[str] | None:
    """Return the source of each of `paths`, by the first rule that yields several useful groups.

    The rules are: the directory, the top-level directory, and each of `_PREFIX_PATTERNS`.
    """
    if not paths:
        return None
    root = Path(os.path.commonpath([path.parent for path in paths]))
    names = {parent: get_relative_path(parent, root) for parent in {path.parent for path in paths}}
    directories = [names[path.parent] for path in paths]
    groupings = [directories, [name.partition("/")[0] for name in directories]]
    for pattern in _PREFIX_PATTERNS:
        prefixes = (re.findall(pattern, path.stem)[0].rstrip("_-. ") for path in paths)
        groupings.append([f"{prefix}*" if prefix else "other" for prefix in prefixes])
    max_count = min(MAX_SOURCE_COUNT, len(paths) // 2)
    return next((sources for sources in groupings if 1 < len(set(sources)) <= max_count), None)


def evaluate_sources(
    split: Split, predictions: ModelPredictions, excluded_classes: Collection[str]
) -> dict[str, SourceMetrics]:
    """Return the metrics of each source in `split`; empty if it has only one."""
    indices_by_source = defaultdict(list)
    for index, source in enumerate(assign_sources([item.path for item in split.samples]) or ()):
        indices_by_source[source].append(index)
    results = {}
    for source, indices in sorted(indices_by_source.items()):
        samples = [split.samples[index] for index in indices]
        detections = [predictions.detections[index] for index in indices]
        classes = compute_metrics(samples, detections, split.dataset.classes).classes
        means = average_metrics(classes[name] for name in classes if name not in excluded_classes)
        class_ap = {name: metrics.map50 for name, metrics in classes.items()}
        results[source] = SourceMetrics(len(samples), means.map50, means.map50_95, class_ap)
    return results
