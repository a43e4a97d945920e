"""YOLO format: one text file per photo, with one box or polygon per row, normalized to 0 to 1."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
import yaml

from insulens.core.boxes import Rect, compute_centers, compute_sizes
from insulens.data.diagnostics import AnnotationError, Diagnostic
from insulens.data.formats.annotations import (
    Annotation,
    DatasetAnnotations,
    ImageAnnotations,
    LabelFileMatches,
    compute_bounding_box,
    match_label_files,
    read_label_files,
    validate_corners,
)
from insulens.data.formats.file_index import FileIndex, get_subset_key
from insulens.data.formats.list_files import is_list_file, read_class_list
from insulens.data.formats.text import read_bytes, read_lines
from insulens.data.formats.yolo_config import YoloConfig
from insulens.data.sample import IGNORE_LABEL, Sample

FLAGS_FILENAME = "insulens-flags.json"
_MAX_NORMALIZED_VALUE = 1.5
"""Boxes may extend slightly outside the photo. A larger coordinate is in pixels."""


class _Flags(msgspec.Struct):
    """The rows with a flag that the format cannot store, by the stem of their label file."""

    crowd: dict[str, list[str]] = {}
    difficult: dict[str, list[str]] = {}
    ignore_regions: dict[str, list[Rect]] = {}
    """Normalized (x1, y1, x2, y2). They are not rows, which other tools would take for objects."""
    format_version: Literal[1, 2] = 1
    """2 if there are `ignore_regions`."""


def find_label_files(file_index: FileIndex, diagnostics: list[Diagnostic]) -> LabelFileMatches:
    matches = match_label_files(file_index, file_index.find_by_suffix(".txt"))
    matches = [(file, photos) for file, photos in matches if photos or not is_list_file(file)]
    # If photos have labels in the standard location, other label files are backups or predictions.
    keys = [
        (file, get_subset_key(file), get_subset_key(photos[0]))
        for file, photos in matches
        if photos
    ]
    standard_keys = {label_key for _, label_key, photo_key in keys if label_key == photo_key}
    ignored_directories = {
        file.parent
        for file, label_key, photo_key in keys
        if photo_key in standard_keys and label_key not in standard_keys
    }
    if not ignored_directories:
        return matches
    for directory in sorted(ignored_directories):
        message = "its photos have labels in the standard location, which are read instead"
        diagnostics.append(Diagnostic("omitted", directory, message))
    return [(file, photos) for file, photos in matches if file.parent not in ignored_directories]


def read_annotations(
    file_index: FileIndex, matches: LabelFileMatches, config: YoloConfig | None
) -> DatasetAnnotations:
    diagnostics: list[Diagnostic] = []
    class_names = config.class_names if config else None
    if not class_names and (class_list := read_class_list(file_index, diagnostics)):
        class_names = dict(enumerate(class_list))
    flags = _read_flags(file_index, diagnostics)
    keypoint_value_count = config.keypoint_value_count if config else 0
    parse_file = partial(_parse_rows, class_names or None, keypoint_value_count, flags)
    result = read_label_files(matches, parse_file)
    result.diagnostics += diagnostics
    for photo, records in result.by_photo.items():
        result.by_photo[photo] = [_select_record(photo, records, result.diagnostics)]
    if class_names:
        result.classes = [class_names[class_id] for class_id in sorted(class_names)]
    else:
        labels = {annotation.label for annotation in result.iter_annotations()}
        result.classes = sorted(labels - {IGNORE_LABEL}, key=int)
        message = "no file names the classes, so their ids are used: add a classes.txt"
        result.diagnostics.append(Diagnostic("note", file_index.root, message))
    return result


def _select_record(
    photo: Path, records: list[ImageAnnotations], diagnostics: list[Diagnostic]
) -> ImageAnnotations:
    """Select one of the label files of `photo`. A file in a `labels` directory takes priority."""
    if len(records) == 1:
        return records[0]
    preferred = [record for record in records if "labels" in record.file.parts[-3:-1]]
    if len(preferred) == 1:
        message = f"{preferred[0].file} is read instead"
        for record in records:
            if record is not preferred[0]:
                diagnostics.append(Diagnostic("omitted", record.file, message))
        return preferred[0]
    message = f"{records[0].file} labels {photo.name} too: keep one of the two"
    diagnostics.append(Diagnostic("error", records[1].file, message))
    return ImageAnnotations(records[0].file, is_invalid=True)


def _read_flags(file_index: FileIndex, diagnostics: list[Diagnostic]) -> _Flags:
    for file in file_index.find_by_name(FLAGS_FILENAME):
        try:
            return msgspec.json.decode(read_bytes(file), type=_Flags)
        except (AnnotationError, msgspec.DecodeError) as error:
            diagnostics.append(Diagnostic("error", file, f"{error}: convert the dataset again"))
    return _Flags()


def _parse_rows(
    class_names: Mapping[int, str] | None,
    keypoint_value_count: int,
    flags: _Flags,
    record: ImageAnnotations,
    diagnostics: list[Diagnostic],
) -> None:
    record.is_normalized = True
    stem = record.file.stem
    crowd_rows, difficult_rows = flags.crowd.get(stem, ()), flags.difficult.get(stem, ())
    for line, row in read_lines(record.file):
        try:
            label, box, is_polygon = _parse_row(row, class_names, keypoint_value_count)
            record.annotations.append(
                Annotation(label, box, line, row in crowd_rows, row in difficult_rows, is_polygon)
            )
        except AnnotationError as error:
            diagnostics.append(error.to_diagnostic(record.file, line))
    record.annotations += [
        Annotation(IGNORE_LABEL, box) for box in flags.ignore_regions.get(stem, ())
    ]


def _remove_keypoints(values: list[float], keypoint_value_count: int) -> list[float]:
    """Return only the box if `values` is a pose row: a box, then (x, y[, visibility]) tuples."""
    extra_count = len(values) - 4
    if keypoint_value_count and extra_count not in (0, keypoint_value_count):
        raise AnnotationError(
            f"{len(values) + 1} numbers, but kpt_shape requires {keypoint_value_count + 5}: "
            "correct the row or kpt_shape"
        )
    # Without kpt_shape, a pose is identified by flags that are invalid in a polygon.
    visibilities = set(values[6::3])
    has_flags = extra_count % 3 == 0 and visibilities <= {0, 1, 2}
    is_invalid_polygon = 2 in visibilities or extra_count % 2 == 1
    return values[:4] if keypoint_value_count or (has_flags and is_invalid_polygon) else values


def _parse_row(
    row: str, class_names: Mapping[int, str] | None, keypoint_value_count: int
) -> tuple[str, Rect, bool]:
    """Return (class name, normalized box, whether `row` is a polygon)."""
    try:
        # The delimiter is whitespace, so a comma is a decimal separator.
        class_id, *values = map(float, row.replace(",", ".").split())
    except ValueError:
        message = f"{row[:40]!r} is not numbers: write 'class x y width height'"
        raise AnnotationError(message) from None
    values = _remove_keypoints(values, keypoint_value_count)
    if len(values) < 4 or len(values) % 2:
        raise AnnotationError(
            f"{len(values) + 1} numbers: write 'class x y width height', or a polygon's points"
        )
    if not (class_id >= 0 and class_id.is_integer()):
        raise AnnotationError(f"{class_id:g} is not a class id: write an integer from 0")
    if class_names is not None and class_id not in class_names:
        raise AnnotationError(
            f"class {class_id:g} has no name: add it to the names or correct the row"
        )
    if is_polygon := len(values) > 4:
        box = compute_bounding_box(values[::2], values[1::2])
    else:
        x, y, width, height = values
        box = validate_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    if max(map(abs, values)) > _MAX_NORMALIZED_VALUE:
        raise AnnotationError("the values are in pixels: divide by the photo's width and height")
    label = str(int(class_id)) if class_names is None else class_names[int(class_id)]
    return label, box, is_polygon


def _format_rows(sample: Sample, classes: Sequence[str]) -> list[str]:
    size = sample.width, sample.height
    boxes = np.hstack([compute_centers(sample.boxes) / size, compute_sizes(sample.boxes) / size])
    return [
        f"{classes.index(label)} {x:.9f} {y:.9f} {width:.9f} {height:.9f}"
        for label, (x, y, width, height) in zip(sample.labels.tolist(), boxes.tolist(), strict=True)
    ]


def get_photo_directory(split: str) -> str:
    return f"images/{split}"


def write_annotations(
    directory: Path, classes: Sequence[str], splits: Mapping[str, list[Sample]]
) -> None:
    flags = _Flags()
    for split, samples in splits.items():
        label_directory = directory / "labels" / split
        label_directory.mkdir(parents=True)
        for sample in samples:
            stem, is_region = sample.path.stem, sample.labels == IGNORE_LABEL
            if is_region.any():
                regions = sample.boxes[is_region] / ((sample.width, sample.height) * 2)
                flags.ignore_regions[stem], flags.format_version = regions.round(9).tolist(), 2
                sample = sample.select_boxes(~is_region)
            rows = _format_rows(sample, classes)
            (label_directory / f"{stem}.txt").write_text("".join(f"{row}\n" for row in rows))
            if sample.crowd.any():
                flags.crowd[stem] = list(compress(rows, sample.crowd))
            if sample.difficult.any():
                flags.difficult[stem] = list(compress(rows, sample.difficult))
    if flags != _Flags():
        (directory / FLAGS_FILENAME).write_bytes(msgspec.json.encode(flags))
    config = {**{split: get_photo_directory(split) for split in splits}, "names": list(classes)}
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    (directory / "data.yaml").write_text(text, encoding="utf-8")
