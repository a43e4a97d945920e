"""The metrics that `evaluate` reports, computed from existing predictions.

The field names of these structs are public: they are the keys of `evaluate --json`.
"""

from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from insulens.core.boxes import Floats
from insulens.data.dataset import get_relative_path
from insulens.evaluation.errors.classification import ErrorKind
from insulens.evaluation.metrics.average_precision import (
    compute_average_precision,
    compute_ultralytics_average_precision,
)
from insulens.evaluation.metrics.bootstrap import (
    Interval,
    compute_bootstrap_ap,
    compute_bootstrap_map,
    compute_confidence_interval,
    get_group_ids,
)
from insulens.evaluation.metrics.matching import AREA_RANGES, TRUE_POSITIVE, Ints, match_detections
from insulens.evaluation.metrics.scores import Metrics, average_metrics, summarize_matches
from insulens.evaluation.predictions import ModelPredictions
from insulens.evaluation.split import Split
from insulens.evaluation.thresholds import get_healthy_photo_mask


class MetricsWithIntervals(Metrics, kw_only=True):
    """`Metrics` with 95% bootstrap intervals, which are None below `MIN_GROUP_COUNT` groups."""

    map50_interval: Interval | None = None
    map50_95_interval: Interval | None = None


class ApSummary(msgspec.Struct):
    """The mean AP over classes, which is None if `boxes`, the ground-truth box count, is 0."""

    map50: float | None
    map50_95: float | None
    boxes: int


class ThresholdMetrics(msgspec.Struct, kw_only=True):
    """Counts for the defect detections that reach the card's thresholds and are thus reported."""

    thresholds: dict[str, float]
    defects: int
    """The number of ground-truth defect boxes."""
    defects_found: int
    """The number of true positives at IoU 0.5."""
    share_found: float | None
    """The recall: `defects_found / defects`."""
    defective_photos: int
    defective_photos_flagged: int
    """The number of `defective_photos` with at least one reported detection."""
    healthy_photos: int
    false_alarms: int
    """The number of reported detections in the `healthy_photos`."""
    false_alarms_per_100_healthy: float | None


class WeatherMetrics(msgspec.Struct, kw_only=True):
    """The metrics under one weather. `strength` is None unless evaluation applied the weather."""

    weather: str
    strength: str | None
    photos: int
    map50: float | None
    map50_95: float | None
    defect_map50: float | None
    share_found: float | None
    false_alarms_per_100_healthy: float | None


class SourceMetrics(msgspec.Struct):
    """The metrics on the photos of one directory or name prefix."""

    photos: int
    map50: float | None
    map50_95: float | None
    classes: dict[str, float | None]
    """AP50 by class."""


class ErrorMetrics(msgspec.Struct):
    """One kind of error in one class."""

    count: int
    """At the card's thresholds."""
    ap50_cost: float | None
    """The gain from correcting this kind at all scores; None if the class has no targets."""


class Evaluation(MetricsWithIntervals, kw_only=True):
    """The return value of `insulens.evaluate`.

    The inherited metrics are means over the classes that have ground-truth boxes and are not in
    `without`.
    """

    format_version: int = 1
    model: str
    mode: str | None
    split: str
    photos: int
    groups: int
    copies_left_out: int
    unreadable: list[str]
    without: list[str]
    classes: dict[str, MetricsWithIntervals]
    defects: MetricsWithIntervals
    sizes: dict[str, ApSummary]
    reported: ThresholdMetrics
    ultralytics_8_3: ApSummary | None = None
    weather: list[WeatherMetrics] = msgspec.field(default_factory=list)
    sources: dict[str, SourceMetrics] = msgspec.field(default_factory=dict)
    errors: dict[str, dict[ErrorKind, ErrorMetrics]] = msgspec.field(default_factory=dict)
    """By class, then by kind. Only `out` computes this field and the next."""
    probable_label_errors: int | None = None


class Evaluator:
    """Matches `predictions` to the ground truth of `split`, and computes metrics from the matches.

    Args:
        split: The annotated images.
        predictions: One model's detections on `split`.
        excluded_classes: The classes to exclude from the means and totals.
        bootstrap_weights: B × images, from `sample_bootstrap_weights`. If None, no confidence
            intervals are computed.
    """

    def __init__(
        self,
        split: Split,
        predictions: ModelPredictions,
        excluded_classes: Collection[str] = (),
        bootstrap_weights: Ints | None = None,
    ) -> None:
        card = predictions.card
        self.split, self.predictions = split, predictions
        self.excluded_classes = list(excluded_classes)
        self.included_classes = [name for name in card.classes if name not in excluded_classes]
        self.defect_classes = [
            name for name in card.get_classes_with_role("defect") if name not in excluded_classes
        ]
        self.class_matches = match_detections(split.samples, predictions.detections, card.classes)
        self.bootstrap_ap: dict[str, Floats] = {}
        if bootstrap_weights is not None:
            self.bootstrap_ap = compute_bootstrap_ap(self.class_matches, bootstrap_weights)

    def compute_evaluation(self) -> Evaluation:
        """Compute every field of `Evaluation` that has no default value."""
        split, predictions = self.split, self.predictions
        class_metrics = summarize_matches(self.class_matches).classes

        def average_classes(class_names: Sequence[str]) -> MetricsWithIntervals:
            means = average_metrics(class_metrics[name] for name in class_names)
            map50, map50_95 = compute_bootstrap_map(self.bootstrap_ap, class_names).T
            return MetricsWithIntervals(
                **msgspec.structs.asdict(means),
                map50_interval=compute_confidence_interval(map50),
                map50_95_interval=compute_confidence_interval(map50_95),
            )

        return Evaluation(
            **msgspec.structs.asdict(average_classes(self.included_classes)),
            model=predictions.card.name,
            mode=predictions.mode,
            split=split.name,
            photos=len(split.samples),
            groups=len(set(get_group_ids(split.samples).tolist())),
            copies_left_out=split.duplicate_count,
            unreadable=[
                get_relative_path(sample.path, split.dataset.root)
                for sample in predictions.unreadable_samples
            ],
            without=self.excluded_classes,
            classes={name: average_classes([name]) for name in class_metrics},
            defects=average_classes(self.defect_classes),
            sizes={
                name: self._compute_area_ap(area_index)
                for area_index, name in enumerate(AREA_RANGES)
                if name != "all"
            },
            reported=self._compute_threshold_metrics(),
        )

    def compute_ultralytics_ap(self) -> ApSummary:
        """Compute the mean AP of `included_classes` by the rules of Ultralytics 8.3."""
        class_ap, box_count = [], 0
        for name in self.included_classes:
            matches = self.class_matches[name]
            if matches.target_count:
                class_ap.append(compute_ultralytics_average_precision(matches))
                box_count += matches.target_count
        return _summarize_ap(class_ap, box_count)

    def _compute_area_ap(self, area_index: int) -> ApSummary:
        class_ap, box_count = [], 0
        for name in self.included_classes:
            matches = self.class_matches[name]
            if target_count := int(matches.target_mask[area_index].sum()):
                class_ap.append(compute_average_precision(matches, area_index)[0])
                box_count += target_count
        return _summarize_ap(class_ap, box_count)

    def _compute_threshold_metrics(self) -> ThresholdMetrics:
        samples, card = self.split.samples, self.predictions.card
        thresholds = {
            name: card.get_threshold(name) for name in card.get_classes_with_role("defect")
        }
        detection_counts, has_defect = np.zeros(len(samples), int), np.zeros(len(samples), bool)
        true_positive_count = target_count = 0
        for name, threshold in thresholds.items():
            matches = self.class_matches[name]
            keep_mask = matches.scores >= threshold
            detection_counts += np.bincount(
                matches.image_indices[keep_mask], minlength=len(samples)
            )
            if name in self.defect_classes:
                has_defect[matches.target_image_indices[matches.target_mask[0]]] = True
                true_positive_count += int(
                    (matches.match_types_50[keep_mask] == TRUE_POSITIVE).sum()
                )
                target_count += matches.target_count
        # An unreadable photo has no detections and would lower the false positive rate.
        unreadable_samples = set(self.predictions.unreadable_samples)
        is_readable = np.array([sample not in unreadable_samples for sample in samples], bool)
        false_positives = detection_counts[
            get_healthy_photo_mask(samples, thresholds) & is_readable
        ]
        false_positive_rate = 100 * float(false_positives.mean()) if len(false_positives) else None
        return ThresholdMetrics(
            thresholds=thresholds,
            defects=target_count,
            defects_found=true_positive_count,
            share_found=true_positive_count / target_count if target_count else None,
            defective_photos=int(has_defect.sum()),
            defective_photos_flagged=int((detection_counts[has_defect] > 0).sum()),
            healthy_photos=len(false_positives),
            false_alarms=int(false_positives.sum()),
            false_alarms_per_100_healthy=false_positive_rate,
        )


def _summarize_ap(class_ap: Sequence[Floats], box_count: int) -> ApSummary:
    """Average `class_ap`, which has the shape classes × IOU_THRESHOLDS."""
    if not class_ap:
        return ApSummary(None, None, 0)
    return ApSummary(float(np.array(class_ap)[:, 0].mean()), float(np.mean(class_ap)), box_count)
