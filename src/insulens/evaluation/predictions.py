"""A model's predictions on annotated images, from a detector or from a COCO results file."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
import numpy as np

from insulens.core.detections import MIN_SCORE, Detections
from insulens.core.model_card import ModelCard
from insulens.data.dataset import match_classes
from insulens.data.roles import infer_roles
from insulens.data.sample import Sample
from insulens.evaluation.coco_results import read_coco_results
from insulens.evaluation.split import Split
from insulens.system.errors import UnreadableError
from insulens.system.parallel import map_parallel
from insulens.system.progress import track_progress

if TYPE_CHECKING:
    from insulens.runtime.detector import Detector

logger = logging.getLogger(__name__)


class ClassNameMapping:
    """Maps the class names in `card` to the matching names in `dataset_classes`.

    Attributes:
        card: A copy of `card` with `dataset_classes` first, then the model's other classes.

    Raises:
        InsulensError: The model lacks one of `dataset_classes`.
    """

    def __init__(self, card: ModelCard, dataset_classes: Sequence[str]) -> None:
        matches = match_classes(dataset_classes, card.classes)
        dataset_names = {model_name: name for name, model_name in matches.items()}
        self._names = {name: dataset_names.get(name, name) for name in card.classes}
        extra_classes = [name for name in card.classes if name not in dataset_names]
        self.card = msgspec.structs.replace(
            card,
            classes=(*dataset_classes, *extra_classes),
            roles={new: card.roles[old] for old, new in self._names.items()},
            thresholds={new: card.get_threshold(old) for old, new in self._names.items()},
        )

    def rename_labels(self, detections: Detections) -> Detections:
        """Return a copy of the model's `detections` with the dataset's class names."""
        labels = [self._names[label] for label in detections.labels.tolist()]
        return replace(detections, labels=np.array(labels, np.str_))


@dataclass(frozen=True, slots=True, eq=False)
class ModelPredictions:
    """One model's detections on a split, with the dataset's class names."""

    card: ModelCard
    detections: list[Detections]
    """One element per sample of the split."""
    mode: str | None = None
    """The inference mode; None for predictions that were read from a file."""
    unreadable_samples: list[Sample] = field(default_factory=list)

    @classmethod
    def from_detector(cls, split: Split, detector: "Detector") -> Self:
        """Run `detector` on every sample of `split`."""
        mapping = ClassNameMapping(detector.card, split.dataset.classes)
        unreadable_samples: list[Sample] = []
        predictions = predict_samples(detector, split.samples, unreadable_samples)
        detections = [mapping.rename_labels(prediction) for prediction in predictions]
        return cls(mapping.card, detections, detector.mode, unreadable_samples)

    @classmethod
    def from_coco_results(
        cls, split: Split, path: Path, roles: Mapping[str, str] | None = None
    ) -> Self:
        """Read the COCO results at `path`. Every class gets the default score threshold."""
        class_roles = {name: item.role for name, item in infer_roles(split.dataset, roles).items()}
        card = ModelCard(name=path.name, classes=split.dataset.classes, roles=class_roles)
        return cls(card, read_coco_results(path, split))


def predict_samples(
    detector: "Detector", samples: Sequence[Sample], unreadable_samples: list[Sample] | None = None
) -> list[Detections]:
    """Run `detector` on `samples` in parallel.

    Args:
        detector: The model. Its per-class thresholds are not applied.
        samples: The images.
        unreadable_samples: If given, each sample that cannot be decoded is appended to it.

    Returns:
        Each sample's detections that score at least `MIN_SCORE`; empty for an unreadable image.
    """
    detector = detector.with_thread_count(1)
    results = map_samples(lambda sample: detector(sample.path, MIN_SCORE), samples, "Detecting")
    if unreadable_samples is not None:
        unreadable_samples.extend(
            sample for sample, result in zip(samples, results, strict=True) if result is None
        )
    return [Detections.from_columns() if result is None else result for result in results]


def map_samples[Result](
    function: Callable[[Sample], Result], samples: Sequence[Sample], progress_title: str
) -> list[Result | None]:
    """Apply `function` to `samples` in a thread pool, and display the progress.

    Returns:
        The results in input order. An `UnreadableError` is logged and its result is None.
    """

    def process_sample(sample: Sample) -> Result | None:
        try:
            return function(sample)
        except UnreadableError as error:
            logger.warning("%s: %s; its objects count as false negatives", sample.path, error)
            return None

    return list(track_progress(map_parallel(process_sample, samples), progress_title, len(samples)))
