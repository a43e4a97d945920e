"""A dataset independent of its label format, with its split names and class names.

Classes are identified by name, never by index.
"""

import hashlib
import os
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from insulens.core.model_card import validate_class_names
from insulens.data.sample import Sample
from insulens.system.errors import InsulensError

SPLITS = ("train", "val", "test")
SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
CONTENT_TYPE_WORDS = {
    *("image", "images", "img", "imgs", "jpegimages", "photos", "label", "labels", "annotation"),
    *("annotations", "xml", "xmls", "txt", "json", "jsons", "imagesets", "main", "obj", "data"),
    *("set", "instances", "coco"),
}
"""Words in a directory name that describe its file type, not a subset of the dataset."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Annotated photos, by split.

    Attributes:
        root: The dataset directory.
        classes: The class names.
        splits: The samples by split name. Photos of a dataset without splits are in `train`.
            Unreadable photos are included, so that their objects count as false negatives.
        category_ids: By split, the class name of each COCO category id.
        source_roots: The roots of the datasets that were merged into this one.
        unreadable: The error message of each unreadable photo that was removed from `splits`.
    """

    root: Path
    classes: tuple[str, ...]
    splits: dict[str, list[Sample]]
    category_ids: dict[str, dict[int, str]] = field(default_factory=dict)
    source_roots: tuple[Path, ...] = ()
    unreadable: dict[Path, str] = field(default_factory=dict)

    def get_split(self, name: str) -> list[Sample]:
        """Return the samples of the split `name`, which may be an alias such as `valid`."""
        split = parse_split_name(name) or name
        if split not in self.splits:
            raise InsulensError(
                f"{self.root} has no {name} split: use {' or '.join(self.splits)}, "
                "or create one with `insulens data split`"
            )
        return self.splits[split]

    def iter_samples(self) -> Iterator[tuple[str, Sample]]:
        """Yield (split name, sample) for every sample."""
        return ((split, sample) for split, samples in self.splits.items() for sample in samples)

    def expand_ignore_regions(self) -> Self:
        """Return a copy whose labels are all in `classes`, as training and scoring require."""
        splits = {
            split: [sample.expand_ignore_regions(self.classes) for sample in samples]
            for split, samples in self.splits.items()
        }
        return replace(self, splits=splits)

    def compute_fingerprint(self) -> str:
        """Hash the photos' names and sizes, the annotations and the splits, but not `root`.

        Checkpoints and model cards store the result, so the hashed bytes must never change.
        """
        digest = hashlib.sha256(repr(self.classes).encode())
        for split, sample in self.iter_samples():
            name = get_relative_path(sample.path, self.root)
            size = sample.width, sample.height, sample.path.exists() and sample.path.stat().st_size
            digest.update(repr((split, name, size, sample.group, sample.labels.tolist())).encode())
            for column in sample.boxes.round(3), sample.crowd, sample.difficult:
                digest.update(column.tobytes())
        return digest.hexdigest()


def get_relative_path(path: Path, root: Path) -> str:
    """Return `path` relative to `root`, with forward slashes. `path` may be outside `root`."""
    return Path(os.path.relpath(path, root)).as_posix()


def extract_words(name: str) -> list[str]:
    """Return the lowercase alphabetic words of `name`, with `SPLIT_ALIASES` resolved."""
    return [SPLIT_ALIASES.get(word, word) for word in re.findall(r"[^\W\d_]+", name.casefold())]


def parse_split_name(name: str) -> str | None:
    """Return the split that a name such as `valid`, `train2017` or `obj_train_data` denotes."""
    words = [word for word in extract_words(name) if word not in CONTENT_TYPE_WORDS]
    return words[0] if len(words) == 1 and words[0] in SPLITS else None


def count_boxes(
    samples: Iterable[Sample], classes: Iterable[str], *, skip_crowd: bool = False
) -> dict[str, int]:
    """Return the number of boxes in `samples` for each of `classes`."""
    if skip_crowd:
        samples = (sample.select_boxes(~sample.crowd) for sample in samples)
    counts = Counter(label for sample in samples for label in sample.labels.tolist())
    return {name: counts[name] for name in classes}


def match_classes(dataset_classes: Sequence[str], model_classes: Sequence[str]) -> dict[str, str]:
    """Map each of `dataset_classes` to one of `model_classes`, ignoring case if necessary.

    Raises:
        InsulensError: A dataset class has no match.
    """
    lookup = {name.casefold(): name for name in model_classes}
    lookup |= {name: name for name in model_classes}
    matches = {
        name: lookup.get(name) or lookup.get(name.casefold(), "") for name in dataset_classes
    }
    if unknown := [name for name, match in matches.items() if not match]:
        raise InsulensError(
            f"the model has no class {', '.join(map(repr, unknown))}: the dataset has "
            f"{', '.join(dataset_classes)} and the model {', '.join(model_classes)}; map them with "
            f"`insulens data convert DATA --out DIR --rename {shlex.quote(unknown[0])}=NAME`, "
            "or --drop them"
        )
    return matches


def rename_classes(
    dataset: Dataset, new_names: Mapping[str, str], dropped_classes: Collection[str] = ()
) -> Dataset:
    """Return a copy of `dataset` with classes renamed, merged or removed.

    Args:
        dataset: The source dataset.
        new_names: Maps old class names to new ones. Classes with the same new name are merged.
        dropped_classes: Classes whose boxes are removed.
    """
    validate_class_names((*new_names, *dropped_classes), dataset.classes)
    for name, new_name in new_names.items():
        if name in dropped_classes:
            raise InsulensError(
                f"class {name!r} is in both --rename and --drop: remove it from one of them"
            )
        if not new_name:
            raise InsulensError(
                f"--rename {name}= has an empty target name: use --rename {name}=NEW_NAME"
            )
    class_mapping = {
        name: new_names.get(name, name) for name in dataset.classes if name not in dropped_classes
    }
    if dropped_classes and not class_mapping:
        raise InsulensError("--drop removes every class: keep at least one")
    return replace(
        dataset,
        classes=tuple(dict.fromkeys(class_mapping.values())),
        splits={
            split: [sample.remap_labels(class_mapping) for sample in samples]
            for split, samples in dataset.splits.items()
        },
        category_ids={
            split: {
                category_id: class_mapping.get(name, name) for category_id, name in names.items()
            }
            for split, names in dataset.category_ids.items()
        },
    )
