"""The training targets of a photo or a canvas."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from insulens.core.boxes import Floats, clip_boxes, compute_areas, compute_sizes
from insulens.core.view import View


@dataclass(frozen=True, slots=True, eq=False)
class Targets:
    """N ground-truth boxes.

    Attributes:
        boxes: N×4 (x1, y1, x2, y2) in pixels.
        labels: N class names.
        is_ignored: N flags. Inside an ignored box, its class contributes no loss.
        visibility: N fractions of the original boxes' areas that remain after clipping.
    """

    boxes: Floats
    labels: NDArray[np.str_]
    is_ignored: NDArray[np.bool_]
    visibility: Floats

    @classmethod
    def from_columns(
        cls, boxes: ArrayLike = (), labels: ArrayLike = (), is_ignored: ArrayLike = False
    ) -> Self:
        """Build fully visible targets from array-like columns."""
        label_array = np.asarray(labels, np.str_)
        return cls(
            np.asarray(boxes, float).reshape(-1, 4),
            label_array,
            np.broadcast_to(np.asarray(is_ignored, bool), label_array.shape),
            np.ones(len(label_array)),
        )

    @classmethod
    def concatenate(cls, parts: Iterable["Targets"]) -> Self:
        """Concatenate the rows of `parts`, which may be empty, in order."""
        all_parts: list[Targets] = [cls.from_columns(), *parts]
        columns = zip(*(part._get_columns() for part in all_parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return type(self)(*(column[rows] for column in self._get_columns()))

    def get_label_mask(self, class_names: Collection[str]) -> NDArray[np.bool_]:
        """Return the mask of the rows that are not ignored and have one of `class_names`."""
        has_label = np.array([label in class_names for label in self.labels.tolist()], bool)
        return has_label & ~self.is_ignored

    def project_to_canvas(self, view: View, min_visibility: Floats | float = 0) -> Self:
        """Return the targets that `view` shows, clipped and in canvas pixels.

        A target whose visibility does not exceed its `min_visibility` becomes ignored.
        """
        unclipped_boxes = view.to_canvas(self.boxes)
        boxes = clip_boxes(unclipped_boxes, view.target)
        short_sides, long_sides = np.sort(compute_sizes(boxes), axis=1).T
        visibility = compute_areas(boxes) / np.maximum(compute_areas(unclipped_boxes), 1e-9)
        is_ignored = self.is_ignored | (visibility <= min_visibility)
        projected = replace(self, boxes=boxes, is_ignored=is_ignored, visibility=visibility)
        return projected[(short_sides > 2) & (long_sides < 100 * short_sides)]

    def _get_columns(self) -> tuple[Any, ...]:
        return self.boxes, self.labels, self.is_ignored, self.visibility
