"""Which string, and which of its discs, a defect's box is on."""

import math
from collections import Counter
from collections.abc import Iterable

from insulens.core.boxes import Rect
from insulens.inspection.geometry.discs import DiscLayout
from insulens.inspection.storage.records import Observation

_MIN_STRING_OVERLAP = 0.5
_MIN_DEFECT_OVERLAP = 0.8
_MIN_AGREEMENT = 0.5
"""More than this fraction of the views must give the same count or index."""


def find_parent_strings(observation: Observation, box: Rect) -> list[int]:
    """Return the indices of the strings whose boxes contain most of `box`."""
    return [
        index
        for index, string in enumerate(observation.strings)
        if _compute_overlap(box, string.box) >= _MIN_STRING_OVERLAP
    ]


def group_by_disc(observation: Observation) -> list[list[int]]:
    """Group the indices of the observation's defects: different classes on one disc are a group.

    The first index of each group has the highest score.
    """
    defects = observation.defects
    if len(defects) < 2 or not observation.strings:
        return [[index] for index in range(len(defects))]
    groups: list[list[int]] = []
    for index in sorted(range(len(defects)), key=lambda index: -defects[index].score):
        for group in groups:
            is_new_class = all(defects[other].label != defects[index].label for other in group)
            if is_new_class and _is_same_disc(
                observation, defects[group[0]].box, defects[index].box
            ):
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def count_discs(layouts: Iterable[DiscLayout | None]) -> int | None:
    """Return the disc count of a string from its views, or None if they disagree."""
    counts = [layout.count for layout in layouts if layout]
    # A box that covers only a part of the string counts too few.
    median = sorted(counts)[len(counts) // 2] if counts else 0
    return select_majority([count for count in counts if count >= median - 1])


def select_majority(values: list[int]) -> int | None:
    """Return the value that most of `values` have, or None if there is no majority."""
    for value, count in Counter(values).most_common(1):
        if count > _MIN_AGREEMENT * len(values):
            return value
    return None


def _is_same_disc(observation: Observation, first: Rect, second: Rect) -> bool:
    overlap = max(_compute_overlap(first, second), _compute_overlap(second, first))
    parents = find_parent_strings(observation, first)
    layout = observation.strings[parents[0]].discs if len(parents) == 1 else None
    if layout is None or overlap == 0:
        return overlap >= _MIN_DEFECT_OVERLAP
    return math.isclose(layout.find_disc(first), layout.find_disc(second), abs_tol=0.5)


def _compute_overlap(box: Rect, container: Rect) -> float:
    """Return `compute_ioa` for one pair, for which NumPy's overhead would dominate."""
    width = min(box[2], container[2]) - max(box[0], container[0])
    height = min(box[3], container[3]) - max(box[1], container[1])
    if width <= 0 or height <= 0:
        return 0
    return width * height / ((box[2] - box[0]) * (box[3] - box[1]))
