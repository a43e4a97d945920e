"""Collect the statistics, diagnostics and leaks of a dataset."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from insulens.data.dataset import count_boxes
from insulens.data.diagnostics import Diagnostic, DiagnosticKind
from insulens.data.duplicates.leakage import Leak, find_leaks
from insulens.data.duplicates.search import find_duplicates, parse_roboflow_source
from insulens.data.io.loader import ParsedDataset
from insulens.data.sample import Sample

_KINDS: tuple[DiagnosticKind, ...] = get_args(DiagnosticKind)


@dataclass(frozen=True, eq=False)
class CheckResult:
    dataset: ParsedDataset
    """With all diagnostics, by descending severity, and without the unreadable samples."""
    leaks: list[Leak]
    duplicate_count: int
    """The number of photos that are duplicates of an earlier photo in any split."""

    @property
    def has_errors(self) -> bool:
        return not {"error", "unreadable"}.isdisjoint(self.group_diagnostics())

    @property
    def samples(self) -> list[Sample]:
        """Each sample once, even if two splits list it."""
        splits = self.dataset.splits.values()
        return list({sample.path: sample for samples in splits for sample in samples}.values())

    def group_diagnostics(self) -> dict[DiagnosticKind, list[Diagnostic]]:
        """Return the diagnostics by kind, without the kinds that do not occur."""
        groups = defaultdict(list)
        for diagnostic in self.dataset.diagnostics:
            groups[diagnostic.kind].append(diagnostic)
        return dict(groups)

    def compute_split_statistics(self) -> dict[str, dict[str, Any]]:
        """Return the `splits` object of `data check --json`."""
        unlabelled = {item.path for item in self.group_diagnostics().get("unlabelled", ())}
        statistics = {}
        for split, photos in self.dataset.photos.items():
            samples = self.dataset.splits.get(split, [])
            unlabelled_count = sum(photo in unlabelled for photo in photos)
            statistics[split] = {
                "images": len(photos),
                "empty": sum(not len(sample.labels) for sample in samples),
                "unlabelled": unlabelled_count,
                "unusable": len(photos) - len(samples) - unlabelled_count,
                "leaked": sum(leak.split == split for leak in self.leaks),
                "boxes": count_boxes(samples, self.dataset.classes),
            }
        return statistics


def get_match_method(leak: Leak) -> str:
    """Return "name" if the photos of `leak` have one Roboflow source name, or else "pixels"."""
    source = parse_roboflow_source(leak.path)
    return "name" if source and source == parse_roboflow_source(leak.original_path) else "pixels"


def check_dataset(dataset: ParsedDataset) -> CheckResult:
    """Decode every photo of `dataset` to find the unreadable ones and the duplicates."""
    paths = [photo for photos in dataset.photos.values() for photo in photos]
    components, unreadable = find_duplicates(paths)
    # Decoding reports every photo that has an unreadable header again.
    diagnostics = [item for item in dataset.diagnostics if item.kind != "unreadable"]
    diagnostics += [Diagnostic("unreadable", path, reason) for path, reason in unreadable.items()]
    diagnostics += _find_separated_groups(dataset)
    diagnostics.sort(key=lambda item: (_KINDS.index(item.kind), str(item.path), item.line or 0))
    splits = {
        split: [sample for sample in samples if sample.path not in unreadable]
        for split, samples in dataset.splits.items()
    }
    return CheckResult(
        replace(dataset, diagnostics=diagnostics, splits=splits),
        find_leaks(dataset.photos, components),
        len(paths) - len(set(components.get_component_ids().tolist())),
    )


def _find_separated_groups(dataset: ParsedDataset) -> Iterator[Diagnostic]:
    first_paths: dict[str, dict[str, Path]] = defaultdict(dict)
    for split, samples in dataset.splits.items():
        for sample in samples:
            first_paths[sample.group].setdefault(split, sample.path)
    for group, path_by_split in first_paths.items():
        if group and len(path_by_split) > 1:
            splits = " and ".join(path_by_split)
            message = f"its group {group!r} is in {splits}: run `insulens data split`"
            yield Diagnostic("note", list(path_by_split.values())[-1], message)
