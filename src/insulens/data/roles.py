"""Infer the role of each class from its name and from which boxes contain which."""

import logging
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from insulens.core.boxes import Floats, compute_areas, compute_ioa
from insulens.core.model_card import Role, assign_roles
from insulens.data.dataset import Dataset
from insulens.system.errors import InsulensError

logger = logging.getLogger(__name__)

# Latin terms match at the start of a word. They are tested in this order: "broken insulator" is
# a defect, and "no damage" is healthy.
_DEFECT_TERMS = (
    r"defe[ck]|defeit|brok|break|damag|crack|missing|flash|drop|fault|rust|corro|pollut|contamin"
    r"|dirt|burn|chip|shatter|explo|nest|abnormal|anomal|bad\b|fail|loose|ps\b|wh\b|quebr|rot[oa]\b"
)
_NAME_PATTERNS = {
    "healthy": rf"\b(no|non|not|without|un) ?({_DEFECT_TERMS})|defect free|无缺陷",
    "defect": rf"\b({_DEFECT_TERMS})|缺|破|损|闪络|污|自爆|掉|裂|дефект|поврежд",
    "state": r"\b(normal|zc|healthy|good|intact|ok)\b|正常",
    "string": r"insulat|isola[dt]|aislad|\b(string|chain|jyz|jueyuanzi)|绝缘子|изолятор|гирлянд",
    "equipment": r"\b(tower|pylon|pole|cross ?arm|damper|spacer|clamp|conductor|arrester)s?\b",
    "part": r"\b(dis[ck]|shed|shell|cap|pin|glass|porcelain|ceramic|polymer|composite)s?\b",
}
_MIN_CONTAINED_AREA = 0.7
"""A box contains a smaller one if it covers this fraction of the smaller one's area."""
_RARELY, _MOSTLY = 0.2, 0.5
"""Limits on the fraction of a class's boxes that another class contains."""
_MAX_DEFECTS_PER_STRING = 3
"""A class with this many boxes per containing string probably labels every disc."""


class InferredRole(NamedTuple):
    role: Role
    reason: str
    is_ambiguous: bool = False


def resolve_roles(
    dataset: Dataset, overrides: Mapping[str, str] | None, option_template: str
) -> dict[str, Role]:
    """Return and log the role of each class of `dataset`.

    Args:
        dataset: Provides the class names and the boxes.
        overrides: The roles that the user has set, by class name.
        option_template: The option that sets a role, with `{}` for the class name.

    Raises:
        InsulensError: A role is ambiguous, or `overrides` has an unknown class or role.
    """
    inferred = infer_roles(dataset, overrides)
    if ambiguous := {name: item for name, item in inferred.items() if item.is_ambiguous}:
        reasons = "; ".join(f"{name!r} {item.reason}" for name, item in ambiguous.items())
        options = " ".join(option_template.format(shlex.quote(name)) for name in ambiguous)
        raise InsulensError(
            f"cannot infer which classes are defects ({reasons}): add {options}, "
            "where ROLE is string, defect or healthy"
        )
    descriptions = (f"{name}: {item.role} ({item.reason})" for name, item in inferred.items())
    logger.info("Class roles: %s", ", ".join(descriptions))
    return {name: item.role for name, item in inferred.items()}


def infer_roles(
    dataset: Dataset, overrides: Mapping[str, str] | None = None
) -> dict[str, InferredRole]:
    """Return the role of each class, with the evidence. An ambiguous class gets `defect`."""
    explicit_roles = assign_roles(dataset.classes, overrides)
    kinds: dict[str, str | None] = {
        name: explicit_roles[name] if name in (overrides or ()) else _classify_name(name)
        for name in dataset.classes
    }
    statistics = _ContainmentStatistics(dataset)
    defects = [name for name in kinds if kinds[name] == "defect"]
    unknown = [name for name in kinds if kinds[name] in (None, "part")]
    containers = [
        name
        for name in unknown
        if any(statistics.get_fraction([other], [name]) >= _MOSTLY for other in defects + unknown)
    ]
    strings = [name for name in kinds if kinds[name] == "string"] + containers

    def infer_role(name: str) -> InferredRole:
        kind = kinds[name]
        if name in (overrides or ()):
            return InferredRole(explicit_roles[name], "set explicitly")
        if name.casefold() == "insulator":
            return InferredRole("string", "by name")
        if kind == "defect":
            return InferredRole("defect", "by name")
        if kind in ("healthy", "state", "equipment"):
            return InferredRole("healthy", "by name")
        is_nested = statistics.get_fraction([name], strings) >= _MOSTLY
        if name in strings and is_nested:
            return InferredRole("healthy", "a part of a string")
        if name in containers:
            return InferredRole("string", "contains other boxes")
        if kind == "string":
            # Zoom inference crops only strings, so it would skip a defect that labels a whole one.
            if (
                statistics.count_boxes(defects)
                and statistics.get_fraction(defects, strings) < _RARELY
            ):
                return InferredRole("healthy", "an insulator that contains no defect boxes")
            return InferredRole("string", "by name")
        if kind == "part":
            return InferredRole("defect", "names a component, not its condition", True)
        if any(statistics.get_fraction([other], [name]) >= _RARELY for other in defects):
            return InferredRole("defect", "contains some defect boxes", True)
        if is_nested and statistics.get_mean_count(name, strings) >= _MAX_DEFECTS_PER_STRING:
            return InferredRole("defect", "has many boxes in each string", True)
        if is_nested:
            return InferredRole("defect", "inside strings")
        if len(unknown) == len(kinds) and not containers:
            return InferredRole("defect", "has an unknown name and contains no boxes", True)
        return InferredRole("defect", "by default")

    return {name: infer_role(name) for name in dataset.classes}


def _classify_name(name: str) -> str | None:
    """Return the first key of `_NAME_PATTERNS` that matches `name`, or None."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", name).casefold()
    return next((kind for kind, regex in _NAME_PATTERNS.items() if re.search(regex, words)), None)


class _ContainmentStatistics:
    """For each box outside the test split, the classes of the boxes that contain it."""

    def __init__(self, dataset: Dataset) -> None:
        self._classes = np.array(dataset.classes)
        labels, masks = [np.zeros(0, str)], [np.zeros((0, len(self._classes)), bool)]
        for split, sample in dataset.iter_samples():
            if split != "test" or len(dataset.splits) == 1:
                sample = sample.select_boxes(~sample.crowd)
                is_other_class = sample.labels[:, None] != sample.labels
                is_contained = _compute_containment(sample.boxes) & is_other_class
                labels.append(sample.labels)
                masks.append(is_contained @ (sample.labels[:, None] == self._classes))
        self._labels, self._container_mask = np.concatenate(labels), np.concatenate(masks)

    def count_boxes(self, classes: list[str]) -> int:
        return int(np.isin(self._labels, classes).sum())

    def get_fraction(self, inner_classes: list[str], outer_classes: list[str]) -> float:
        """Return the fraction of the boxes of `inner_classes` that `outer_classes` contain."""
        rows = self._container_mask[np.isin(self._labels, inner_classes)]
        is_contained = rows[:, np.isin(self._classes, outer_classes)].any(axis=1)
        return float(is_contained.mean()) if len(rows) else 0

    def get_mean_count(self, inner_class: str, outer_classes: list[str]) -> float:
        """Return the number of boxes of `inner_class` per box of `outer_classes`."""
        return self.count_boxes([inner_class]) / max(self.count_boxes(outer_classes), 1)


def _compute_containment(boxes: Floats) -> np.ndarray:
    """Return an N×N mask whose element [i, j] is True if box j contains the smaller box i."""
    areas = compute_areas(boxes)
    return (compute_ioa(boxes, boxes) >= _MIN_CONTAINED_AREA) & (areas[:, None] < 0.8 * areas)
