"""Text files that list the photos of a split or the class names."""

import os
import re
from pathlib import Path

from insulens.data.dataset import SPLITS, parse_split_name
from insulens.data.diagnostics import AnnotationError, Diagnostic
from insulens.data.formats.file_index import FileIndex, describe_unmatched
from insulens.data.formats.text import normalize_name, read_lines
from insulens.media.photos import PHOTO_SUFFIXES

CLASS_LIST_FILENAMES = (
    *("classes.txt", "obj.names", "classes.names"),
    *("_darknet.labels", "labels.txt", "label_list.txt"),
)
_SUFFIX_PATTERN = "|".join(re.escape(suffix) for suffix in PHOTO_SUFFIXES)
# Paths may contain spaces, so only the suffix separates the photo's path from the XML file's.
_ENTRY_PATTERN = re.compile(
    rf"""["']?(.*?(?:{_SUFFIX_PATTERN}))["']?(?:[\s,].*)?|(.*?)(?:\.xml)?""", re.IGNORECASE
)


def read_class_list(file_index: FileIndex, diagnostics: list[Diagnostic]) -> list[str] | None:
    """Return the names in the first of `CLASS_LIST_FILENAMES` that exists, or None."""
    candidates = file_index.find_by_name(*CLASS_LIST_FILENAMES)
    files = [file for file in candidates if not file_index.match_label_file(file)]
    class_names = None
    for file in (file for file in files if file.name == files[0].name):
        try:
            listed_names = [normalize_name(line) for _, line in read_lines(file)]
            # labelImg writes one list per directory, with the classes that were used until then.
            shorter, longer = sorted([class_names or [], listed_names], key=len)
            if longer[: len(shorter)] != shorter:
                raise AnnotationError(f"its classes differ from those in {files[0]}: use one order")
            class_names = longer
        except AnnotationError as error:
            diagnostics.append(error.to_diagnostic(file))
    return class_names or None


def read_photo_list(file_index: FileIndex, file: Path, diagnostics: list[Diagnostic]) -> list[Path]:
    """Return the photos that `file` lists. Directories outside the root are added to the index."""
    photos = []
    try:
        for line_number, line in read_lines(file):
            match = _ENTRY_PATTERN.fullmatch(line)
            reference = (match[1] or match[2]) if match else line
            path = os.path.normpath(os.path.join(file.parent, reference))
            if not path.startswith(f"{file_index.root}{os.sep}") and os.path.isfile(path):
                file_index.add_photo_directory(Path(path).parent)
            matches = file_index.resolve_reference(reference, file)
            if len(matches) == 1:
                photos += matches
            else:
                diagnostics.append(describe_unmatched(reference, matches, file, line_number))
    except AnnotationError as error:
        diagnostics.append(error.to_diagnostic(file))
    return photos


def is_list_file(file: Path) -> bool:
    return file.name.casefold() in CLASS_LIST_FILENAMES or _parse_list_name(file) is not None


def find_splits(file_index: FileIndex, diagnostics: list[Diagnostic]) -> dict[str, list[Path]]:
    """Infer the splits from directory names, or else from list files. The result may be empty."""
    splits: dict[str, list[Path]] = {}
    for photo in file_index.photos:
        if split := file_index.infer_split(photo):
            splits.setdefault(split, []).append(photo)
    if splits and "train" not in splits:
        splits["train"] = [
            photo for photo in file_index.photos if not file_index.infer_split(photo)
        ]
    if len(splits) > 1 and splits["train"]:
        return splits
    lists: dict[str, list[Path]] = {}
    for file in file_index.find_by_suffix(".txt"):
        if (split := _parse_list_name(file)) and not file_index.match_label_file(file):
            parents = {part.casefold() for part in file.parts[-3:-1]}
            if "imagesets" not in parents or not parents & {"segmentation", "layout", "action"}:
                lists.setdefault(split, []).extend(read_photo_list(file_index, file, diagnostics))
    if "trainval" in lists:
        val_photos = set(lists.get("val", []))
        lists.setdefault("train", [photo for photo in lists["trainval"] if photo not in val_photos])
    return {split: lists[split] for split in SPLITS if lists.get(split)} or splits


def _parse_list_name(file: Path) -> str | None:
    stem = file.stem.casefold()
    if stem == "trainval":
        return stem
    # A name such as test_01.txt denotes a label file.
    return None if stem[-1].isdigit() else parse_split_name(stem.removesuffix("_list"))
