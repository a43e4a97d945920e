"""The AP50 that each kind of error costs: the gain from correcting only that kind, as in TIDE."""

from collections.abc import Sequence

import numpy as np

from insulens.core.detections import Detections
from insulens.evaluation.errors.classification import ERROR_KINDS, ErrorKind, ImageErrors
from insulens.evaluation.metrics.average_precision import sample_precision_curve


def compute_error_costs(images: Sequence[ImageErrors]) -> dict[str, dict[ErrorKind, float]]:
    """Return the AP50 gain of each correction, by class, for the classes that have targets.

    A `wrong_class` or `poor_outline` detection becomes a true positive if it is the best one for
    an unmatched target. Any other erroneous detection is deleted, and so is a `missed` target.
    The costs are not additive, because each correction starts from the original predictions.
    """
    if not images:
        return {}
    detections = Detections.concatenate(image.detections for image in images)
    order = np.argsort(-detections.scores, kind="stable")
    labels = detections.labels[order]
    kinds = np.concatenate([image.kinds for image in images])[order]
    is_correctable = np.concatenate([image.is_correctable for image in images])[order]
    corrected_labels = np.concatenate(
        [np.append(image.sample.labels, "")[image.target_indices] for image in images]
    )[order]
    target_labels = np.concatenate([image.sample.labels for image in images])
    is_missed = np.concatenate([image.is_missed for image in images])
    kind_masks = {kind: kinds == kind for kind in ("", *ERROR_KINDS)}

    def compute_ap(name: str, corrected_kind: ErrorKind | None) -> float:
        is_selected = kind_masks[corrected_kind] if corrected_kind else np.zeros(len(kinds), bool)
        is_corrected = is_selected & is_correctable & (corrected_labels == name)
        keep_mask = is_corrected | ((labels == name) & ~is_selected)
        true_positives = (is_corrected | kind_masks[""])[keep_mask].cumsum()
        target_count = ((target_labels == name) & ~(is_missed & (corrected_kind == "missed"))).sum()
        if not target_count:
            return 1.0  # Every target was missed, so no other kind of error limits the recall.
        precision = true_positives / np.arange(1, len(true_positives) + 1)
        return float(sample_precision_curve(precision, true_positives / target_count).mean())

    original_ap = {name: compute_ap(name, None) for name in np.unique(target_labels).tolist()}
    return {
        name: {kind: compute_ap(name, kind) - ap for kind in ERROR_KINDS}
        for name, ap in original_ap.items()
    }
