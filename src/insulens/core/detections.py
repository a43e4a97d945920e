"""The detections in one image."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from insulens.core.boxes import Floats, Image

if TYPE_CHECKING:
    import supervision

MIN_SCORE = 0.001
"""Inference discards detections with a lower score, and evaluation uses all the others."""


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """N detections, stored as columns of equal length.

    Attributes:
        boxes: N×4 (x1, y1, x2, y2), in pixels of the upright, full-size photo.
        labels: N class names.
        scores: N confidence scores from 0 to 1.
        class_names: The model's classes, in the order of their ids; set by `Detector`.
        load_image: Returns the photo, for drawing; set by `Detector`.
    """

    boxes: Floats
    labels: NDArray[np.str_]
    scores: Floats
    class_names: tuple[str, ...] = field(default=(), repr=False)
    load_image: Callable[[], Image] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not len(self.boxes) == len(self.labels) == len(self.scores):
            raise ValueError("boxes, labels and scores must have the same length")

    @classmethod
    def from_columns(
        cls, boxes: ArrayLike = (), labels: ArrayLike = (), scores: ArrayLike | None = None
    ) -> Self:
        """Build detections from array-like columns. `scores` defaults to 1, for ground truth."""
        label_array = np.asarray(labels, dtype=np.str_)
        return cls(
            np.asarray(boxes, dtype=np.float64).reshape(-1, 4),
            label_array,
            np.ones(len(label_array)) if scores is None else np.asarray(scores, dtype=np.float64),
        )

    @classmethod
    def concatenate(cls, parts: Iterable["Detections"]) -> Self:
        """Concatenate the rows of `parts`, which may be empty, in order."""
        all_parts: list[Detections] = [cls.from_columns(), *parts]
        return cls(
            np.concatenate([part.boxes for part in all_parts]),
            np.concatenate([part.labels for part in all_parts]),
            np.concatenate([part.scores for part in all_parts]),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: NDArray[Any] | slice | list[int]) -> Self:
        """Select `rows` by boolean mask, slice or list of indices."""
        columns = self.boxes[rows], self.labels[rows], self.scores[rows]
        return type(self)(*columns, self.class_names, self.load_image)

    def get_label_mask(self, class_names: Collection[str]) -> NDArray[np.bool_]:
        """Return a length-N mask of the rows whose label is in `class_names`."""
        return np.array([label in class_names for label in self.labels.tolist()], dtype=bool)

    def sort_by_score(self) -> Self:
        """Return a copy in descending score order. The sort is stable."""
        return self[np.argsort(-self.scores, kind="stable")]

    def with_boxes(self, boxes: Floats) -> Self:
        """Return a copy with the N×4 `boxes` and the same labels and scores."""
        return replace(self, boxes=boxes)

    def to_records(self) -> list[dict[str, Any]]:
        """Return a dictionary with `label`, `score` and `box` for each row, as `detect` prints."""
        rows = zip(self.labels.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)
        return [{"label": label, "score": score, "box": box} for label, score, box in rows]

    def to_supervision(self) -> "supervision.Detections":
        """Convert to the type of the `supervision` package, which must be installed."""
        import supervision

        class_names = list(dict.fromkeys([*self.class_names, *sorted(self.labels.tolist())]))
        return supervision.Detections(
            xyxy=self.boxes.astype(np.float32),
            confidence=self.scores.astype(np.float32),
            class_id=np.array([class_names.index(label) for label in self.labels], dtype=int),
            data={"class_name": self.labels.copy()},
        )

    def draw(self, image: ArrayLike | None = None) -> Image:
        """Return a copy of `image` with the boxes, labels and scores, as an H×W×3 RGB array.

        Args:
            image: An RGB array or PIL image; by default, the photo that the detector was given.
        """
        from insulens.core.drawing import draw_boxes

        if image is None and self.load_image:
            image = self.load_image()
        if image is None:
            raise ValueError("image is required, because no Detector produced these detections")
        return draw_boxes(np.asarray(image), self)

    def _repr_html_(self) -> str:
        """Return the annotated photo and a table, which a notebook displays."""
        from insulens.core.notebook import render_html

        return render_html(self)
