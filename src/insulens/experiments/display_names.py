"""Short, unique names for paths, for use in tables and legends."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

_GENERIC_FILENAMES = {"model.onnx", "predictions.json", "history.csv"}
"""File names that are always displayed with their parent directory."""


def build_display_names(paths: Sequence[Path]) -> list[str]:
    """Return the shortest unique suffix of each of `paths`. Duplicates get " (2)", " (3)", ..."""
    absolute_paths = [path.absolute() for path in paths]
    occurrence_counts: Counter[str] = Counter()
    display_names = []
    for path in absolute_paths:
        other_paths = [other for other in absolute_paths if other != path]
        depth = 2 if path.name in _GENERIC_FILENAMES else 1
        while any(other.parts[-depth:] == path.parts[-depth:] for other in other_paths):
            depth += 1
        name = Path(*path.parts[-depth:]).as_posix()
        occurrence_counts[name] += 1
        count = occurrence_counts[name]
        display_names.append(name if count == 1 else f"{name} ({count})")
    return display_names
