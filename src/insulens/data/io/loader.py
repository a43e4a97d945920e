"""Load a dataset in any label format, together with its diagnostics."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from insulens.data.dataset import SPLITS, Dataset
from insulens.data.diagnostics import Diagnostic
from insulens.data.formats.annotations import DatasetAnnotations, ImageAnnotations, build_sample
from insulens.data.formats.autodetect import read_annotations
from insulens.data.formats.groups_csv import read_groups_csv
from insulens.data.sample import IGNORE_LABEL, Sample
from insulens.media.photos import read_photo_size
from insulens.system.errors import InsulensError, UnreadableError
from insulens.system.progress import track_progress

logger = logging.getLogger(__name__)
_MAX_LOGGED_DIAGNOSTICS = 20
_PLACEHOLDER_SIZE = 1 << 16, 1 << 16
"""The size of a photo with an unreadable header, so that its boxes are still counted."""


@dataclass(frozen=True, eq=False)
class ParsedDataset:
    """The content of a dataset, which may have errors."""

    root: Path
    format_name: str
    classes: tuple[str, ...]
    photos: dict[str, list[Path]]
    """By split, including the photos without valid labels."""
    splits: dict[str, list[Sample]]
    category_ids: dict[str, dict[int, str]]
    diagnostics: list[Diagnostic]

    @property
    def input_directories(self) -> set[Path]:
        """The root and the parent directory of every photo."""
        return {self.root, *(photo.parent for photos in self.photos.values() for photo in photos)}


def load_dataset(path: Path | str) -> Dataset:
    """Load a dataset and log its warnings.

    Args:
        path: A directory with YOLO, VOC, COCO or LabelMe labels, a YOLO YAML file or a COCO file.

    Raises:
        InsulensError: A label file has an error, or no photo is labelled.
    """
    parsed = parse_dataset(Path(path))
    _report_diagnostics(parsed.diagnostics, f"`insulens data check {path}` lists them all")
    if not parsed.splits:
        raise InsulensError(
            f"{path} has no labelled photo: label them (an empty label file marks a healthy photo)"
        )
    return Dataset(parsed.root, parsed.classes, parsed.splits, parsed.category_ids)


def load_datasets(paths: Sequence[Path]) -> Dataset:
    """Load and merge the datasets at `paths`. Classes are matched by name, ignoring case."""
    datasets = [load_dataset(path) for path in paths]
    if len(datasets) == 1:
        return datasets[0]
    canonical_names: dict[str, str] = {}
    splits: dict[str, list[Sample]] = {split: [] for split in SPLITS}
    for dataset in datasets:
        class_mapping = {
            name: canonical_names.setdefault(name.casefold(), name) for name in dataset.classes
        }
        for split, sample in dataset.iter_samples():
            splits[split].append(sample.remap_labels(class_mapping))
    roots = tuple(dataset.root for dataset in datasets)
    splits = {split: samples for split, samples in splits.items() if samples}
    return Dataset(roots[0], tuple(canonical_names.values()), splits, source_roots=roots)


def parse_dataset(path: Path) -> ParsedDataset:
    """Read the dataset at `path`. Errors in label files are returned as diagnostics."""
    format_name, file_index, annotations = read_annotations(path)
    root, diagnostics = file_index.root, file_index.diagnostics + annotations.diagnostics
    lists = annotations.splits or {"train": file_index.photos}
    photos = {split: sorted(set(lists[split]), key=str) for split in SPLITS if lists.get(split)}
    unique_photos = dict.fromkeys(photo for paths in photos.values() for photo in paths)
    for photo in file_index.photos:
        if photo not in unique_photos:
            diagnostics.append(Diagnostic("omitted", photo, "it is in no split: move it into one"))
    class_mapping = _build_class_mapping(annotations, root, diagnostics)
    needs_remapping = any(label != name for label, name in class_mapping.items())
    tags_by_photo = read_groups_csv(file_index, diagnostics)
    samples: dict[Path, Sample] = {}
    for photo in track_progress(unique_photos, "Reading labels", len(unique_photos)):
        if sample := _load_sample(photo, annotations.by_photo.get(photo), diagnostics):
            sample = sample.remap_labels(class_mapping) if needs_remapping else sample
            if tags := tags_by_photo.get(photo):
                sample = replace(sample, group=tags.group, weather=tags.weather)
            samples[photo] = sample
    if polygon_count := sum(annotation.is_polygon for annotation in annotations.iter_annotations()):
        message = f"{polygon_count} polygons or rotated boxes are converted to their bounding boxes"
        diagnostics.append(Diagnostic("note", root, message))
    splits = {
        split: split_samples
        for split, paths in photos.items()
        if (split_samples := [samples[photo] for photo in paths if photo in samples])
    }
    classes = tuple(dict.fromkeys(class_mapping.values()))
    return ParsedDataset(
        root, format_name, classes, photos, splits, annotations.category_ids, diagnostics
    )


def _load_sample(
    photo: Path, records: list[ImageAnnotations] | None, diagnostics: list[Diagnostic]
) -> Sample | None:
    if not records:
        message = "it has no labels and is excluded: label it, with an empty file if it is healthy"
        diagnostics.append(Diagnostic("unlabelled", photo, message))
        return None
    try:
        size = read_photo_size(photo)
    except UnreadableError as error:
        diagnostics.append(Diagnostic("unreadable", photo, str(error)))
        size = _PLACEHOLDER_SIZE
        records = [replace(record, declared_size=None) for record in records]
    return build_sample(photo, size, records, diagnostics)


def _build_class_mapping(
    annotations: DatasetAnnotations, root: Path, diagnostics: list[Diagnostic]
) -> dict[str, str]:
    """Map each label to its class, in class order. Undeclared labels may differ in letter case."""
    declared = {name: name for name in annotations.classes or () if name != IGNORE_LABEL}
    canonical_names = {name.casefold(): name for name in declared}
    labels = (annotation.label for annotation in annotations.iter_annotations())
    undeclared_counts = Counter(label for label in labels if label not in declared)
    del undeclared_counts[IGNORE_LABEL]
    for label, count in undeclared_counts.most_common():
        if (name := canonical_names.setdefault(label.casefold(), label)) != label:
            message = f"{count} boxes of {label!r} are read as {name!r}"
            diagnostics.append(Diagnostic("repaired", root, message))
    undeclared = sorted(undeclared_counts, key=str.casefold)
    return declared | {label: canonical_names[label.casefold()] for label in undeclared}


def _report_diagnostics(diagnostics: list[Diagnostic], hint: str) -> None:
    """Raise `InsulensError` if any of `diagnostics` is an error, and otherwise log them."""
    if errors := [str(diagnostic) for diagnostic in diagnostics if diagnostic.kind == "error"]:
        lines = errors[:_MAX_LOGGED_DIAGNOSTICS]
        if len(errors) > len(lines):
            lines.append(f"and {len(errors) - len(lines)} more; {hint}")
        raise InsulensError("\n".join(lines))
    warnings = [diagnostic for diagnostic in diagnostics if diagnostic.kind in ("omitted", "note")]
    for diagnostic in warnings[:_MAX_LOGGED_DIAGNOSTICS]:
        logger.warning("%s", diagnostic)
    counts = Counter(diagnostic.kind for diagnostic in diagnostics)
    if counts["unlabelled"]:
        logger.warning(
            "%d photos have no labels and are excluded (an empty label file marks a healthy photo)",
            counts["unlabelled"],
        )
    if counts["omitted"] or counts["repaired"]:
        logger.warning(
            "%d omissions and %d repairs: %s", counts["omitted"], counts["repaired"], hint
        )
