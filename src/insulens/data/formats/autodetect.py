"""Detect the label format of a dataset and call its reader."""

import os
from pathlib import Path

from insulens.data.diagnostics import Diagnostic
from insulens.data.formats import coco, labelme, voc, yolo
from insulens.data.formats.annotations import DatasetAnnotations, match_label_files
from insulens.data.formats.file_index import FileIndex
from insulens.data.formats.list_files import find_splits
from insulens.data.formats.yolo_config import YoloConfig, find_config, read_config, resolve_splits
from insulens.system.errors import InsulensError


def read_annotations(path: Path) -> tuple[str, FileIndex, DatasetAnnotations]:
    """Return (format name, file index, annotations) for a directory, YAML file or COCO JSON."""
    path = Path(os.path.abspath(path))
    if not path.exists():
        raise InsulensError(
            f"{path} does not exist: specify a dataset's directory, YAML or JSON file"
        )
    if path.is_dir():
        file_index = FileIndex(path)
        return _read_directory(file_index, find_config(file_index))
    if path.suffix.casefold() in (".yaml", ".yml"):
        return _read_directory(FileIndex(path.parent), read_config(path))
    if path.suffix.casefold() != ".json":
        raise InsulensError(f"{path} is not a dataset: specify its directory, YAML or JSON file")
    file_index = FileIndex(path.parent)
    if not file_index.photos and path.parent.name.casefold().startswith("ann"):
        file_index = FileIndex(path.parent.parent)
    result = coco.read_annotations(file_index, [path])
    # The remaining photos belong to other COCO files.
    file_index.photos = list(result.by_photo)
    result.splits = result.splits or {}
    return "COCO", file_index, result


def _read_directory(
    file_index: FileIndex, config: YoloConfig | None
) -> tuple[str, FileIndex, DatasetAnnotations]:
    diagnostics: list[Diagnostic] = []
    splits = resolve_splits(file_index, config, diagnostics) if config else {}
    if not file_index.photos:
        raise InsulensError(
            f"{file_index.root} contains no photos: specify the directory of photos and labels"
        )
    json_files = file_index.find_by_suffix(".json")
    matches = {
        "VOC": match_label_files(file_index, file_index.find_by_suffix(".xml")),
        "YOLO": yolo.find_label_files(file_index, diagnostics),
        "LabelMe": match_label_files(file_index, json_files),
    }
    counts = {name: sum(bool(photos) for _, photos in pairs) for name, pairs in matches.items()}
    labelme_files = {file for file, photos in matches["LabelMe"] if photos}
    coco_files = [file for file in json_files if file not in labelme_files and coco.is_coco(file)]
    counts["COCO"] = len(coco_files)
    if not any(counts.values()):
        # No LabelMe file has the stem of a photo, so they are matched by `imagePath`.
        matches["LabelMe"] = [(file, []) for file in json_files if labelme.is_labelme(file)]
        counts["LabelMe"] = len(matches["LabelMe"])
    if not any(counts.values()) and not config:
        raise InsulensError(
            f"{file_index.root} contains no labels for its photos: specify a directory with YOLO, "
            "Pascal VOC, COCO or LabelMe labels"
        )
    format_name = "COCO" if coco_files else max(counts, key=counts.__getitem__)
    if config and (counts["YOLO"] or not counts[format_name]):
        format_name = "YOLO"
    if format_name == "YOLO":
        result = yolo.read_annotations(file_index, matches["YOLO"], config)
    elif format_name == "COCO":
        result = coco.read_annotations(file_index, coco_files)
    else:
        reader = voc if format_name == "VOC" else labelme
        result = reader.read_annotations(file_index, matches[format_name])
    for other_name, count in counts.items():
        if count and other_name != format_name:
            message = f"read as {format_name}; {count} {other_name} files are ignored"
            diagnostics.append(Diagnostic("note", file_index.root, message))
    if config and config.splits:
        result.splits = splits
    if result.splits is None:
        result.splits = find_splits(file_index, diagnostics)
    result.diagnostics += diagnostics
    return format_name, file_index, result
