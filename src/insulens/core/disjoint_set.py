"""A disjoint-set (union-find) data structure."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray


class DisjointSet:
    """A partition of the integers in `range(element_count)`, initially into singletons."""

    def __init__(self, element_count: int) -> None:
        self._parents = list(range(element_count))

    def find_root(self, element: int) -> int:
        """Return the representative of the set that contains `element`."""
        parents = self._parents
        while parents[element] != element:
            parents[element] = parents[parents[element]]
            element = parents[element]
        return element

    def get_component_ids(self) -> NDArray[np.intp]:
        """Return the root of every element."""
        return np.array([self.find_root(element) for element in range(len(self._parents))], np.intp)

    def merge_sets(self, first: int, second: int) -> None:
        """Merge the sets that contain `first` and `second`. The smaller root remains the root."""
        smaller_root, larger_root = sorted((self.find_root(first), self.find_root(second)))
        self._parents[larger_root] = smaller_root

    def merge_into(self, target: int, source: int) -> None:
        """Merge the set of `source` into the set of `target`, whose root remains the root."""
        self._parents[self.find_root(source)] = self.find_root(target)

    def merge_by_key(self, keys: Iterable[Hashable | None]) -> None:
        """Merge the elements with equal keys. `keys[i]` belongs to element i; None is ignored."""
        first_elements: dict[Hashable, int] = {}
        for element, key in enumerate(keys):
            if key is not None:
                self.merge_sets(first_elements.setdefault(key, element), element)
