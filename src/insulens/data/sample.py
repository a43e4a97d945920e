"""An annotated photo."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from insulens.core.boxes import Floats

IGNORE_LABEL = "__ignore__"
"""LabelMe's label for an ignore region: a crowd box that applies to every class."""


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """The path and the N ground-truth boxes of a photo. The pixels are not loaded.

    Attributes:
        path: The photo file.
        width: The width in pixels, after the EXIF orientation is applied.
        height: The height in pixels, after the EXIF orientation is applied.
        boxes: N×4 (x1, y1, x2, y2), in pixels of the upright photo.
        labels: N class names, or `IGNORE_LABEL`.
        crowd: N flags, COCO's `iscrowd`. Evaluation ignores all detections inside such a box.
        difficult: N flags, VOC's `difficult`. Such a box is neither a true positive nor a false
            negative.
        group: An id shared by photos of the same scene, or empty.
        weather: The weather condition, such as `clear` or `fog`.
        image_id: The id in a COCO file, by which COCO results refer to the photo.
    """

    path: Path
    width: int
    height: int
    boxes: Floats
    labels: NDArray[np.str_]
    crowd: NDArray[np.bool_]
    difficult: NDArray[np.bool_]
    group: str = ""
    weather: str = "clear"
    image_id: int | str | None = None

    def select_boxes(self, rows: NDArray[Any]) -> Self:
        """Return a copy with the boxes that `rows`, a mask or indices, selects."""
        return replace(
            self,
            boxes=self.boxes[rows],
            labels=self.labels[rows],
            crowd=self.crowd[rows],
            difficult=self.difficult[rows],
        )

    def remap_labels(self, class_mapping: Mapping[str, str]) -> Self:
        """Return a copy with mapped labels, without the boxes whose class is not a key."""
        class_mapping = {IGNORE_LABEL: IGNORE_LABEL, **class_mapping}
        labels = self.labels.tolist()
        keep_mask = np.array([label in class_mapping for label in labels], bool)
        new_labels = [class_mapping[label] for label in labels if label in class_mapping]
        return replace(self.select_boxes(keep_mask), labels=np.array(new_labels, str))

    def expand_ignore_regions(self, classes: Sequence[str]) -> Self:
        """Replace each ignore region with one crowd box for each of `classes`."""
        is_region = self.labels == IGNORE_LABEL
        if not is_region.any():
            return self
        rows = np.r_[np.flatnonzero(~is_region), np.flatnonzero(is_region).repeat(len(classes))]
        labels = self.labels[~is_region].tolist() + list(classes) * int(is_region.sum())
        return replace(self.select_boxes(rows), labels=np.array(labels, str))
