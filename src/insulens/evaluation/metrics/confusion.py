"""The confusion matrix of a detector."""

from collections.abc import Sequence

import numpy as np

from insulens.core.boxes import compute_ioa, compute_iou
from insulens.core.detections import Detections
from insulens.data.sample import Sample
from insulens.evaluation.metrics.matching import Ints

SCORE_THRESHOLD, IOU_THRESHOLD = 0.25, 0.45


def compute_confusion_matrix(
    samples: Sequence[Sample], predictions: Sequence[Detections], classes: Sequence[str]
) -> Ints:
    """Match boxes by descending IoU, regardless of class, and count the pairs of classes.

    Args:
        samples: The annotated images.
        predictions: The detections of each sample. Only scores above `SCORE_THRESHOLD` are used.
        classes: The C class names.

    Returns:
        (C + 1) × (C + 1) counts, indexed by [predicted class, true class]. Index C is background.
    """
    class_ids, background_id = {name: index for index, name in enumerate(classes)}, len(classes)
    matrix = np.zeros((background_id + 1, background_id + 1), int)
    for sample, prediction in zip(samples, predictions, strict=True):
        detections = prediction[prediction.scores > SCORE_THRESHOLD]
        detections = detections[detections.get_label_mask(class_ids)]
        ious = compute_iou(detections.boxes, sample.boxes)
        ioas = compute_ioa(detections.boxes, sample.boxes)
        ignore_mask = sample.crowd | sample.difficult
        unmatched_detections = dict(enumerate(detections.labels.tolist()))
        unmatched_targets = {
            index: label
            for index, label in enumerate(sample.labels.tolist())
            if not ignore_mask[index]
        }
        for row, column in sorted(np.argwhere(ious > IOU_THRESHOLD), key=lambda pair: -ious[*pair]):
            if row in unmatched_detections and column in unmatched_targets:
                predicted_id = class_ids[unmatched_detections.pop(row)]
                matrix[predicted_id, class_ids[unmatched_targets.pop(column)]] += 1
        for row, label in unmatched_detections.items():
            overlaps = np.where(sample.crowd, ioas[row], ious[row])
            if not (overlaps[ignore_mask] > IOU_THRESHOLD).any():
                matrix[class_ids[label], background_id] += 1
        for label in unmatched_targets.values():
            matrix[background_id, class_ids[label]] += 1
    return matrix
